"""Other tests trust these faults to happen, so each is shown to."""

import select
from contextlib import closing

import psycopg
import pytest

from tests.support.postgres import PgBouncer
from tests.support.postgres_proxy import PostgresProxy


def query(url, statement):
    with psycopg.connect(url) as connection:
        cursor = connection.execute(statement)
        return [row[0] for row in cursor] if cursor.description else None


def test_commit_survives_a_crash_of_the_cluster(postgres, postgres_url):
    query(postgres_url, "CREATE TABLE notes AS SELECT 'kept' AS note")
    postgres.stop(crash=True)
    with pytest.raises(psycopg.OperationalError, match="refused"):
        query(postgres_url, "SELECT 1")
    postgres.start()
    assert query(postgres_url, "SELECT note FROM notes") == ["kept"]


def test_pgbouncer_shares_one_session_between_clients(postgres, postgres_url):
    with PgBouncer(postgres, pool_size=1) as bouncer:
        url = bouncer.url_for(postgres_url)
        with (
            psycopg.connect(url, autocommit=True) as first,
            psycopg.connect(url, autocommit=True) as second,
        ):
            pids = [each.execute("SELECT pg_backend_pid()").fetchone() for each in (first, second)]
    assert pids[0] == pids[1]


def test_cut_commit_is_applied_and_never_acknowledged(postgres, postgres_url):
    query(postgres_url, "CREATE TABLE notes (note text)")
    acknowledged = []
    with (
        PostgresProxy(postgres) as proxy,
        closing(psycopg.connect(proxy.url_for(postgres_url))) as connection,
    ):
        proxy.cut_after_commit(containing="marked", skip=1)
        with pytest.raises(psycopg.OperationalError):
            for note in "marked 1", "other", "marked 2", "never":
                connection.execute("INSERT INTO notes VALUES (%s)", [note])
                connection.commit()
                acknowledged.append(note)
        proxy.wait_for_cut()
        stored = query(proxy.url_for(postgres_url), "SELECT note FROM notes")
    assert acknowledged == ["marked 1", "other"]
    assert stored == ["marked 1", "other", "marked 2"]


def test_black_hole_answers_nothing_until_restored(postgres, postgres_url):
    with (
        PostgresProxy(postgres) as proxy,
        closing(psycopg.connect(proxy.url_for(postgres_url))) as connection,
    ):
        proxy.black_hole()
        connection.pgconn.send_query(b"SELECT 1")
        assert not select.select([connection], [], [], 0.2)[0]
        proxy.restore()
        assert select.select([connection], [], [], 30)[0]
