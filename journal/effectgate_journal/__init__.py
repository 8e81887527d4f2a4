"""The journal: the durable record of every operation, and the rules that guard it.

`model` says what is stored and how each event changes it, and `rules` decides what may be sent.
Callers use a `journal.Journal`: they submit `commands` to it and query it through `reads`.
`storage` holds the SQL, `audit` verifies a journal, and `backups` copies and restores one.
"""
