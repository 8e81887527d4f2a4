"""What limits with `by`, scopes and `after` cost, and that they cost nothing when unused."""

import os
import random
import sqlite3
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from statistics import mean, median
from typing import Any, NamedTuple

import uvloop
from msgspec.json import decode

from benchmarks import load
from benchmarks.figures import Figure
from benchmarks.peers import CLIENTS
from benchmarks.stage import OPERATOR_TOKEN, Server, Stage, gateway_config, restarted
from effectgate_journal.model.encryption import KEY_BYTES, DataKey
from effectgate_journal.model.groupings import GROUPINGS_SETTING, Grouping
from effectgate_journal.model.limits import MICROS
from tests.support.configs import grant, read_tool

FEW, MANY, RECOUNTED = 1000, 1_000_000, 3000
_LIMIT = 10**9
_PROCESSES_PER_SIDE = 5
_PACKAGES = ("gateway", "journal", "adapters", "policies")


class _Speed(NamedTuple):
    per_second: float
    cpu_ms: float
    """For each operation. It suffers less than throughput from whatever else the machine does."""


def _config(*, by: bool) -> Any:
    """With or without `by`, a refund has the same arguments."""
    config = gateway_config()
    schema = config["tools"]["refund"]["input_schema"]
    schema["properties"] |= {"customer": {"type": "string"}, "currency": {"type": "string"}}
    schema["required"] += ["customer", "currency"]
    if by:
        limit = {"cost": _LIMIT, "per": "24h", "by": "${args.customer}"}
        config["services"]["payments-api"]["limits"].append(limit)
    return config


def _refund(number: int, customer: int) -> bytes:
    return load.rest(number, customer=f"cus_{customer}", currency="usd")


def _among(customers: int) -> load.Request:
    return lambda number: _refund(number, random.randrange(1, customers))


def _send(server: Server, request: load.Request, outcome: str, count: int = 1) -> None:
    run = uvloop.run(load.drive([server.port], min(count, CLIENTS), 600, request, most=count))
    if run.outcomes != {outcome: count}:
        raise RuntimeError(f"expected {outcome}, and got {run.outcomes}")


def _in_turns(
    stage: Stage, loads: Sequence[tuple[Server, load.Request]], rounds: int, seconds: float
) -> list[_Speed]:
    """The medians for each server. The order is reversed in every other round."""
    speeds: list[list[_Speed]] = [[] for _ in loads]
    for server, request in loads:
        _send(server, request, "verified", 200)
    for round_number in range(rounds):
        for index in range(len(loads))[:: -1 if round_number % 2 else 1]:
            server, request = loads[index]
            before_s = server.cpu_s()
            run = stage.measure([server], CLIENTS, seconds, request)
            cpu_ms = (server.cpu_s() - before_s) * 1000 / run.outcomes["verified"]
            speeds[index].append(_Speed(run.per_second(), cpu_ms))
    return [_Speed(*map(median, zip(*each, strict=True))) for each in speeds]


def _compared(about: str, one: _Speed, other: _Speed, least: float | None = None) -> list[Figure]:
    return [
        Figure(f"throughput, {about}", one.per_second / other.per_second, "x", at_least=least),
        Figure(f"processor time per operation, {about}", one.cpu_ms / other.cpu_ms, "x"),
    ]


def values(stage: Stage, rounds: int, seconds: float) -> list[Figure]:
    """Each refund is for a customer who is drawn at random, and who has spent in the window."""
    servers = []
    for customers in FEW, MANY:
        gateway = stage.gateway(f"customers-{customers}", _config(by=True)).process
        gateway.stop()
        _give_each_a_refund(gateway.folder / "effectgate.db", customers)
        servers.append(restarted(gateway))
        _send(servers[-1], lambda number: _refund(number, 0), "429")  # so the rows do count
    os.sync()  # or the first flushes would wait for all of that
    loads = list(zip(servers, map(_among, (FEW, MANY)), strict=True))
    few, many = _in_turns(stage, loads, rounds, seconds)
    few_mb, many_mb = (each.resident_mb() for each in servers)
    about = f"{MANY:,} `by` values over {FEW:,}"
    return [
        *_compared(about, many, few, least=0.9),
        Figure(f"resident, {about}", many_mb / few_mb, "x", at_most=1.05),
        Figure(f"processor time per operation, {MANY:,} `by` values", many.cpu_ms, "ms"),
        Figure("earlier calls counted for a new `by`", _recount_rate(stage), "/s"),
    ]


def _give_each_a_refund(journal: Path, customers: int) -> None:
    """Write the row that a refund in the last hour leaves. Customer 0 has spent its whole limit."""
    unused_key, now_ms = DataKey(bytes(KEY_BYTES)), time.time_ns() // 1_000_000
    with closing(sqlite3.connect(journal)) as database, database:
        database.executescript("PRAGMA journal_mode = OFF; PRAGMA cache_size = -500000")
        query = "SELECT value FROM settings WHERE name = ?"
        (stored,) = database.execute(query, [GROUPINGS_SETTING]).fetchone()
        [grouping] = decode(stored, type=dict[str, list[Grouping]])["payments-api"]
        rows = (
            (
                grouping.number,
                grouping.digest("acme", f"cus_{n}", unused_key),
                now_ms - 3_600_000 * (customers - n) // customers,
                str((500 if n else _LIMIT) * MICROS),
            )
            for n in range(customers)
        )
        database.executemany("INSERT INTO value_usage VALUES (?1, ?2, ?3, 1, ?4, 1, ?4)", rows)


def _recount_rate(stage: Stage) -> float:
    server = stage.gateway("recount", _config(by=False))
    _send(server, _among(MANY), "verified", RECOUNTED)
    status = server.process.caller(token=OPERATOR_TOKEN)
    began_s = time.perf_counter()
    server.process.reload(_config(by=True))
    while status.read("/v1/services")["items"][0]["limits"][-1]["warnings"]:
        time.sleep(0.05)
    return RECOUNTED / (time.perf_counter() - began_s)


def features(stage: Stage, rounds: int, seconds: float) -> list[Figure]:
    """A configuration with none of them, against one with each."""
    configs = {"none": _config(by=False), "by": _config(by=True)}
    configs |= {"scope": _with_a_scope(), "after": _with_after()}
    servers = [stage.gateway(name, config) for name, config in configs.items()]
    currencies = {"tool": "currencies", "arguments": {"name": "all"}}
    for server in servers[2:]:
        _send(server, lambda number: _refund(number, 1), "403")  # so the conditions do count
    _send(servers[2], lambda _: load.http("POST", "/v1/operations", currencies), "200")
    _send(servers[3], lambda n: load.rest(n, "trial", customer="c", currency="usd"), "verified")
    none, by, scope, after = _in_turns(
        stage, [(each, _among(FEW)) for each in servers], rounds, seconds
    )
    return [
        Figure("processor time per operation, no `by`, scope or `after`", none.cpu_ms, "ms"),
        *_compared("a limit with `by` over none of those", by, none),
        *_compared("`unless_labels` and `vouched` over none of those", scope, none),
        *_compared("`after` over none of those", after, none),
    ]


def against(stage: Stage, rounds: int, seconds: float) -> list[Figure]:
    """This checkout against an earlier one, with no `by`, scope or `after`.

    Two processes of the same code can differ by 8% for as long as they live, so each side has
    several.
    """
    if not stage.earlier:
        return []
    commands = [_command_in(each) for each in (Path(__file__).parents[1], stage.earlier)]
    servers = [
        stage.gateway(f"side-{side}-{number}", _config(by=False), command)
        for number in range(_PROCESSES_PER_SIDE)
        for side, command in enumerate(commands)
    ]
    speeds = _in_turns(stage, [(each, _among(FEW)) for each in servers], rounds, seconds)
    now, then = (_Speed(*map(mean, zip(*speeds[side::2], strict=True))) for side in (0, 1))
    return _compared("this checkout over the earlier one", now, then, least=0.97)


def _with_a_scope() -> Any:
    config = _config(by=False)
    config["tools"]["currencies"] = read_tool(
        labels=["internal"], vouches="response.status == 200 ? ['usd'] : []"
    )
    config["grants"][0] |= {"unless_labels": ["untrusted"], "vouched": ["currency"]}
    config["grants"].append(grant("currencies"))
    return config


def _with_after() -> Any:
    config = _config(by=False)
    config["tools"]["trial"] = config["tools"]["refund"]
    config["grants"][0]["after"] = {"tool": "trial", "same": ["currency"], "within": "1h"}
    config["grants"].append(grant("trial"))
    return config


def _command_in(checkout: Path) -> list[str]:
    """Runs that checkout's gateway, with this one's interpreter and dependencies."""
    path = os.pathsep.join(str(checkout / each) for each in _PACKAGES)
    python = ["env", f"PYTHONPATH={path}", sys.executable]
    where = "import effectgate_journal; print(effectgate_journal.__file__)"
    if not subprocess.check_output([*python, "-c", where], text=True).startswith(str(checkout)):
        raise RuntimeError(f"{checkout} is not a checkout of effectgate")
    return [*python, "-m", "effectgate"]
