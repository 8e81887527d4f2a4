"""The journal's tables, its SQL for SQLite and PostgreSQL, and the files kept beside it."""
