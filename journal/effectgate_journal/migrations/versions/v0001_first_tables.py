"""The first tables."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def _serial(name: str) -> sa.Column[int]:
    kind = sa.BigInteger().with_variant(sa.Integer, "sqlite")
    return sa.Column(name, kind, primary_key=True, autoincrement=False)


def _key(name: str) -> sa.Column[str]:
    return sa.Column(name, sa.Text, primary_key=True)


def _text(name: str, *, nullable: bool = False) -> sa.Column[str]:
    return sa.Column(name, sa.Text, nullable=nullable)


def _integer(name: str, *, nullable: bool = False) -> sa.Column[int]:
    return sa.Column(name, sa.BigInteger, nullable=nullable)


def _partial_index(name: str, table: str, columns: list[str], *, having: str) -> None:
    where = sa.text(f"{having} IS NOT NULL")
    op.create_index(name, table, columns, sqlite_where=where, postgresql_where=where)


def upgrade() -> None:
    op.create_table(
        "events",
        _serial("seq"),
        _integer("at_ms"),
        _text("type"),
        _text("tenant", nullable=True),
        _integer("operation_number", nullable=True),
        _text("operation_id", nullable=True),
        _text("task_id", nullable=True),
        _text("state", nullable=True),
        _text("data"),
        _text("hash"),
    )
    op.create_index("events_of_operation", "events", ["operation_number", "seq"])
    op.create_table(
        "operations",
        _serial("number"),
        _text("id"),
        _text("tenant"),
        _text("subject"),
        _text("tool"),
        _text("service"),
        _text("task_id", nullable=True),
        _text("state"),
        _integer("created_ms"),
        _integer("settled_ms", nullable=True),
        _text("seat", nullable=True),
        _text("document"),
    )
    op.create_index("operations_by_id", "operations", ["id"], unique=True)
    for name in ("tenant", "subject", "tool", "service"):
        op.create_index(f"operations_by_{name}", "operations", [name, "number"])
    settled = sa.text("seat IS NULL")
    op.create_index(
        "operations_settled",
        "operations",
        ["state", "number"],
        sqlite_where=settled,
        postgresql_where=settled,
    )
    _partial_index("operations_unsettled", "operations", ["number"], having="seat")
    _partial_index("operations_of_task", "operations", ["task_id", "number"], having="task_id")
    _partial_index("events_of_task", "events", ["task_id", "seq"], having="task_id")
    op.create_table(
        "tasks",
        _serial("number"),
        _text("id"),
        _text("tenant"),
        _text("kind"),
        _text("state"),
        _integer("updated_ms"),
        _integer("due_ms", nullable=True),
        _text("document"),
    )
    op.create_index("tasks_by_id", "tasks", ["id"], unique=True)
    op.create_index("tasks_by_state", "tasks", ["state", "number"])
    op.create_index("tasks_by_deadline", "tasks", ["due_ms"])
    op.create_table("checkpoints", _serial("seq"), _text("document"))
    op.create_table(
        "gaps", _serial("first_seq"), _integer("last_seq"), _text("hash_before"), _text("hash")
    )
    op.create_table("claims", _key("digest"), _text("holder_id"), sqlite_with_rowid=False)
    op.create_table("tombstones", _serial("number"), _text("digest"), _text("holder_id"))
    op.create_table(
        "usage",
        _key("service"),
        sa.Column("at_ms", sa.BigInteger, primary_key=True),
        _integer("settled"),
        _text("cost_micros"),
        _integer("first_attempts"),
        _integer("retries"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "touches", _key("service"), _key("resource"), _integer("at_ms"), sqlite_with_rowid=False
    )
    op.create_index("touches_by_time", "touches", ["service", "at_ms"])
    op.create_table("services", _key("name"), _integer("version"), _text("limits"))
    op.create_table("tools", _key("name"), _text("effect_key", nullable=True))
    op.create_table("revisions", _key("revision"), _text("document"))
    op.create_table("halts", _key("id"), _text("document"))
    op.create_table("replicas", _serial("number"), _text("name"), _integer("expires_ms"))
    op.create_table("settings", _key("name"), _text("value"))
