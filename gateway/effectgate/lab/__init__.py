"""Small services to stand behind a gateway, which keep their own ledger and fail on request.

They share no code with the gateway, so their ledgers are independent evidence of what it did.
"""
