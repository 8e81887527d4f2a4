"""A configuration or a target's reply that would expand beyond memory is refused unexpanded."""

import socketserver
import sys
import threading
import zlib
from contextlib import suppress

import pytest

from tests.acceptance.limits.measuring import memory_mib
from tests.acceptance.mcp.clients import call_message, post
from tests.acceptance.operations.replies import gist
from tests.support.configs import base_config, read_tool, resource_tool

CAPPED_FROM_THE_START = """
import resource
resource.setrlimit(resource.RLIMIT_DATA, (2**29, 2**29))
from effectgate.cli import main
main()
"""


def bomb(first, level):
    """Ten to the thirtieth values."""
    rest = (f"x-{n}: &a{n} {level(f'*a{n - 1}')}" for n in range(1, 31))
    return "\n".join([f"x-0: &a0 {first}", *rest])


def _mapping(alias):
    return "{" + ", ".join(f"k{n}: {{<<: {alias}}}" for n in range(10)) + "}"


FILES = [
    (bomb("lol", lambda alias: f"[{', '.join([alias] * 10)}]"), "once aliases are expanded"),
    (bomb("{a: 1}", _mapping), "once aliases are expanded"),
    ("tools: " + "[" * 100_000, "levels"),
]


def test_yaml_bombs_are_refused_at_start_and_at_reload(capped, gateways):
    gateway = capped()
    before = memory_mib(gateway)
    for text, cause in FILES:
        since = len(gateway.log)
        assert not gateway.reload(text)
        assert cause in gateway.log[since:]
    assert memory_mib(gateway) - before < 32

    command = (sys.executable, "-c", CAPPED_FROM_THE_START)
    starting = gateways(FILES[0][0], start=False, command=command).launch()
    assert starting.wait_for_exit() == 1
    assert FILES[0][1] in starting.log


def _endless_gzip():
    """About a thousand times its size when unpacked."""
    packer = zlib.compressobj(wbits=31)
    pieces = [packer.compress(bytes(2**22)) + packer.flush(zlib.Z_FULL_FLUSH) for _ in range(2)]
    return b"Content-Encoding: gzip\r\n\r\n" + pieces[0], pieces[1] * 16


# What follows the status line, and what is then repeated for ever.
REPLIES = {
    "endless": (b"\r\n", b" " * 2**16),
    "chunks": (b"Transfer-Encoding: chunked\r\n\r\n", b"10000\r\n" + b" " * 2**16 + b"\r\n"),
    "headers": (b"", b"Name: value\r\n" * 2**12),
    "gzip": _endless_gzip(),
}


class Gusher(socketserver.StreamRequestHandler):
    def handle(self):
        method, path, _ = self.rfile.readline().decode().split()
        name = path.partition("?")[0].rpartition("/")[2]
        self.server.seen.append((method, name))
        start, piece = REPLIES[name]
        with suppress(ConnectionError):
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\n" + start)
            while True:
                self.wfile.write(piece)


@pytest.fixture
def gusher():
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Gusher) as server:
        server.seen, server.daemon_threads = [], True
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        yield server
        server.shutdown()


def test_endless_target_reply_is_cut_off_and_proves_nothing(gusher, capped):
    call = {"call": {"target": "gusher"}}
    gateway = capped(
        base_config(
            targets={"gusher": {"http": {"url": f"http://127.0.0.1:{gusher.server_address[1]}"}}},
            tools={
                "put": resource_tool(step={**call, "reconcile": None}),
                "get": read_tool(**call, retry={"attempts": 1}),
            },
        )
    )
    post(gateway.agent, b"{}")  # loads the MCP library
    before = memory_mib(gateway)
    for name in REPLIES:
        put = gateway.agent.propose("put", {"name": name, "value": "v"})
        assert gist(put) == (202, "outcome_unknown")
        assert "timed out" not in put.text
        read = post(gateway.agent, call_message("get", b'{"name": "%b"}' % name.encode()))
        assert read.json()["result"]["isError"]
    assert gusher.seen == [(method, name) for name in REPLIES for method in ("PUT", "GET")]
    assert memory_mib(gateway) - before < 96
