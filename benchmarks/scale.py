"""Whether effectgate stays flat: with history, many tools, many waiting, overload and time."""

import asyncio
import itertools
import os
import sqlite3
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from statistics import mean, median

import uvloop

from benchmarks import load
from benchmarks.figures import Figure
from benchmarks.peers import CLIENTS
from benchmarks.stage import OPERATOR_TOKEN, Server, Stage, gateway_config, restarted

STORED = 1_000_000
WAITING = 5000


def _ratio(rounds: int, measure: Callable[[int], float]) -> float:
    """The median of `measure(1)` over that of `measure(0)`, taking turns."""
    pairs = [(measure(0), measure(1)) for _ in range(rounds)]
    return median(pair[1] for pair in pairs) / median(pair[0] for pair in pairs)


def _seconds(work: Callable[[], object]) -> float:
    began_s = time.perf_counter()
    work()
    return time.perf_counter() - began_s


def _repeat(server: Server, request: load.Request, count: int, clients: int = 1) -> load.Run:
    return uvloop.run(load.drive([server.port], clients, 600, request, most=count))


def history(stage: Stage, rounds: int, seconds: float) -> list[Figure]:
    servers = [stage.gateway(name, gateway_config()) for name in ("empty", "full")]
    for server in servers:
        _repeat(server, load.rest, 100)  # one at a time, so that each one's events are adjacent
    servers[1].process.stop()
    _copy_first_operation(servers[1].process.folder / "effectgate.db", STORED)
    os.sync()  # or the first flushes would wait for all of that

    def restart(which: int) -> float:
        servers[which].process.stop()
        began_s = time.perf_counter()
        servers[which] = restarted(servers[which].process)
        return time.perf_counter() - began_s

    def listing(query: str) -> float:
        request = load.http("GET", f"/v1/operations?{query}", token=OPERATOR_TOKEN)

        def p50(which: int) -> float:
            run = _repeat(servers[which], lambda _: request, 250)
            return run.percentile_ms(0.5, "200" if run.outcomes["200"] else "verified")

        return _ratio(rounds, p50)

    servers[1] = restarted(servers[1].process)
    about = f"{STORED:,} stored over none"
    queries = ("limit=100", "unresolved=true", "state=failed", "subject=agent&tool=other")
    figures = [
        Figure(f"listing {each}, {about}", listing(each), "x", at_most=1.2) for each in queries
    ]
    rate = _ratio(rounds, lambda n: stage.measure([servers[n]], CLIENTS, seconds).per_second())
    return [
        Figure(f"throughput, {about}", rate, "x", at_least=0.8),
        Figure(f"restart, {about}", _ratio(rounds, restart), "x", at_most=1.2),
        *figures,
    ]


def _copy_first_operation(journal: Path, copies: int) -> None:
    """Give a journal a past: a real operation's rows again and again, under new ids and keys."""
    with closing(sqlite3.connect(journal)) as database, database:
        database.executescript("PRAGMA journal_mode = OFF; PRAGMA cache_size = -500000")
        (number,) = database.execute("SELECT min(number) FROM operations").fetchone()
        database.execute(
            "CREATE TEMP TABLE past AS WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1"
            f" FROM n WHERE i < {copies}) SELECT (i - {copies} - 10) * 10 AS base,"
            " 'op_' || lower(hex(randomblob(16))) AS new_id FROM n"
        )
        renamed = {
            "operations": {"number": "base", "id": "new_id"},
            "events": {
                "seq": f"base + seq - {number}",
                "operation_number": "base",
                "operation_id": "new_id",
            },
        }
        for (table, changes), key in zip(
            renamed.items(), ("number", "operation_number"), strict=True
        ):
            names = [row[1] for row in database.execute(f"PRAGMA table_info({table})")]
            columns = ", ".join(changes.get(name, name) for name in names)
            database.execute(
                f"CREATE TEMP TABLE one_{table} AS SELECT * FROM {table} WHERE {key} = {number}"
            )
            database.execute(
                f"INSERT INTO {table} SELECT {columns} FROM past CROSS JOIN one_{table}"
            )
        digest = "lower(hex(randomblob(20)))"
        for _ in ("idempotency key", "effect key", "resource"):
            database.execute(f"INSERT INTO claims SELECT {digest}, new_id FROM past ORDER BY 1")
        database.execute(
            f"INSERT INTO touches SELECT 'payments-api', {digest}, base FROM past ORDER BY 2"
        )
        database.execute("INSERT INTO usage SELECT 'payments-api', base, 0, '0', 0, 0 FROM past")


def breadth(stage: Stage, rounds: int, seconds: float) -> list[Figure]:
    sizes = (10, 1000)
    servers = [stage.gateway(f"tools-{size}", gateway_config(size)) for size in sizes]

    def rate(which: int) -> float:
        names = itertools.cycle(f"refund_{number}" for number in range(1, sizes[which]))
        run = stage.measure([servers[which]], CLIENTS, seconds, lambda n: load.rest(n, next(names)))
        return run.per_second()

    name = "throughput, 1,000 tools and grants over ten"
    return [Figure(name, _ratio(rounds, rate), "x", at_least=0.75)]


def waiting(stage: Stage, rounds: int, seconds: float) -> list[Figure]:
    """A third each wait for an approval, for a slot, and for a probe that runs every minute."""
    config = gateway_config(3)
    config["services"] |= {"single": {"max_concurrent": 1, "max_queued": WAITING}, "slow": {}}
    for name, service in (("refund_1", "single"), ("refund_2", "slow")):
        tool = config["tools"][name]
        tool["service"] = service
        tool["validation"] |= {"within": "1d", "interval": "1m"}
        tool["validation"]["probes"][0]["expect"] = "size(response.body.data) == 2"
    servers = [stage.gateway(name, config) for name in ("nobody-waits", "many-wait")]
    for tool, amount in (("refund", 20_000), ("refund_1", 1), ("refund_2", 1)):
        run = _repeat(
            servers[1], partial(load.rest, tool=tool, amount=amount, wait_s=0), WAITING // 3 + 1, 16
        )
        if set(run.outcomes) != {"202"}:
            raise RuntimeError(f"{tool} was answered with {run.outcomes}")
    time.sleep(2)
    before_s = servers[1].cpu_s()
    time.sleep(60)
    idle = (servers[1].cpu_s() - before_s) / 60 * 100
    slowdown = _ratio(
        rounds, lambda n: stage.measure([servers[n]], 1, seconds / 3).percentile_ms(0.5)
    )
    return [
        Figure(f"{WAITING:,} waiting: idle load", idle, "% of a core", at_most=5),
        Figure(f"{WAITING:,} waiting: others' p50 over none waiting", slowdown, "x", at_most=2),
        Figure(f"{WAITING:,} waiting: resident", servers[1].resident_mb(), "MB", at_most=200),
    ]


def overload(stage: Stage, rounds: int, seconds: float) -> list[Figure]:
    """Ten times as many clients as the service has slots and places in its queue."""
    server = stage.gateway("overloaded", gateway_config(max_concurrent=32, max_queued=32))
    halt = load.http("POST", "/v1/halts", {"reason": "r", "tool": "other"}, OPERATOR_TOKEN)

    async def storm() -> tuple[load.Run, load.Run]:
        crowd = asyncio.create_task(load.drive([server.port], 640, seconds * rounds))
        await asyncio.sleep(seconds)
        halts = await load.drive([server.port], 1, seconds, lambda _: halt, most=20)
        return await crowd, halts

    crowd, halts = uvloop.run(storm())
    other = crowd.outcomes.total() - crowd.outcomes["verified"] - crowd.outcomes["429"]
    return [
        Figure("overload: verified", crowd.per_second(), "/s"),
        Figure("overload: p50 of a 429", crowd.percentile_ms(0.5, "429"), "ms"),
        Figure("overload: answers other than verified and 429", other, "", at_most=0),
        Figure("overload: slowest halt", halts.percentile_ms(1, "201"), "ms"),
        Figure("overload: resident", server.resident_mb(), "MB"),
    ]


def costs(stage: Stage, rounds: int, seconds: float) -> list[Figure]:
    server = stage.gateway("costs", gateway_config())
    _repeat(server, load.rest, 2000, CLIENTS)
    gateway = server.process
    gateway.stop()
    stored = sum(each.stat().st_size for each in gateway.folder.glob("effectgate.db*"))
    starts = []
    for _ in range(rounds):
        starts.append(_seconds(gateway.start))
        gateway.stop()
    ask = partial(
        subprocess.run, [sys.executable, "-m", "effectgate", "--help"], capture_output=True
    )
    return [
        Figure("start-up, until listening", median(starts), "s"),
        Figure("`effectgate --help`", median(_seconds(ask) for _ in range(rounds)), "s"),
        Figure("journal per operation", stored / 2000 / 1000, "kB"),
    ]


def fleet(stage: Stage, rounds: int, seconds: float) -> list[Figure]:
    url = stage.database()
    servers = [stage.gateway(f"replica-{n}", gateway_config(database_url=url)) for n in range(3)]
    gain = _ratio(
        rounds, lambda n: stage.measure(servers[: 1 + 2 * n], CLIENTS, seconds).per_second()
    )
    figures = [Figure("throughput, three replicas over one", gain, "x")]
    for clients in (1, CLIENTS):
        with stage.statements_counted(url) as statements:
            done = stage.measure(servers[:1], clients, seconds).outcomes["verified"]
        name = f"PostgreSQL statements per operation, {clients} at a time"
        figures.append(Figure(name, len(statements) / done, ""))
        with stage.lock_sampled(url) as held:
            rate = stage.measure(servers[:1], clients, seconds * rounds).per_second()
        name = f"write lock held per operation, {clients} at a time"
        figures.append(Figure(name, mean(held) / rate * 1000, "ms"))
    return figures


def soak(stage: Stage, rounds: int, seconds: float) -> list[Figure]:
    server, resident = stage.gateway("soak", gateway_config()), []
    for _ in range(10):
        stage.measure([server], CLIENTS, 60)
        resident.append(server.resident_mb())
    return [
        Figure("ten minutes at full load: most resident", max(resident), "MB", at_most=200),
        Figure(
            "resident after ten minutes over after two",
            resident[-1] / resident[1],
            "x",
            at_most=1.05,
        ),
    ]
