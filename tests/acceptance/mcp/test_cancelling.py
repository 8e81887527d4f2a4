"""A client's cancellation stops its own unsent call, and nothing else does."""

import asyncio
import json
import socket
from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest

from tests.acceptance.mcp.clients import (
    NEW,
    OLD,
    call_message,
    is_owed,
    over_http,
    over_stdio,
    post,
)
from tests.acceptance.mcp.relays import HELLO, started
from tests.support.configs import base_config, resource_tool, token_of
from tests.support.gateway import EFFECTGATE
from tests.support.waiting import eventually


class Queue:
    """One call holds a resource at the target, so that the next one on it has to wait."""

    def __init__(self, gateway, target, name):
        self._gateway, self._target, self._name = gateway, target, name
        self._held = target.hold_request()
        gateway.agent.propose("change", self.call("first"), wait=0)
        target.wait_for_fault(self._held)

    def call(self, value):
        return {"name": self._name, "value": value}

    def waiting(self, value):
        def found():
            listed = self._gateway.operator.operations(tool="change")
            return [each for each in listed if each["manifest"]["arguments"] == self.call(value)]

        return eventually(found, f"the call with {value}")[0]

    def cancelled(self, value):
        self._gateway.operator.wait_for_state(self.waiting(value), "cancelled")

    def drained(self):
        """The values that reach the target, before a call that joins the queue last."""
        self._held.release()
        assert self._gateway.agent.propose("change", self.call("last")).status_code == 200
        made = [each.data for each in self._target.effects if each.data.get("name") == self._name]
        return [each["value"]["value"] for each in made][1:-1]


@pytest.fixture
def queue(shared, service, number):
    return Queue(shared, service, f"r{number}")


@contextmanager
def open_call(gateway, arguments, session, request_id=1):
    """An old-generation call, whose connection is closed at the end."""
    body, url = call_message("change", json.dumps(arguments).encode(), request_id), gateway.url
    head = (
        f"POST /mcp HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {token_of('agent')}\r\n"
        f"Content-Type: application/json\r\nAccept: application/json, text/event-stream\r\n"
        f"Mcp-Protocol-Version: {OLD}\r\nMcp-Session-Id: {session}\r\n"
        f"Content-Length: {len(body)}\r\n\r\n"
    )
    with socket.create_connection(("127.0.0.1", urlsplit(url).port)) as connection:
        connection.sendall(head.encode() + body)
        yield connection


def new_session(gateway):
    hello = {"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": HELLO}
    return post(gateway.agent, json.dumps(hello)).headers["mcp-session-id"]


def cancel(caller, session, request_id=1):
    params = {"requestId": request_id}
    notice = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": params}
    headers = {"Mcp-Protocol-Version": OLD, **({"Mcp-Session-Id": session} if session else {})}
    assert post(caller, json.dumps(notice), headers).status_code == 202


@pytest.mark.anyio
@pytest.mark.parametrize("version", [NEW, OLD])
@pytest.mark.parametrize("relayed", [False, True])
async def test_a_queued_call_that_is_cancelled_never_runs(shared, queue, version, relayed):
    env = {"EFFECTGATE_URL": shared.url, "EFFECTGATE_TOKEN": token_of("agent")}
    connected = (
        over_stdio([*EFFECTGATE, "mcp"], version, env=env)
        if relayed
        else over_http(shared, version=version)
    )
    async with connected as client:
        call = asyncio.create_task(client.call_tool("change", queue.call("unwanted")))
        await asyncio.to_thread(queue.waiting, "unwanted")
        call.cancel()
        await asyncio.to_thread(queue.cancelled, "unwanted")
        assert queue.drained() == []
        assert not (await client.call_tool("change", queue.call("unwanted"))).is_error


def test_the_agents_own_gateway_cancels_too(gateways, target, tmp_path):
    gateway = gateways(base_config(tools={"change": resource_tool()}), start=False)
    with started(gateway, tmp_path) as child:
        gateway.url = eventually(lambda: child.log.partition("listening on ")[2]).split('"')[0]
        queue = Queue(gateway, target, "r")
        child.begin_call("change", queue.call("unwanted"))
        child.tell(method="notifications/cancelled", params={"requestId": 1})
        queue.cancelled("unwanted")
        assert (queue.drained(), child.finish()) == ([], [])


def test_an_old_client_that_loses_its_connection_cancels_nothing(shared, queue):
    with open_call(shared, queue.call("wanted"), new_session(shared)):
        waiting = queue.waiting("wanted")
    eventually(lambda: is_owed(shared, waiting))
    assert queue.drained() == ["wanted"]
    assert shared.agent.propose("change", queue.call("wanted")).json()["id"] == waiting["id"]


def test_a_cancellation_fits_only_its_own_clients_request(shared, queue):
    mine, theirs = new_session(shared), new_session(shared)
    with open_call(shared, queue.call("theirs"), theirs):
        queue.waiting("theirs")
        cancel(shared.agent, None)
        cancel(shared.agent, theirs, "1")
        cancel(shared.caller("agent-2"), theirs)
        cancel(shared.agent, mine)  # it overtakes its call
        with open_call(shared, queue.call("mine"), mine):
            queue.cancelled("mine")
        assert queue.drained() == ["theirs"]


def test_a_call_that_joined_an_operation_does_not_cancel_it(shared, queue):
    shared.agent.propose("change", queue.call("wanted"), wait=0)
    session = new_session(shared)
    with open_call(shared, queue.call("wanted"), session) as connection:
        cancel(shared.agent, session)
        assert connection.recv(12) == b"HTTP/1.1 200"
    assert queue.drained() == ["wanted"]
