"""However much a client sends, and however slowly, the gateway holds little of it."""

import http.client
import json
import time
from contextlib import closing

from tests.acceptance.limits.measuring import memory_mib
from tests.acceptance.limits.sockets import APIS, Sockets, answered, head, pour, refusal, rest_of
from tests.acceptance.mcp.clients import call_message, post
from tests.acceptance.operations.replies import gist
from tests.support.configs import base_config, refund, resource_tool, token_of
from tests.support.waiting import eventually

MIB = 2**20
CHUNK = b"10000\r\n" + b" " * 0x10000 + b"\r\n"
CHUNKED = "Transfer-Encoding: chunked"
TOO_LARGE, MALFORMED = (413, "too_large"), (400, "malformed_request")
HEALTH = head("/healthz", method="GET", subject=None)

IMPATIENT = """
from effectgate.api import context
from effectgate.serving import connections
connections.HEAD_TIMEOUT_S, connections.IDLE_TIMEOUT_S, context.BODY_TIMEOUT_S = 2, 4, 3
"""
DISCARDS_LESS = "from effectgate.serving import connections as c; c._MOST_DISCARDED_BYTES = 2**23"
FEW_DESCRIPTORS = "import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))"


def test_endless_and_deep_requests_are_cut_short(capped):
    gateway = capped(base_config(input_limits={"body": "1MiB"}), before=DISCARDS_LESS)
    post(gateway.agent, b"{}")  # loads the MCP library
    before = memory_mib(gateway)
    with Sockets(gateway) as sockets:
        for path in APIS:
            for subject, expected in ("agent", TOO_LARGE), (None, (401, "unauthenticated")):
                for framing in (CHUNKED, f"Content-Length: {2**30}"):
                    connection = sockets.open(head(path, framing, subject=subject) + CHUNK * 17)
                    assert refusal(connection) == expected
                    assert pour(connection, CHUNK) < 64 * MIB

        chunked = head(APIS[0], CHUNKED)
        for start, piece in [
            (b"GET /", b"a"),
            (b"GET / HTTP/1.1\r\nName: ", b"a"),
            (b"GET / HTTP/1.1\r\n", b"a:b\r\n"),
            (b"", b"\r\n"),
            (chunked + b"1;extension=", b"a"),
            (chunked + b"0\r\nTrailer-Name: ", b"a"),
            (chunked + b"0\r\n", b"a:b\r\n"),
        ]:
            assert pour(sockets.open(start), piece * 2**16) < 64 * MIB, start

        assert refusal(sockets.open(head("/mcp", "Name: " + "a" * 2**15))) == TOO_LARGE
        assert refusal(sockets.open(head("/mcp", *["a: b"] * 100))) == TOO_LARGE
        assert refusal(sockets.open(b"\x16\x03\x01 a TLS greeting")) == MALFORMED
    long_token = gateway.caller(token="a" * 30_000).request("GET", "/v1/tools")
    assert gist(long_token) == (401, "unauthenticated")

    for start, end in (b"[", b"]"), (b'{"a":', b"}"):
        deep = start * 100_000 + b"1" + end * 100_000
        for path, body in zip(APIS, (deep, call_message("refund", deep)), strict=True):
            reply = gateway.agent.request("POST", path, content=body)
            assert reply.status_code == 400
            assert "nesting" in reply.text
    assert memory_mib(gateway) - before < 32


def test_a_client_that_sends_all_of_a_huge_body_first_reads_its_refusal(capped):
    gateway, body = capped(), b" " * 40 * MIB
    for mode in "keep-alive", "close":
        headers = {"Authorization": f"Bearer {token_of('agent')}", "Connection": mode}
        with closing(http.client.HTTPConnection(gateway.url.removeprefix("http://"))) as client:
            client.request("POST", "/v1/operations", body, headers)
            problem = json.load(client.getresponse())
        assert (problem["code"], "input_limits.body" in problem["detail"]) == ("too_large", True)
    with Sockets(gateway) as sockets:
        closes = head("/v1/operations", "Connection: close", "Content-Length: 2", subject=None)
        refused = sockets.open(closes)
        assert refusal(refused) == (401, "unauthenticated")
        refused.sendall(b"{}")
        assert rest_of(refused) == b""
        assert b"connection: close" in rest_of(sockets.open(closes + b"{}"))


def test_slow_clients_are_hung_up_on(capped):
    gateway = capped(before=IMPATIENT)
    post(gateway.agent, b"{}")
    with Sockets(gateway) as sockets:
        silent, idle = sockets.open(), sockets.open(HEALTH)
        bodies = [sockets.open(head(path, "Content-Length: 900000")) for path in APIS]
        dripping = [
            sockets.open(b"GET /healthz HTTP/1.1\r\nName: "),
            sockets.open(head(APIS[0], "Content-Length: 900000", subject=None)),
            *bodies,
        ]

        def drip():
            dripping[:] = [each for each in dripping if pour(each, b" ", 1)]
            return not dripping

        def refused():
            return not drip() and answered(bodies) == bodies

        eventually(refused, "slow bodies to be refused")
        assert [refusal(each) for each in bodies] == [MALFORMED] * 2
        eventually(drip, "the gateway to hang up on each slow client")
        assert rest_of(silent) == b""
        assert rest_of(idle).startswith(b"HTTP/1.1 200")


def test_client_that_never_reads_is_hung_up_on(capped):
    gateway = capped(base_config(tools={"put": resource_tool()}), before=IMPATIENT)
    assert gateway.agent.propose("put", {"name": "a", "value": "v" * 900_000}).status_code == 200
    before = memory_mib(gateway)
    with Sockets(gateway) as sockets:
        request = head("/v1/operations", method="GET")
        assert pour(sockets.open(), request * 100, 64 * MIB) < 64 * MIB
        one_by_one = sockets.open()

        def hung_up():
            time.sleep(0.1)  # a pace, so that each request comes after the last one's reply
            return not pour(one_by_one, request, 1)

        eventually(hung_up, "the gateway to hang up")
        pipelined = rest_of(sockets.open(HEALTH * 3))
        assert (pipelined.count(b"HTTP/1.1 200"), b"connection: close" in pipelined) == (1, True)
    assert memory_mib(gateway) - before < 64


def test_halt_gets_in_past_more_connections_than_there_are_descriptors(capped, target):
    gateway = capped(before=FEW_DESCRIPTORS)
    held = target.hold_reply()
    flying = gateway.agent.propose("refund", refund(), wait=0).json()
    watch = head(f"/v1/operations/{flying['id']}", "Prefer: wait=300", method="GET")
    with Sockets(gateway) as sockets:
        for first in (b"", watch):
            for _ in range(12):
                for _ in range(30):
                    sockets.open(first)
                assert gateway.operator.halt().status_code == 201
    held.release()
    gateway.agent.wait_for_state(flying, "outcome_verified")


def test_unfinished_bodies_of_one_caller_take_bounded_memory_and_stop_nobody_else(capped):
    gateway = capped(base_config(tools={"put": resource_tool()}))
    post(gateway.agent, b"{}")
    before = memory_mib(gateway)
    with Sockets(gateway) as sockets:
        nearly = [head(path, f"Content-Length: {MIB}") + b" " * (MIB - 1) for path in APIS]
        uploads = [sockets.open(nearly[number % 2]) for number in range(400)]
        eventually(lambda: len(answered(uploads)) >= 400 - 32 - 32, "all but a few to be refused")
        assert {refusal(each) for each in answered(uploads)} == {(429, "queue_full")}
        large = {"name": "a", "value": "v" * 900_000}
        assert gateway.caller("agent-2").propose("put", large).status_code == 200
        assert gateway.agent.propose("refund", refund(3)).status_code == 200
    # Of the 400 MiB sent: 32 bodies, and one read of 256 KiB from each connection.
    assert memory_mib(gateway) - before < 32 + 400 // 4 + 16
