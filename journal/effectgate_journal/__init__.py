"""The record of every operation, and the rules that are checked as it is written.

Start at `operation` for what is known, `facts` and `history` for how that changes, `commands` for
what may be asked, and `journal` for how commands reach the disk.
"""
