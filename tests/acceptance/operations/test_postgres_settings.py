"""PostgreSQL as it is really deployed: several hosts, shared databases and relaxed commits."""

import asyncio
from contextlib import closing

import psycopg
import pytest

from effectgate.config import load_config
from effectgate_journal.errors import CannotOpen
from effectgate_journal.postgres_url import parameters
from effectgate_journal.storage.locations import address, open_database
from tests.acceptance.operations.replies import VERIFIED, gist
from tests.support.configs import base_config, refund
from tests.support.ports import Port
from tests.support.postgres_proxy import PostgresProxy
from tests.support.waiting import eventually


def administer(url, *statements):
    with psycopg.connect(url, autocommit=True) as connection:
        for statement in statements:
            connection.execute(statement)


def under_lock(url, statement):
    async def run():
        database = open_database(url, lease_ms=10_000)
        try:
            return await database.rewrite(lambda each: each.exec_driver_sql(statement).scalar())
        finally:
            await database.close()

    return asyncio.run(run())


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        (
            "postgresql://h1:5432,h2:5433/db?target_session_attrs=primary&connect_timeout=15",
            {"host": "h1,h2", "port": "5432,5433", "connect_timeout": "15"},
        ),
        ("postgres://u@h1,h2/db", {"target_session_attrs": "read-write", "connect_timeout": "2"}),
        ("postgresql://[::1]:5433/db?user=me@corp", {"host": "::1", "user": "me@corp"}),
        ("postgresql://h:5433/db?user=me@corp", {"host": "h", "user": "me@corp"}),
        ("postgresql://%2Frun%2Fpostgresql/db", {"host": "/run/postgresql"}),
        ("postgresql+psycopg://u:a/b+c%z#?@h/db\n", {"password": "a/b+c%z#?", "dbname": "db"}),
        ("postgresql://u:12/ab@h/db", {"password": "12/ab", "host": "h"}),
        ("postgresql://h/db?options=-csearch_path=a", {"options": "-csearch_path=a"}),
        ("postgresql://h/db?options=-c+a%3D1+-c b=UTC+3", {"options": "-c a=1 -c b=UTC+3"}),
        ("postgresql://me@corp:p%40ss@h/db", {"user": "me@corp", "password": "p@ss"}),
    ],
)
def test_a_url_is_read_as_libpq_reads_it(url, expected, monkeypatch):
    monkeypatch.delenv("PGCONNECT_TIMEOUT", raising=False)
    assert parameters(url).items() >= expected.items()


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("postgresql://u:hunter@hunter@h/db", "%40"),
        ("postgresql://u:hunter@hunter/x@h/db", "%40"),
        ("postgresql://u:hunter@/db?host=h1:5432&host=h2:5432", "repeats `host`"),
        ("postgresql://u:hunter/db", "no valid host and port"),
        ("postgresql://u:hunter@h/db?ssl_mode=require", "ssl_mode"),
        ("postgresql://u:hunter@[::1/db", "cannot be read"),
    ],
)
def test_a_bad_url_is_refused_without_its_password(url, cause):
    with pytest.raises(CannotOpen, match=cause) as refusal:
        address(url)
    assert "hunter" not in str(refusal.value)


def test_a_pasted_password_is_a_known_secret(tmp_path):
    file = tmp_path / "effectgate.yaml"
    file.write_text("version: 1\njournal: {url: 'postgresql://u:ab/cd+ef@h1:1,h2:2/db'}\n")
    assert "ab/cd+ef" in load_config(file).secrets


def test_a_gateway_passes_over_dead_hosts_and_follows_a_failover(
    gateways, target, postgres, postgres_url
):
    with closing(Port()) as dead, PostgresProxy(postgres) as first:
        hosts = f"@127.0.0.1:{dead.number},127.0.0.1:{first.port},"
        gateway = gateways(base_config(journal={"url": postgres_url.replace("@", hosts)}))
        before = gateway.agent.propose("refund", refund(), key="before")
        assert gist(before) == VERIFIED
    eventually(lambda: gateway.agent.propose("refund", refund("ch_2"), key="after").is_success)
    assert gateway.operator.get(before.json())["state"] == "outcome_verified"
    assert len(target.refunds) == 2


@pytest.mark.parametrize("level", ["off", "local", "remote_write", "on", "remote_apply"])
def test_a_commit_waits_for_the_synchronous_standbys(postgres_url, level):
    url = f"{postgres_url}?options=-csynchronous_commit%3D{level}"
    assert under_lock(url, "SHOW synchronous_commit") == (level if "apply" in level else "on")


def test_journals_share_a_lock_only_if_they_share_their_tables(gateways, target, postgres_url):
    administer(postgres_url, *(f"CREATE SCHEMA {each}" for each in ("empty", "one", '"Two"')))
    one, two, one_again = (
        f"{postgres_url}?options=-csearch_path%3D{path}" for path in ("one", '"Two"', "empty,one")
    )
    held = "SELECT (classid::bigint << 32) + objid::bigint FROM pg_locks"
    held += " WHERE locktype = 'advisory' AND pid = pg_backend_pid()"
    before_its_tables = under_lock(one, held)
    gateways(base_config(journal={"url": one})).stop()
    assert under_lock(one, held) == under_lock(one_again, held) == before_its_tables
    assert under_lock(postgres_url, held) == int.from_bytes(b"effectgt")

    with psycopg.connect(postgres_url) as other_deployment:
        other_deployment.execute("SELECT pg_advisory_xact_lock(%s)", [before_its_tables])
        gateway = gateways(base_config(journal={"url": two}))
        assert gist(gateway.agent.propose("refund", refund(), key="k")) == VERIFIED
    assert len(target.refunds) == 1
