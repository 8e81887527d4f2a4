"""The tables, the same on SQLite and PostgreSQL. A change here needs a migration.

Documents are JSON in text columns: PostgreSQL's own JSON types refuse NUL and reorder keys.
"""

from sqlalchemy import BigInteger, Column, Index, Integer, MetaData, Table, Text, text

metadata = MetaData()

# SQLite only treats a primary key as the row's own id if it is spelled INTEGER.
_Serial = BigInteger().with_variant(Integer, "sqlite")
_UNSETTLED = text("seat IS NOT NULL")
_SETTLED = text("seat IS NULL")
_OF_TASK = text("task_id IS NOT NULL")

events = Table(
    "events",
    metadata,
    Column("seq", _Serial, primary_key=True, autoincrement=False),
    Column("at_ms", BigInteger, nullable=False),
    Column("type", Text, nullable=False),
    Column("tenant", Text),
    Column("operation_number", BigInteger),
    Column("operation_id", Text),
    Column("task_id", Text),
    Column("state", Text),
    Column("data", Text, nullable=False),
    Column("hash", Text, nullable=False),
    Index("events_of_operation", "operation_number", "seq"),
    Index("events_of_task", "task_id", "seq", sqlite_where=_OF_TASK, postgresql_where=_OF_TASK),
)

operations = Table(
    "operations",
    metadata,
    Column("number", _Serial, primary_key=True, autoincrement=False),
    Column("id", Text, nullable=False),
    Column("tenant", Text, nullable=False),
    Column("subject", Text, nullable=False),
    Column("tool", Text, nullable=False),
    Column("service", Text, nullable=False),
    Column("task_id", Text),
    Column("state", Text, nullable=False),
    Column("created_ms", BigInteger, nullable=False),
    Column("settled_ms", BigInteger),
    Column("seat", Text),
    Column("document", Text, nullable=False),
    Index("operations_by_id", "id", unique=True),
    *(
        Index(f"operations_by_{name}", name, "number")
        for name in ("tenant", "subject", "tool", "service")
    ),
    Index(
        "operations_settled", "state", "number", sqlite_where=_SETTLED, postgresql_where=_SETTLED
    ),
    Index("operations_unsettled", "number", sqlite_where=_UNSETTLED, postgresql_where=_UNSETTLED),
    Index(
        "operations_of_task", "task_id", "number", sqlite_where=_OF_TASK, postgresql_where=_OF_TASK
    ),
)

tasks = Table(
    "tasks",
    metadata,
    Column("number", _Serial, primary_key=True, autoincrement=False),
    Column("id", Text, nullable=False),
    Column("tenant", Text, nullable=False),
    Column("kind", Text, nullable=False),
    Column("state", Text, nullable=False),
    Column("updated_ms", BigInteger, nullable=False),
    Column("due_ms", BigInteger),
    Column("document", Text, nullable=False),
    Index("tasks_by_id", "id", unique=True),
    Index("tasks_by_state", "state", "number"),
    Index("tasks_by_deadline", "due_ms"),
)

checkpoints = Table(
    "checkpoints",
    metadata,
    Column("seq", _Serial, primary_key=True, autoincrement=False),
    Column("document", Text, nullable=False),
)

# Each run of events that has been pruned, with the hashes that the chain had at its two ends.
gaps = Table(
    "gaps",
    metadata,
    Column("first_seq", _Serial, primary_key=True, autoincrement=False),
    Column("last_seq", BigInteger, nullable=False),
    Column("hash_before", Text, nullable=False),
    Column("hash", Text, nullable=False),
)

# Who holds each idempotency key, effect key and the like: an operation, or a task.
dedup_keys = Table(
    "claims",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("holder_id", Text, nullable=False),
    sqlite_with_rowid=False,
)

# The claims that must outlast their pruned holders, listed so that the loss of one can be seen.
tombstones = Table(
    "tombstones",
    metadata,
    Column("number", _Serial, primary_key=True, autoincrement=False),
    Column("digest", Text, nullable=False),
    Column("holder_id", Text, nullable=False),
)

# Running totals since the journal began. What a window holds is the difference of two rows.
usage = Table(
    "usage",
    metadata,
    Column("service", Text, primary_key=True),
    Column("at_ms", BigInteger, primary_key=True),
    Column("settled", BigInteger, nullable=False),
    Column("cost_micros", Text, nullable=False),  # a running total outgrows 64 bits
    Column("first_attempts", BigInteger, nullable=False),
    Column("retries", BigInteger, nullable=False),
    sqlite_with_rowid=False,
)

touches = Table(
    "touches",
    metadata,
    Column("service", Text, primary_key=True),
    Column("resource", Text, primary_key=True),
    Column("at_ms", BigInteger, nullable=False),
    Index("touches_by_time", "service", "at_ms"),
    sqlite_with_rowid=False,
)

services = Table(
    "services",
    metadata,
    Column("name", Text, primary_key=True),
    Column("version", BigInteger, nullable=False),
    Column("limits", Text, nullable=False),
)

tools = Table(
    "tools",
    metadata,
    Column("name", Text, primary_key=True),
    Column("effect_key", Text),
)

revisions = Table(
    "revisions",
    metadata,
    Column("revision", Text, primary_key=True),
    Column("document", Text, nullable=False),
)

halts = Table(
    "halts",
    metadata,
    Column("id", Text, primary_key=True),
    Column("document", Text, nullable=False),
)

replicas = Table(
    "replicas",
    metadata,
    Column("number", _Serial, primary_key=True, autoincrement=False),
    Column("name", Text, nullable=False),
    Column("expires_ms", BigInteger, nullable=False),
)

settings = Table(
    "settings",
    metadata,
    Column("name", Text, primary_key=True),
    Column("value", Text, nullable=False),
)
