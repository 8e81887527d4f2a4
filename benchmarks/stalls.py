"""Whether a halt gets in while a replica, a caller, a reply or a backlog misbehaves."""

import resource
import sys
import time
from functools import partial, reduce
from statistics import median

import uvloop

from benchmarks import load, memory
from benchmarks.figures import Figure
from benchmarks.stage import OPERATOR_TOKEN, Server, Stage, restarted
from benchmarks.stress import Stressed, call, halt_s, halting, request, together
from tests.support.clock import Clock
from tests.support.postgres import Cluster, PgBouncer
from tests.support.postgres_proxy import PostgresProxy

_LEASE_S = 10
_MB = 10**6


def replicas(stage: Stage, rounds: int, seconds: float) -> list[Figure]:
    stressed, figures = Stressed(stage), list[Figure]()
    with PgBouncer(stage.cluster) as bouncer:
        for name, server in ("a replica cut off", stage.cluster), ("behind PgBouncer", bouncer):
            url = stage.database()
            with PostgresProxy(server) as proxy:
                lost, other = (stressed.gateway(each.url_for(url)) for each in (proxy, server))
                proxy.stall_within(f"{500:072x}")
                with halting(other, f"{name} in a write", figures, _LEASE_S + 1):
                    call(lost, "post", wait_s=0, bytes=_MB)
                    proxy.wait_for_stall()
                    time.sleep(_LEASE_S)
                lost.process.kill()
                other.process.stop()

    clock = Clock()
    stage.callback(clock.close)
    with Cluster(env=clock.env) as cluster, cluster.database() as url:
        dead, other = stressed.gateway(url), stressed.gateway(url)
        dead.process.kill()
        with halting(other, "the database's clock goes back an hour", figures):
            began_s = time.perf_counter()
            clock.jump(-3600)
            other.process.wait_for_log("replica_left")
        taken_s = time.perf_counter() - began_s
        other.process.stop()
    return [*figures, Figure("until a dead replica is removed", taken_s, "s", at_most=2 * _LEASE_S)]


def callers(stage: Stage, rounds: int, seconds: float) -> list[Figure]:
    stressed, figures = Stressed(stage), list[Figure]()
    server = stressed.gateway()
    tree = reduce(lambda inner, _: {"next": inner}, range(18), {"next": 1})
    for name, arguments in {
        "no grant, 18 deep in a recursive anyOf": {"tree": tree},
        "no grant, 500,000 items of the wrong type": {"numbers": [""] * 500_000},
        "no grant, 100 kB against two lookaheads": {"password": "a" * 100_000},
    }.items():
        with halting(server, name, figures):
            answers = together(8, partial(call, server, "guarded", **arguments), 4)
        figures.append(_others(name, answers, 400, 403, 413, 422))

    with halting(server, "2,000 requests for /openapi.json with no token", figures):
        asking = load.http("GET", "/openapi.json", token="")
        uvloop.run(load.drive([server.port], 2000, 600, lambda _: asking, most=2000))
    with halting(server, "a quadratic expression over 9,000 items", figures):
        together(4, partial(call, server, "costly", bytes=900_000), 4)
    with halting(server, name := "eight calls with 5 MB of arguments", figures):
        answers = together(8, partial(call, server, "write", bytes=100, text="x" * 5 * _MB), 4)
    figures.append(_others(name, answers, 200))

    on_postgres, text = stressed.gateway(stage.database()), 'a line of "text"\n' * 290_000 + "😀"
    with halting(on_postgres, name := "the same with an emoji, on PostgreSQL", figures):
        # Each counts four times its size, so a second at once would be refused.
        answers = together(8, partial(call, on_postgres, "write", bytes=100, text=text), 1)
    figures.append(_others(name, answers, 200))

    limited = ["sh", "-c", 'ulimit -v 4194304 && exec "$0" -m effectgate "$@"', sys.executable]
    server = stressed.gateway(command=limited)
    with halting(server, name := "ulimit -v of 4 GiB", figures):
        answers = together(200, partial(call, server, "post", bytes=100), 16)
    return [*figures, _others(name, answers, 200)]


def replies(stage: Stage, rounds: int, seconds: float) -> list[Figure]:
    stressed, figures = Stressed(stage), list[Figure]()
    for database, tool, size_mb in (
        *(("SQLite", tool, 16) for tool in ("get", "get_by_mcp", "post")),
        *(("PostgreSQL", tool, mb) for tool, mb in (("get", 16), ("post", 8), ("post", 16))),
    ):
        server = stressed.gateway(stage.database() if database == "PostgreSQL" else None)
        name = f"32 replies of {size_mb} MB to `{tool}`, on {database}"
        with halting(server, name, figures):
            answers = together(32, partial(call, server, tool, bytes=size_mb * _MB), 32)
        whole = sum(status == 200 and size > 0.9 * size_mb * _MB for status, size in answers)
        figures.append(Figure(f"{name}: answered whole", whole, "", at_least=32))
        server.process.stop()
    return figures


def storage(stage: Stage, rounds: int, seconds: float) -> list[Figure]:
    stressed, figures = Stressed(stage), list[Figure]()
    server = stressed.gateway()
    with halting(server, "100 reads of 2 MB, a page, and 1,000 reads of 200 kB", figures):
        together(100, partial(call, server, "get", bytes=2 * _MB), 8)
        _, page_bytes = request(server, "GET", "/v1/operations", token=OPERATOR_TOKEN)
        together(1000, partial(call, server, "get", bytes=200_000), 8)
    server.process.stop()
    journal_bytes = (server.process.folder / "effectgate.db").stat().st_size
    figures += [
        Figure("the page", page_bytes / _MB, "MB"),
        Figure("the journal", journal_bytes / _MB, "MB"),
    ]

    server = stressed.gateway()
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (3 * _MB, -1))
    with halting(server, "no room on the disk for 16 MB of replies, for 15 s", figures):
        together(4, partial(call, server, "post", wait_s=15, bytes=4 * _MB), 4)
    return figures


def backlog(stage: Stage, rounds: int, seconds: float) -> list[Figure]:
    stressed, figures = Stressed(stage), list[Figure]()
    empty, usual, large = (_with_unknown(stressed.gateway(), count) for count in (0, 1000, 10_000))

    def restart(server: Server) -> tuple[Server, float]:
        began_s = time.perf_counter()
        server = restarted(server.process)
        halt_s(server)
        return server, time.perf_counter() - began_s

    times_s = {empty: list[float](), large: list[float]()}
    for server in [empty, large] * rounds:
        running, taken_s = restart(server)
        running.process.kill()
        times_s[server].append(taken_s)
    ratio = median(times_s[large]) / median(times_s[empty])
    figures.append(
        Figure("restart until a halt, 10,000 unknown over none", ratio, "x", at_most=1.5)
    )

    costs = []
    for server in empty, usual, large:
        cpus_s, peaks_mb = [], []
        for _ in range(rounds):
            server = restart(server)[0]
            # Starts differ from each other by more than the usual backlog costs.
            memory.forget_peak(server)
            began_s = server.cpu_s()
            with memory.watched(server) as peak:
                load_share = _until_calm(server)
            cpus_s.append(server.cpu_s() - began_s)
            peaks_mb.append(peak.mb)
            server.process.kill()
        costs.append((median(cpus_s), median(peaks_mb)))
    server = restart(large)[0]
    with halting(server, "a restart with 10,000 unknown outcomes, for 20 s", figures):
        time.sleep(20)
    figures.append(
        Figure("then, while their lookups fail: share of a core", load_share, "", at_most=0.25)
    )
    return figures + _growth("backlog", *costs)


def sizes(stage: Stage, rounds: int, seconds: float) -> list[Figure]:
    stressed, figures = Stressed(stage), list[Figure]()
    for name, work in {
        "arguments": lambda server, size: call(server, "write", bytes=100, text="x" * size),
        "replies": lambda server, size: call(server, "post", bytes=size),
    }.items():
        costs = []
        for size_bytes in 100, 500_000, 5 * _MB:
            server = stressed.gateway()
            # The worker's start costs the same at any size, and would flatter the ratio.
            call(server, "guarded", password="a" * 100_000)
            if len(server.family()) == 1:
                raise RuntimeError("the worker did not start")
            work(server, 100)
            memory.forget_peak(server)
            began_s = server.cpu_s()
            # One at a time, or the peak would depend on how two calls happened to overlap.
            with memory.watched(server) as peak:
                answers = together(20, partial(work, server, size_bytes), 1)
            if _others(name, answers, 200).value:
                raise RuntimeError(f"a call with {size_bytes} bytes of {name} failed")
            costs.append((server.cpu_s() - began_s, peak.mb))
            server.process.stop()
        figures += _growth(name, *costs)
    return figures


def _growth(name: str, *costs: tuple[float, float]) -> list[Figure]:
    """From the costs with next to no input, the usual input, and ten times that.

    Linear growth gives 10 and quadratic 100. What each input added is given too, to show how
    much the ratio can bear.
    """
    figures = []
    for (what, unit), (none, usual, large) in zip(
        (("processor time", "s"), ("memory", "MB")), zip(*costs, strict=True), strict=True
    ):
        figures += [
            Figure(f"the usual {name}: added {what}", usual - none, unit),
            Figure(f"ten times the {name}: added {what}", large - none, unit),
            Figure(
                f"ten times the {name}: {what}", (large - none) / (usual - none), "x", at_most=10
            ),
        ]
    return figures


def _others(name: str, answers: list[tuple[int, int]], *expected: int) -> Figure:
    count = sum(status not in expected for status, _ in answers)
    return Figure(f"{name}: unexpected answers", count, "", at_most=0)


def _with_unknown(server: Server, count: int) -> Server:
    run = uvloop.run(
        load.drive([server.port], 16, 600, partial(load.rest, tool="lost", wait_s=0), most=count)
    )
    if run.outcomes["202"] != count:
        raise RuntimeError(f"the backlog was not admitted: {run.outcomes}")
    _until_calm(server)
    server.process.kill()
    return server


def _until_calm(server: Server, most_s: int = 120) -> float:
    """The share of a core that it uses, once that is under a quarter or the time is up."""
    for _ in range(most_s // 2):
        used_s = server.cpu_s()
        time.sleep(2)
        if (share := (server.cpu_s() - used_s) / 2) < 0.25:
            break
    return share
