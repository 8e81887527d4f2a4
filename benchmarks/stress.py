"""A gateway in front of the awkward target, with halts tried and memory watched under stress."""

import http.client
import json
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from benchmarks import load, memory
from benchmarks.figures import Figure
from benchmarks.stage import OPERATOR_TOKEN, ROOT, Server, Stage, gateway_config
from tests.support.configs import grant

MEMORY_LIMIT_MB = 2**30 / 1e6
"""The chart's."""

_HALT_EVERY_S = 0.2
_TREE = {"type": "object", "properties": {"next": {"$ref": "#/$defs/tree"}}}
_GUARDED = {
    "type": "object",
    "properties": {
        "tree": {"$ref": "#/$defs/tree"},
        "numbers": {"type": "array", "items": {"type": "integer"}},
        "password": {"type": "string", "pattern": r"(?=.*\d)(?=.*[A-Z])"},
    },
    "$defs": {"tree": {"anyOf": [_TREE | {"maxProperties": n} for n in (1, 2, 3)]}},
}


class Stressed:
    """`get` and `post` have a reply of `bytes`. `lost` ends unknown, and its lookups fail."""

    def __init__(self, stage: Stage) -> None:
        self._stage, self._count = stage, 0
        argv = [sys.executable, "-u", "-m", "benchmarks.awkward_target"]
        self._target = stage.spawn("awkward", argv, ROOT, {})
        self._target.process.wait_for_log("Running on")

    def gateway(self, database_url: str | None = None, **options: Any) -> Server:
        self._count += 1
        return self._stage.gateway(f"stressed-{self._count}", self._config(database_url), **options)

    def _config(self, database_url: str | None) -> Any:
        def tool(**keys: Any) -> dict[str, Any]:
            usual = {"description": "A benchmark.", "input_schema": {"type": "object"}}
            kind = {} if "kind" in keys else {"validation": "none", "service": "payments-api"}
            return usual | kind | keys

        get = {"target": "awkward", "method": "GET", "path": "/big"}
        get |= {"query": {"bytes": "${args.bytes}"}}
        post, down = get | {"method": "POST"}, {"target": "awkward", "path": "/down"}
        lookup = {"call": down | {"method": "GET"}, "applied_when": "response.status == 200"}
        lost = {"name": "main", "call": down | {"method": "POST"}, "reconcile": lookup}
        costly = "response.body.all(x, x in response.body)"
        probes = [{"name": "costly", "call": get, "expect": costly}]
        tools = {
            "get": tool(kind="read", call=get),
            "get_by_mcp": tool(
                kind="read", call={"target": "big", "tool": "big", "arguments": "${args}"}
            ),
            "post": tool(call=post),
            "write": tool(call=post | {"json": {"text": "${args.text}"}}),
            "lost": tool(steps=[lost], retry={"deadline": "1h"}),
            "costly": tool(call=post, validation={"attempts": 1, "probes": probes}),
        }
        # A breaker would spare the gateway the bursts and the backlog that are to be measured.
        config = gateway_config(database_url=database_url, max_concurrent=100_000, breaker="none")
        config["grants"] += [grant(name) for name in tools]
        config["tools"] |= tools | {
            "guarded": tool(call=post | {"query": {}}, input_schema=_GUARDED)
        }
        config["targets"] |= {
            "awkward": {"http": {"url": f"http://127.0.0.1:{self._target.port}"}},
            "big": {
                "mcp": {"command": [sys.executable, str(ROOT / "benchmarks/awkward_target.py")]}
            },
        }
        return config


def request(
    server: Server,
    method: str,
    path: str,
    body: object = None,
    token: str = load.TOKEN,
    **headers: str,
) -> tuple[int, int]:
    """On a new connection. The status, and the size of the answer."""
    connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=300)
    try:
        content = None if body is None else json.dumps(body)
        connection.request(method, path, content, {"Authorization": f"Bearer {token}", **headers})
        answer = connection.getresponse()
        return answer.status, sum(map(len, iter(lambda: answer.read(2**18), b"")))
    finally:
        connection.close()


def call(server: Server, tool: str, wait_s: int = 280, **arguments: object) -> tuple[int, int]:
    body = {"tool": tool, "arguments": {"unique": time.time_ns() % 2**52, **arguments}}
    if tool == "guarded":
        del body["arguments"]["unique"]
    return request(server, "POST", "/v1/operations", body, Prefer=f"wait={wait_s}")


def halt_s(server: Server) -> float:
    """How long one takes to be accepted. Infinite if it is not."""
    began_s, order = time.perf_counter(), {"reason": "a benchmark", "tool": "another"}
    status, _ = request(server, "POST", "/v1/halts", order, OPERATOR_TOKEN)
    return time.perf_counter() - began_s if status == 201 else float("inf")


def together(
    count: int, work: Callable[[], tuple[int, int]], at_once: int
) -> list[tuple[int, int]]:
    with ThreadPoolExecutor(at_once) as pool:
        return list(pool.map(lambda _: work(), range(count)))


@contextmanager
def halting(server: Server, name: str, figures: list[Figure], most_s: float = 1) -> Iterator[None]:
    """Halts are tried throughout. Adds the slowest, and the peak memory."""
    times_s, done = list[float](), threading.Event()

    def keep_halting() -> None:
        while True:
            times_s.append(halt_s(server))
            if done.wait(_HALT_EVERY_S):
                return

    with memory.watched(server) as peak, ThreadPoolExecutor(1) as pool:
        halts = pool.submit(keep_halting)
        try:
            yield
        finally:
            done.set()
        halts.result()
    figures += [
        Figure(f"{name}: slowest halt", max(times_s), "s", at_most=most_s),
        Figure(f"{name}: peak memory", peak.mb, "MB", at_most=MEMORY_LIMIT_MB),
    ]
