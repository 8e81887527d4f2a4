"""Small targets for drills and tests, which keep a ledger of their effects and fail on request.

They share no code with the gateway, so their ledgers are independent evidence of what it did.
"""
