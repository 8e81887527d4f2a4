"""The migrations build exactly the schema that the code uses."""

import psycopg
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from effectgate.config.loading import load_for_journal
from effectgate_journal.storage import schema
from effectgate_journal.storage.locations import read_only
from tests.support.configs import base_config, refund


def test_migrations_reproduce_the_schema(gateways, journal, command):
    gateway = gateways(base_config(journal=journal), start=False)
    command(gateway, "migrate")

    with read_only(load_for_journal(gateway.config_file).journal.url) as connection:
        options = {"version_table": "effectgate_version", "compare_type": True}
        context = MigrationContext.configure(connection, opts=options)
        assert compare_metadata(context, schema.metadata) == []


@pytest.mark.parametrize("action", ["migrate", "verify"])
def test_unset_journal_variable_never_means_the_default_journal(gateways, command, action):
    gateway = gateways(base_config(journal={"url": "${env.UNSET_JOURNAL_URL}"}), start=False)

    assert "UNSET_JOURNAL_URL" in command(gateway, action, status=1)
    assert not list(gateway.folder.glob("*.db"))


def test_gateway_of_an_older_format_cannot_write_an_operation(gateways, postgres_url):
    gateway = gateways(base_config(journal={"url": postgres_url}))
    assert gateway.agent.propose("refund", refund()).status_code == 200
    upsert = "INSERT INTO operations SELECT * FROM operations ON CONFLICT DO NOTHING"
    with psycopg.connect(postgres_url) as older, pytest.raises(psycopg.Error, match="upgrade"):
        older.execute(f"SELECT pg_advisory_xact_lock(1); {upsert}")
