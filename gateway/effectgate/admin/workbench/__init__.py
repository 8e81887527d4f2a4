"""Tries a policy before it is enforced: on written cases, on one call, or on the journal.

Nothing here reaches a target or writes to the journal, and none of it needs a target's secrets.
"""
