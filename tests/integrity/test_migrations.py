"""The migrations build exactly the schema that the code uses."""

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from effectgate.config.loading import load_for_journal
from effectgate_journal import schema
from effectgate_journal.locations import read_only
from tests.support.configs import base_config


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
