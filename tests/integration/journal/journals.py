"""Doing to a stopped gateway's database what an operator's own tools would, on either kind."""

import sqlite3
from contextlib import closing

import psycopg

from effectgate_journal.storage import schema


def sql(gateway, statement):
    """The rows that it gives, if any."""
    if url := _postgres_url(gateway):
        with psycopg.connect(url) as database:
            cursor = database.execute(statement)
            return cursor.fetchall() if cursor.description else []
    with closing(sqlite3.connect(gateway.folder / "effectgate.db")) as database, database:
        return database.execute(statement).fetchall()


def dump(gateway):
    """Returns a function that puts the database, and the gateway's folder, back as they are now."""
    files = {each: each.read_bytes() for each in gateway.folder.iterdir() if each.is_file()}
    tables, url = {}, _postgres_url(gateway)
    if url:
        with psycopg.connect(url) as database:
            for name in schema.metadata.tables:
                with database.cursor().copy(f"COPY {name} TO STDOUT") as copy:
                    tables[name] = b"".join(copy)

    def load():
        for each in gateway.folder.iterdir():
            each.unlink()
        for path, content in files.items():
            path.write_bytes(content)
        if url:
            with psycopg.connect(url) as database:
                for name, rows in tables.items():
                    database.execute(f"TRUNCATE {name}")
                    with database.cursor().copy(f"COPY {name} FROM STDIN") as copy:
                        copy.write(rows)

    return load


def empty(gateway):
    if _postgres_url(gateway):
        sql(gateway, "DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    for each in gateway.folder.glob("effectgate.db*"):
        each.unlink()


def release(gateway, **body):
    body = {"evidence": "compared with the provider's statement", **body}
    return gateway.fleet_operator.request("POST", "/v1/journal/release", json=body)


def _postgres_url(gateway):
    url = gateway.config["journal"].get("url", "")
    return url if url.startswith("postgres") else None
