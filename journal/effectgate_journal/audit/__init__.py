"""Checking a journal without trusting it: its chain of events, and the state they should explain.

Nothing here writes, calls a target, or holds more than a page of the journal in memory.
"""
