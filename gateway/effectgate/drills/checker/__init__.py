"""Judges a drill from evidence in plain JSON, and imports nothing from the gateway.

It checks what the gateway reports against the targets' own ledgers, so a bug in the engine cannot
hide itself by also being a bug in the checker.
"""
