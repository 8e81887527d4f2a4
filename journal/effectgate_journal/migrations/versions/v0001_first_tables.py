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


def upgrade() -> None:
    op.create_table(
        "events",
        _serial("seq"),
        _integer("at_ms"),
        _text("type"),
        _text("tenant", nullable=True),
        _integer("operation_number", nullable=True),
        _text("operation_id", nullable=True),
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
    unsettled = sa.text("seat IS NOT NULL")
    op.create_index(
        "operations_unsettled",
        "operations",
        ["number"],
        sqlite_where=unsettled,
        postgresql_where=unsettled,
    )
    op.create_table("claims", _key("digest"), _text("operation_id"), sqlite_with_rowid=False)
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
