"""Alembic's entry point. The connection and its transaction belong to the caller."""

from alembic import context

context.configure(
    connection=context.config.attributes["connection"],
    version_table="effectgate_version",
    transactional_ddl=True,
)
with context.begin_transaction():
    context.run_migrations()
