"""The one load generator: each client sends a new refund as soon as its last is answered."""

import asyncio
import itertools
import json
import re
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

TOKEN = "benchmark-agent-token"

_numbers = itertools.count(time.time_ns() // 1000)
_LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)

Request = Callable[[int], bytes]


def http(method: str, path: str, body: object = None, token: str = TOKEN, **headers: str) -> bytes:
    content = b"" if body is None else json.dumps(body).encode()
    lines = [
        f"{method} {path} HTTP/1.1",
        "Host: 127.0.0.1",
        f"Authorization: Bearer {token}",
        "Content-Type: application/json",
        f"Content-Length: {len(content)}",
        *(f"{name.replace('_', '-')}: {value}" for name, value in headers.items()),
    ]
    return "\r\n".join([*lines, "", ""]).encode() + content


def _arguments(number: int, amount: int = 500) -> dict[str, object]:
    return {"charge": f"ch_{number}", "return_id": f"ret_{number}", "amount": amount}


def rest(
    number: int, tool: str = "refund", amount: int = 500, wait_s: int = 25, **more: str
) -> bytes:
    body = {"tool": tool, "arguments": _arguments(number, amount) | more}
    headers = {"Idempotency_Key": f"k{number}", "Prefer": f"wait={wait_s}"}
    return http("POST", "/v1/operations", body, **headers)


def mcp(number: int) -> bytes:
    meta = {
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": {},
        "dev.effectgate/idempotency-key": f"k{number}",
    }
    call = {"name": "refund", "arguments": _arguments(number), "_meta": meta}
    return http(
        "POST",
        "/mcp",
        {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call},
        Accept="application/json, text/event-stream",
        MCP_Protocol_Version="2026-07-28",
        Mcp_Method="tools/call",
        Mcp_Name="refund",
    )


@dataclass(slots=True)
class Run:
    seconds: float = 0
    latencies_ms: dict[str, list[float]] = field(default_factory=dict)
    """By outcome: `verified`, or else the HTTP status."""

    @property
    def outcomes(self) -> Counter[str]:
        return Counter({name: len(each) for name, each in self.latencies_ms.items()})

    def per_second(self, outcome: str = "verified") -> float:
        return self.outcomes[outcome] / self.seconds

    def percentile_ms(self, share: float, outcome: str = "verified") -> float:
        ordered = sorted(self.latencies_ms[outcome])
        return ordered[min(int(share * len(ordered)), len(ordered) - 1)]


async def drive(
    ports: Sequence[int], clients: int, seconds: float, request: Request = rest, most: int = 2**62
) -> Run:
    """Until the time is up or `most` were sent. Every request that was begun is waited for."""
    run, began_s = Run(), time.perf_counter()
    numbers = iter(range(most))

    async def client(port: int) -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port, limit=2**24)
        for _ in numbers:
            sent_s = time.perf_counter()
            writer.write(request(next(_numbers)))
            head = await reader.readuntil(b"\r\n\r\n")
            length = _LENGTH.search(head)
            body = await reader.readexactly(int(length[1]) if length else 0)
            status, now_s = head[9:12].decode(), time.perf_counter()
            outcome = "verified" if status == "200" and b'"verified":true' in body else status
            run.latencies_ms.setdefault(outcome, []).append((now_s - sent_s) * 1000)
            if now_s - began_s >= seconds:
                break
        writer.close()

    await asyncio.gather(*(client(ports[each % len(ports)]) for each in range(clients)))
    run.seconds = time.perf_counter() - began_s
    return run
