"""Progress, logs and questions reach the client whose call it is, in either generation."""

import asyncio
import json
import socket
import sys
from contextlib import asynccontextmanager, closing, contextmanager
from itertools import product

import httpx2
import pytest
from mcp import MCPError, types

from effectgate.config.source.lock_file import PinnedServer, lock_path, lock_text
from tests.acceptance.mcp import talking_server
from tests.acceptance.mcp.clients import (
    ACCEPT,
    NEW,
    OLD,
    code,
    is_owed,
    listed,
    operation,
    over_http,
    post,
    text,
    wire,
)
from tests.support.configs import base_config, grant, token_of
from tests.support.gateway import Gateways
from tests.support.waiting import PATIENCE_S, eventually

pytestmark = pytest.mark.anyio

CALLERS = ("agent", "agent-2")
SERVERS = ("old", "new")
PAIRS = list(product((OLD, NEW), SERVERS))
ASKABLE = {"elicitation": {"form": {}}}


def config(**keys):
    defaults = {"validation": "none", "on_error": "close", "timeout": "2m"}
    reads = [f"{server}_{tool}" for server in SERVERS for tool in ("slow", "raw")]
    made = base_config(
        targets=None,
        tools={"refund": None, **{each: {"kind": "hinted_read"} for each in reads}},
        tools_from=[
            {"target": each, "prefix": f"{each}_", "defaults": defaults} for each in SERVERS
        ],
        grants=[grant("*"), grant("*", subjects=["globex-agent"], tenant="globex", approvals=1)],
        **keys,
    )
    command = [sys.executable, "-S", talking_server.__file__]
    made["targets"] = {
        each: {"mcp": {"command": [*command, each], "sessions": "per_caller"}} for each in SERVERS
    }
    return made


def started(gateways, settings):
    made = gateways(settings, start=False)
    needs = {"raw": frozenset({"elicitation"})}
    pins = dict.fromkeys(SERVERS, PinnedServer(None, frozenset({"logging"}), needs))
    tools = {each["name"]: each for each in talking_server.TOOLS}
    lock = lock_text(dict.fromkeys(SERVERS, tools), servers=pins)
    lock_path(made.config_file).write_text(lock)
    return made.start()


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    with closing(Gateways(tmp_path_factory.mktemp("talking"), {})) as gateways:
        yield started(gateways, config())


@contextmanager
def gate():
    """A port that holds each call of `slow` until the test closes the connection it accepts."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(PATIENCE_S)

        async def arrival():
            return (await asyncio.to_thread(listener.accept))[0]

        yield listener.getsockname()[1], arrival


def accepted(word):
    return {"action": "accept", "content": {"word": word}}


def effects(ledger):
    return ledger.read_text().splitlines() if ledger.exists() else []


class Agent:
    """An official client's callbacks, which keep what they are told."""

    def __init__(self):
        self.progress, self.logs, self.asked = [], asyncio.Queue(), []
        self.has_progress = asyncio.Event()

    async def on_progress(self, progress, total, message):
        self.progress.append((progress, total, message))
        self.has_progress.set()

    async def on_log(self, params):
        self.logs.put_nowait(params.data)

    async def on_question(self, _, params):
        self.asked.append(params.message)
        return types.ElicitResult(**accepted(params.message.split()[0]))

    def connected(self, gateway, subject, version, **options):
        callbacks = {"logging_callback": self.on_log, "elicitation_callback": self.on_question}
        return over_http(gateway, subject, version, **callbacks, **options)


async def soon(awaitable):
    return await asyncio.wait_for(awaitable, PATIENCE_S)


def new_call(caller, tool, arguments, **params):
    meta = {types.PROTOCOL_VERSION_META_KEY: NEW, types.CLIENT_CAPABILITIES_META_KEY: ASKABLE}
    params = {"name": tool, "arguments": arguments, "_meta": meta, **params}
    message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    headers = {"Mcp-Protocol-Version": NEW, "Mcp-Method": "tools/call", "Mcp-Name": tool}
    return post(caller, json.dumps(message), headers).json()


def old_session(caller):
    about = {"name": "test", "version": "1"}
    params = {"protocolVersion": OLD, "capabilities": ASKABLE, "clientInfo": about}
    reply = tell(caller, {}, id=0, method="initialize", params=params)
    return {"Mcp-Protocol-Version": OLD, "Mcp-Session-Id": reply.headers["mcp-session-id"]}


def tell(caller, session, **message):
    return post(caller, json.dumps({"jsonrpc": "2.0", **message}), session)


@asynccontextmanager
async def events(gateway, session, subject="agent", **message):
    """The messages of an event stream: that of a request, or with none, the session's own."""
    headers = {**ACCEPT, "Authorization": f"Bearer {token_of(subject)}", **session}
    body = {"json": {"jsonrpc": "2.0", "id": 1, **message}} if message else {}
    async with (
        httpx2.AsyncClient(headers=headers, trust_env=False, timeout=PATIENCE_S) as http,
        http.stream("POST" if message else "GET", f"{gateway.url}/mcp", **body) as reply,
    ):
        assert reply.headers["content-type"] == "text/event-stream"
        lines = reply.aiter_lines()
        yield (json.loads(line[5:]) async for line in lines if line.startswith("data:"))


def old_call(gateway, session, tool, arguments, subject="agent", **params):
    params = {"name": tool, "arguments": arguments, **params}
    return events(gateway, session, subject, method="tools/call", params=params)


async def test_each_of_two_callers_gets_only_its_own_progress_logs_and_questions(gateway, tmp_path):
    async def work(subject, version, server, port):
        agent, who, ledger = Agent(), f"{subject}-{version}", tmp_path / subject / server / version
        ledger.parent.mkdir(parents=True, exist_ok=True)
        async with agent.connected(gateway, subject, version, log_level="error") as client:
            if version == OLD:
                await client.session.send_request(
                    types.SetLevelRequest(params=types.SetLevelRequestParams(level="error")),
                    types.EmptyResult,
                )
            read = await client.call_tool(
                f"{server}_slow", {"who": who, "port": port}, progress_callback=agent.on_progress
            )
            paid = await client.call_tool(f"{server}_pay", {"who": who, "ledger": str(ledger)})
            assert await soon(agent.logs.get()) == f"error of {who}"
        assert (text(read), text(paid), paid.is_error) == (who, "paid amount payee", False)
        servers_own = [each for each in agent.progress if each[0] in (0, 1)]
        assert servers_own[-1] == (1, 2, who)
        assert {each[2] for each in agent.progress} <= {who, "The call is still running."}
        assert agent.logs.empty()
        assert sorted(agent.asked) == [f"amount of {who}?", f"payee of {who}?"]
        assert effects(ledger) == ["amount payee"]

    for version, server in PAIRS:
        with gate() as (port, arrival):
            both = asyncio.gather(*(work(each, version, server, port) for each in CALLERS))
            for held in [await arrival() for _ in CALLERS]:
                held.close()
            await both


async def test_a_call_that_asks_for_progress_outlasts_the_wait_and_others_pick_it_up(gateway):
    assert gateway.reload(config(mcp={"wait": "200ms"}))

    async def patient(version):
        agent = Agent()
        with gate() as (port, arrival):
            async with agent.connected(gateway, "agent-2", version) as client:
                call = client.call_tool(
                    "old_slow", {"who": version, "port": port}, progress_callback=agent.on_progress
                )
                call = asyncio.create_task(call)
                with await arrival():
                    while sum(each[2] == version for each in agent.progress) < 2:  # a heartbeat
                        await soon(agent.has_progress.wait())
                        agent.has_progress.clear()
                assert text(await call) == version
        numbers = [each[0] for each in agent.progress]
        assert numbers == sorted(set(numbers))
        assert (numbers[0], numbers[-2] < 0.001, numbers[-1]) == (0, True, 1)

    async def hasty(version):
        with gate() as (port, arrival):
            async with over_http(gateway, version=version) as client:
                told = await client.call_tool("new_slow", {"who": version, "port": port})
                assert (told.is_error, "effectgate_status" in text(told)) == (True, True)
                (await arrival()).close()
                status = {"operation_id": operation(told)["id"], "wait_seconds": 25}
                result = await client.call_tool("effectgate_status", status)
                assert result.content[1].text == version

    try:
        await asyncio.gather(*(call(each) for call in (patient, hasty) for each in (OLD, NEW)))
    finally:
        assert gateway.reload(config())


async def test_a_client_that_gives_up_on_a_read_finds_it_and_picks_it_up(gateway):
    for version, server in PAIRS:
        with gate() as (port, arrival):
            call = f"{server}_slow", {"who": "hasty", "port": port}
            async with over_http(gateway, version=version) as client:
                first = asyncio.create_task(client.call_tool(*call))
                with await arrival():
                    first.cancel()
                    await asyncio.wait([first])
                    (running,) = gateway.agent.operations(state="in_flight")
                    await asyncio.to_thread(eventually, lambda op=running: is_owed(gateway, op))
                await asyncio.to_thread(
                    eventually, lambda op=running: gateway.operator.get(op)["result"]
                )
                unheard = await client.call_tool("effectgate_status")
                again = await client.call_tool(*call)  # a second request would hang at the gate
                heard = await client.call_tool("effectgate_status")
        async with over_http(gateway, "agent-2", version) as other:
            assert running["id"] not in text(await other.call_tool("effectgate_status"))
        assert running["id"] in text(unheard) and running["id"] not in text(heard)
        assert (operation(again)["id"], again.content[0].text) == (running["id"], "hasty")


async def test_a_read_that_ends_before_its_question_is_answered_is_no_replay(gateway):
    with gate() as (port, arrival):
        call = "old_slow", {"who": "hasty", "port": port, "asks": True}
        state = new_call(gateway.agent, *call)["result"]["requestState"]
        (await arrival()).close()
    path = f"/v1/operations/{state.partition('.')[0]}"
    eventually(lambda: gateway.operator.request("GET", path).json()["terminal"])
    answers = {"amount": accepted("1")}
    late = new_call(gateway.agent, *call, requestState=state, inputResponses=answers)["result"]
    assert late["content"] == [{"type": "text", "text": "hasty"}]


def test_a_request_state_works_once_for_its_own_caller_and_request(gateway, tmp_path):
    ledger = tmp_path / "ledger"
    call = "new_pay", {"who": "state", "ledger": str(ledger)}
    state = new_call(gateway.agent, *call)["result"]["requestState"]
    before = gateway.operator.operations(tool="new_pay")
    answers = {"amount": accepted("1"), "payee": accepted("mine")}
    others = {"amount": accepted("2"), "payee": accepted("theirs")}
    operation_id, number, signature = state.split(".")
    for caller, request, offered in [
        (gateway.caller("agent-2"), call, state),
        (gateway.agent, ("new_pay", {**call[1], "who": "another"}), state),
        (gateway.agent, ("old_pay", call[1]), state),
        (gateway.agent, call, f"{operation_id}.{int(number) + 1}.{signature}"),
        (gateway.agent, call, f"{state}.amount"),
        (gateway.agent, call, "é"),
        (gateway.agent, call, ""),
    ]:
        reply = new_call(caller, *request, requestState=offered, inputResponses=others)
        assert reply["error"]["code"] == types.INVALID_PARAMS
    for params in ({}, {"requestState": state, "inputResponses": {"amount": accepted("3")}}):
        assert new_call(gateway.agent, *call, **params)["result"]["requestState"] == state
    assert effects(ledger) == []

    paid, replay = (
        new_call(gateway.agent, *call, requestState=state, inputResponses=each)["result"]
        for each in (answers, others)
    )
    assert paid["content"] == [{"type": "text", "text": "paid 1 mine"}]
    assert replay["content"][0] == paid["content"][0]
    assert replay["_meta"]["dev.effectgate/operation"]["replayed"]
    stateless = new_call(gateway.agent, *call, inputResponses=others)["result"]
    assert stateless["_meta"]["dev.effectgate/problem"]["code"] == "possible_duplicate"
    assert effects(ledger) == ["1 mine"]
    assert len(gateway.operator.operations(tool="new_pay")) == len(before)


def test_answers_with_no_state_are_not_taken_for_a_later_question(gateway, tmp_path):
    ledger = tmp_path / "ledger"
    call = "old_pay", {"who": "bare", "ledger": str(ledger)}
    for _ in range(2):
        result = new_call(gateway.agent, *call, inputResponses={"input": accepted("1")})["result"]
        assert result["inputRequests"]["input"]["params"]["message"] == "payee of bare?"
    retry = {"requestState": result["requestState"], "inputResponses": {"input": accepted("mine")}}
    new_call(gateway.agent, *call, **retry)
    assert effects(ledger) == ["1 mine"]


async def test_an_answer_counts_once_and_only_from_the_session_that_was_asked(gateway, tmp_path):
    ledger, other = tmp_path / "ledger", gateway.caller("agent-2")
    session = old_session(gateway.agent)
    async with old_call(
        gateway, session, "old_pay", {"who": "id", "ledger": str(ledger)}
    ) as stream:
        first = (await anext(stream))["id"]
        operation_id, number, rest = first.split(".", 2)
        for caller, headers, offered in [
            (other, session, first),
            (other, old_session(other), first),
            (gateway.agent, old_session(gateway.agent), first),
            (gateway.agent, session, f"{operation_id}.{int(number) + 1}.{rest}"),
            (gateway.agent, session, 1),
        ]:
            assert tell(caller, headers, id=offered, result=accepted("forged")).status_code == 400
        assert tell(gateway.agent, session, id=first, result=accepted("1")).status_code == 202
        second = (await anext(stream))["id"]
        assert tell(gateway.agent, session, id=first, result=accepted("again")).status_code == 202
        assert tell(gateway.agent, session, id=second, result=accepted("mine")).status_code == 202
        (last,) = [each async for each in stream]
    assert (last["result"]["content"][0]["text"], effects(ledger)) == ("paid 1 mine", ["1 mine"])


async def test_a_client_that_will_not_answer_does_not_leave_the_server_waiting(gateway, tmp_path):
    ledger, session = tmp_path / "ledger", old_session(gateway.agent)
    refusal = {"error": {"code": -1, "message": "The user refused."}}
    for who, answer in enumerate([refusal, {"error": {"code": "x"}}, {"result": {}}]):
        arguments = {"who": str(who), "ledger": str(ledger)}
        async with old_call(gateway, session, "old_pay", arguments) as stream:
            async for message in stream:
                if message.get("method") == "elicitation/create":
                    tell(gateway.agent, session, id=message["id"], **answer)
        heard = json.loads(message["result"]["content"][0]["text"].removeprefix("not paid: "))
        assert heard == refusal if answer is refusal else heard["error"]["code"] == -32603
    for version in (OLD, NEW):
        async with over_http(gateway, version=version) as unable:
            result = await unable.call_tool("old_pay", {"who": version, "ledger": str(ledger)})
        assert text(result).startswith("not paid")
    assert effects(ledger) == []


async def test_cancelling_a_call_withdraws_its_question(gateway, tmp_path):
    ledger, session = tmp_path / "ledger", old_session(gateway.agent)
    async with old_call(gateway, session, "old_pay", {"who": "c", "ledger": str(ledger)}) as stream:
        question = (await anext(stream))["id"]
        tell(gateway.agent, session, method="notifications/cancelled", params={"requestId": 1})
        assert (await anext(stream))["params"]["requestId"] == question
    gateway.operator.wait_until({"id": question.partition(".")[0]}, lambda op: op["terminal"])
    assert effects(ledger) == []


async def test_a_call_that_was_approved_asks_the_client_that_comes_back(gateway, tmp_path):
    ledger = tmp_path / "ledger"
    for version, server in PAIRS:
        call = f"{server}_pay", {"who": version, "ledger": str(ledger)}
        async with Agent().connected(gateway, "globex-agent", version) as client:
            waiting = operation(await client.call_tool(*call))
            gateway.caller("globex-approver").approve(waiting)
            if server == "new":
                call = "effectgate_status", {"operation_id": waiting["id"], "wait_seconds": 25}
            assert "paid amount payee" in text(await client.call_tool(*call))
    assert effects(ledger) == ["amount payee"] * len(PAIRS)


async def test_a_tool_for_abler_clients_is_neither_listed_nor_sent_for_others(gateway):
    before = gateway.operator.operations(tool="new_raw")
    for version in (OLD, NEW):
        async with Agent().connected(gateway, "agent", version) as able:
            assert "new_raw" in await listed(able)
        async with over_http(gateway, version=version) as client:
            assert "new_raw" not in await listed(client)
            if version == OLD:
                assert code(await client.call_tool("new_raw")) == "unknown_tool"
                continue
            with pytest.raises(MCPError) as raised:
                await client.call_tool("new_raw")
    assert raised.value.error.data == {"requiredCapabilities": {"elicitation": {}}}
    assert gateway.operator.operations(tool="new_raw") == before


async def test_an_answer_that_reaches_another_replica_is_taken(gateways, postgres_url, tmp_path):
    asker, other = (started(gateways, config(journal={"url": postgres_url})) for _ in "12")
    ledger, session = tmp_path / "ledger", old_session(other.agent)
    replicas = iter([other, asker])
    async with old_call(asker, session, "new_pay", {"who": "a", "ledger": str(ledger)}) as stream:
        async for message in stream:
            if message.get("method") == "elicitation/create":
                answer = accepted(message["params"]["message"].split()[0])
                reply = tell(next(replicas).agent, session, id=message["id"], result=answer)
                assert reply.status_code == 202
    assert message["result"]["content"][0]["text"] == "paid amount payee"

    call = "old_pay", {"who": "b", "ledger": str(ledger)}
    result = new_call(asker.agent, *call)["result"]
    for word in ("2", "mine"):
        answers = dict.fromkeys(result["inputRequests"], accepted(word))
        retry = {"requestState": result["requestState"], "inputResponses": answers}
        result = new_call(other.agent, *call, **retry)["result"]
    assert result["content"][0]["text"] == "paid 2 mine"
    assert effects(ledger) == ["amount payee", "2 mine"]
    assert len(asker.operator.operations()) == 2


async def test_a_result_is_the_servers_own_apart_from_the_gateways_meta(gateway):
    failed = {"content": [{"type": "text", "text": "no"}], "isError": True}
    meta = {"example.com/trace": 7, "dev.effectgate/problem": {"code": "forged"}}
    error = {"code": -32021, "message": "m", "data": {"requiredCapabilities": {"sampling": {}}}}
    for version in (OLD, NEW):
        async with Agent().connected(gateway, "agent", version) as client:
            result = await client.call_tool(
                "old_raw", {"reply": {"result": {**failed, "_meta": meta}}}
            )
            with pytest.raises(MCPError) as raised:
                await client.call_tool("old_raw", {"reply": {"error": error}})
            # The server logs, and this client cannot take so large a result on an event stream.
            large = await client.call_tool("old_slow", {"who": version, "size": 2**20})
        assert {key: wire(result)[key] for key in failed} == failed
        assert (result.meta["example.com/trace"], "dev.effectgate/problem" in result.meta) == (7, 0)
        assert wire(raised.value.error) == error
        assert len(text(large)) == len(version) + 2**20


async def test_a_mutation_that_outlasts_its_credential_is_still_answered(gateways):
    settings = config()
    settings["tools"]["old_slow"] = {"kind": "mutation"}
    gateway = started(gateways, settings)
    with gate() as (port, arrival):
        call = gateway.caller("agent-2"), "old_slow", {"who": "done", "port": port}
        answer = asyncio.create_task(asyncio.to_thread(new_call, *call))
        with await arrival():
            others = [each for each in settings["principals"] if each["subject"] != "agent-2"]
            assert await asyncio.to_thread(gateway.reload, {**settings, "principals": others})
        assert (await answer)["result"]["content"] == [{"type": "text", "text": "done"}]


async def test_streams_follow_reloads_and_end_with_their_credential_session_or_gateway(gateways):
    gateway = started(gateways, config())
    mine, ended, theirs = (old_session(gateway.caller(each)) for each in ("agent", *CALLERS))
    async with events(gateway, ended) as replaced, events(gateway, ended) as stream:
        assert [each async for each in replaced] == []
        assert gateway.agent.request("DELETE", "/mcp", headers=ended).status_code == 204
        assert [each async for each in stream] == []
    assert [
        tell(gateway.agent, each, id=1, method="ping").status_code for each in (ended, mine)
    ] == [404, 200]

    with gate() as (port, arrival):
        revoked_call = old_call(
            *(gateway, theirs, "old_slow", {"who": "revoked", "port": port}, "agent-2"),
            _meta={"progressToken": 1},
        )
        async with (
            events(gateway, mine) as stream,
            events(gateway, theirs, "agent-2") as revoked,
            revoked_call as call,
            over_http(gateway) as client,
            client.listen(tools_list_changed=True) as subscription,
        ):
            with await arrival():
                while (await anext(call))["params"]["message"] != "revoked":
                    pass
                fewer = {**gateway.config, "grants": [grant("old_*")]}
                fewer["principals"] = [e for e in fewer["principals"] if e["subject"] != "agent-2"]
                assert await asyncio.to_thread(gateway.reload, fewer)
            *before, last = [each async for each in call]
            assert all(each["params"]["progress"] < 1 for each in before)
            assert last["result"]["content"][0]["text"].startswith("unauthenticated")
            assert [each async for each in revoked] == []
            assert (await anext(stream))["method"] == "notifications/tools/list_changed"
            assert type(await soon(anext(subscription))).__name__ == "ToolsListChanged"

            assert await asyncio.to_thread(gateway.stop) == 0
            assert [each async for each in stream] == []
            assert [each async for each in subscription] == []
    assert "Traceback" not in gateway.log
