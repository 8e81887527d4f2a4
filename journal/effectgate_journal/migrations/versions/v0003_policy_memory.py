"""The tables that give a policy its memory.

A gateway that was already running knows nothing of them, and would send a call without consulting
or updating them. So PostgreSQL refuses its operations, with the trigger that format 2 introduced.
"""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

_TRIGGER = """
CREATE TRIGGER check_format BEFORE INSERT ON operations
FOR EACH STATEMENT EXECUTE FUNCTION effectgate_check_format('0003')
"""


def upgrade() -> None:
    op.create_table(
        "scopes",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("tenant", sa.Text, nullable=False),
        sa.Column("task_id", sa.Text),
        sa.Column("document", sa.Text, nullable=False),
    )
    op.create_index("scopes_of_task", "scopes", ["task_id"])
    op.create_table(
        "value_usage",
        sa.Column("grouping_number", sa.BigInteger, primary_key=True),
        sa.Column("value", sa.Text, primary_key=True),
        sa.Column("at_ms", sa.BigInteger, primary_key=True),
        sa.Column("settled", sa.BigInteger, nullable=False),
        sa.Column("cost_micros", sa.Text, nullable=False),
        sa.Column("total_settled", sa.BigInteger, nullable=False),
        sa.Column("total_cost_micros", sa.Text, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_index("value_usage_by_time", "value_usage", ["grouping_number", "at_ms"])
    op.create_table(
        "value_touches",
        sa.Column("grouping_number", sa.BigInteger, primary_key=True),
        sa.Column("value", sa.Text, primary_key=True),
        sa.Column("resource", sa.Text, primary_key=True),
        sa.Column("at_ms", sa.BigInteger, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_index("value_touches_by_time", "value_touches", ["grouping_number", "at_ms"])
    op.create_index(
        "value_touches_of_value", "value_touches", ["grouping_number", "value", "at_ms"]
    )
    op.create_table(
        "verified_calls",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("number", sa.BigInteger, primary_key=True),
        sa.Column("digest", sa.Text, nullable=False),
        sa.Column("expires_ms", sa.BigInteger, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_index("verified_calls_by_digest", "verified_calls", ["digest", "expires_ms"])
    op.create_index("verified_calls_by_expiry", "verified_calls", ["expires_ms"])
    if op.get_bind().dialect.name == "postgresql":
        op.execute("DROP TRIGGER check_format ON operations")
        op.execute(_TRIGGER)
