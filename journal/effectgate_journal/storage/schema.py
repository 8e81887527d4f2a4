"""The tables, the same on SQLite and PostgreSQL. A change here needs a migration.

Documents are JSON in text columns: PostgreSQL's own JSON types refuse NUL and reorder keys.
"""

from functools import partial
from typing import Any

from sqlalchemy import (
    BigInteger,
    Column,
    Connection,
    Index,
    Integer,
    MetaData,
    Table,
    Text,
    inspect,
    text,
)

metadata = MetaData()

_text = partial(Column, type_=Text, nullable=False)
_integer = partial(Column, type_=BigInteger, nullable=False)
# SQLite only treats a primary key as the row's own id if it is spelled INTEGER.
_ROW_ID = BigInteger().with_variant(Integer, "sqlite")
_serial = partial(Column, type_=_ROW_ID, primary_key=True, autoincrement=False)

# The column `seat` holds an `ActiveOperation` for as long as the operation is unsettled.
_UNSETTLED, _SETTLED, _OF_TASK = (
    dict[str, Any](sqlite_where=text(condition), postgresql_where=text(condition))
    for condition in ("seat IS NOT NULL", "seat IS NULL", "task_id IS NOT NULL")
)

events = Table(
    "events",
    metadata,
    _serial("seq"),
    _integer("at_ms"),
    _text("type"),
    Column("tenant", Text),
    Column("operation_number", BigInteger),
    Column("operation_id", Text),
    Column("task_id", Text),  # or the name of the scope that the event changed
    Column("state", Text),
    _text("data"),
    _text("hash"),
    Index("events_of_operation", "operation_number", "seq"),
    Index("events_of_task", "task_id", "seq", **_OF_TASK),
)

operations = Table(
    "operations",
    metadata,
    _serial("number"),
    _text("id"),
    _text("tenant"),
    _text("subject"),
    _text("tool"),
    _text("service"),
    Column("task_id", Text),
    _text("state"),
    _integer("created_ms"),
    Column("settled_ms", BigInteger),
    Column("seat", Text),
    _text("document"),
    Index("operations_by_id", "id", unique=True),
    *(
        Index(f"operations_by_{name}", name, "number")
        for name in ("tenant", "subject", "tool", "service")
    ),
    Index("operations_settled", "state", "number", **_SETTLED),
    Index("operations_unsettled", "number", **_UNSETTLED),
    Index("operations_of_task", "task_id", "number", **_OF_TASK),
)

tasks = Table(
    "tasks",
    metadata,
    _serial("number"),
    _text("id"),
    _text("tenant"),
    _text("kind"),
    _text("state"),
    _integer("updated_ms"),
    Column("due_ms", BigInteger),
    _text("document"),
    Index("tasks_by_id", "id", unique=True),
    Index("tasks_by_state", "state", "number"),
    Index("tasks_by_deadline", "due_ms"),
)

scopes = Table(
    "scopes",
    metadata,
    _text("name", primary_key=True),
    _text("tenant"),
    Column("task_id", Text),
    _text("document"),
    Index("scopes_of_task", "task_id"),
)

checkpoints = Table("checkpoints", metadata, _serial("seq"), _text("document"))

# Each run of events that has been pruned, with the hashes that the chain had at its two ends.
gaps = Table(
    "gaps",
    metadata,
    _serial("first_seq"),
    _integer("last_seq"),
    _text("hash_before"),
    _text("hash"),
)

# Who holds each idempotency key, effect key and the like: an operation, or a task.
dedup_keys = Table(
    "claims",
    metadata,
    _text("digest", primary_key=True),
    _text("holder_id"),
    sqlite_with_rowid=False,
)

# The dedup keys that must outlast their pruned holders, listed so that the loss of one can be seen.
tombstones = Table("tombstones", metadata, _serial("number"), _text("digest"), _text("holder_id"))

# Running totals since the journal began. What a window holds is the difference of two rows.
usage = Table(
    "usage",
    metadata,
    _text("service", primary_key=True),
    Column("at_ms", BigInteger, primary_key=True),
    _integer("settled"),
    _text("cost_micros"),  # a running total outgrows 64 bits
    _integer("first_attempts"),
    _integer("retries"),
    sqlite_with_rowid=False,
)

touches = Table(
    "touches",
    metadata,
    _text("service", primary_key=True),
    _text("resource", primary_key=True),
    _integer("at_ms"),
    Index("touches_by_time", "service", "at_ms"),
    sqlite_with_rowid=False,
)

# The same for each value of a limit's `by`. A row also has what settled in its own millisecond.
value_usage = Table(
    "value_usage",
    metadata,
    Column("grouping_number", BigInteger, primary_key=True),
    _text("value", primary_key=True),
    Column("at_ms", BigInteger, primary_key=True),
    _integer("settled"),
    _text("cost_micros"),
    _integer("total_settled"),
    _text("total_cost_micros"),
    Index("value_usage_by_time", "grouping_number", "at_ms"),
    sqlite_with_rowid=False,
)

value_touches = Table(
    "value_touches",
    metadata,
    Column("grouping_number", BigInteger, primary_key=True),
    _text("value", primary_key=True),
    _text("resource", primary_key=True),
    _integer("at_ms"),
    Index("value_touches_by_time", "grouping_number", "at_ms"),
    Index("value_touches_of_value", "grouping_number", "value", "at_ms"),
    sqlite_with_rowid=False,
)

# For each `after` of a grant, under its `name`: the verified calls that it accepts.
verified_calls = Table(
    "verified_calls",
    metadata,
    _text("name", primary_key=True),
    Column("number", BigInteger, primary_key=True),
    _text("digest"),
    _integer("expires_ms"),
    Index("verified_calls_by_digest", "digest", "expires_ms"),
    Index("verified_calls_by_expiry", "expires_ms"),
    sqlite_with_rowid=False,
)

services = Table(
    "services", metadata, _text("name", primary_key=True), _integer("version"), _text("limits")
)

tools = Table("tools", metadata, _text("name", primary_key=True), Column("effect_key", Text))

revisions = Table("revisions", metadata, _text("revision", primary_key=True), _text("document"))

halts = Table("halts", metadata, _text("id", primary_key=True), _text("document"))

replicas = Table("replicas", metadata, _serial("number"), _text("name"), _integer("expires_ms"))

settings = Table("settings", metadata, _text("name", primary_key=True), _text("value"))


def is_stored(table: Table, connection: Connection) -> bool:
    """A backup or journal of an earlier format is read as it is, and lacks the later tables."""
    return inspect(connection).has_table(table.name)
