"""The judge of a drill. It reads evidence that is plain JSON, and imports nothing of the gateway.

The gateway's own account, its operations and events, is only ever held against the targets'
ledgers. So a fault in the engine cannot also be a fault in the judge.
"""
