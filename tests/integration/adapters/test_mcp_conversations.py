"""What an MCP server says apart from a tool's result reaches its owner, and nobody else."""

import asyncio
import json
from pathlib import Path

import pytest
from pydantic import ValidationError

from effectgate_adapters import InvalidCall, Outcome, ToolsUnavailable, adapter_kind
from effectgate_adapters.conversation import NoInput
from effectgate_adapters.kinds.mcp import links, questions
from effectgate_adapters.mcp_server import McpServer, ServerRefused
from tests.integration.adapters.mcp_callers import Caller, Heard, serving
from tests.integration.adapters.targets import PATIENT_S, PYTHON, supplied

pytestmark = pytest.mark.anyio

SERVER = str(Path(__file__).with_name("talking_mcp_server.py"))
PROGRESS, LOG = "notifications/progress", "notifications/message"
UPDATED = "notifications/resources/updated"
ELICIT = "elicitation/create"
FORM = {"message": "Who?", "requestedSchema": {"type": "object", "properties": {}}}
ASK = ["ask", ELICIT, FORM]
STARTED = ["say", PROGRESS, {"progress": 0}]

both = pytest.mark.parametrize("generation", ["old", "new"])


@pytest.fixture
def talking(target):
    return lambda generation="old", **keys: target(
        "mcp", command=[*PYTHON, SERVER, generation], **keys
    )


@pytest.fixture
def requests(tmp_path):
    """Gives the params of each tool call that a server has had."""
    return lambda: [json.loads(line) for line in (tmp_path / "ledger").read_text().splitlines()]


def steps(*each, tool="run"):
    return {"tool": tool, "arguments": {"steps": list(each)}}


async def run(caller, server, *each):
    return (await caller.send(server, **steps(*each))).response["body"]


async def start(caller, server, *each, timeout_s=PATIENT_S):
    """Returns the call's task once the server is working on it."""
    caller.was_told.clear()
    call = asyncio.create_task(caller.send(server, timeout_s, **steps(STARTED, *each)))
    await caller.was_told.wait()
    return call


async def heard_by(call):
    return (await call).response["body"]["heard"]


def log(text):
    return ["say", LOG, {"level": "info", "data": text}]


def logs(caller):
    return [params["data"] for method, params in caller.told if method == LOG]


def needs_input(state=None, **asked):
    result = {"resultType": "input_required", **({"requestState": state} if state else {})}
    asked = {key: {"method": method, "params": FORM} for key, method in asked.items()}
    return {"result": {**result, **({"inputRequests": asked} if asked else {})}}


def test_keys_that_do_not_go_together_are_refused():
    kind = adapter_kind("mcp")
    for fields, key in [
        ({"tool": "t", "resource": "a:b"}, "resource"),
        ({"resource": "a:b", "arguments": {}}, "arguments"),
        ({"tool": "t", "complete": {"argument": {}}}, "complete"),
        ({"prompt": "p", "complete": {"context": {}}}, "complete"),
        ({"resource": supplied(None)}, "resource"),
    ]:
        with pytest.raises(InvalidCall) as refused:
            kind.prepare(fields)
        assert refused.value.field == (key,)
    with pytest.raises(ValidationError, match="sessions: per_caller"):
        kind.settings(command=["server"], roots=True)


@both
async def test_lists_reads_and_errors_keep_their_wire_form(talking, generation):
    server = talking(generation)
    adapter = server.adapter
    assert isinstance(adapter, McpServer)
    about = await adapter.describe(PATIENT_S)
    assert about["instructions"] == "Be brief."
    assert about["capabilities"]["resources"] == {"subscribe": True}

    listed = await adapter.list_all("resources/list", PATIENT_S)
    assert [each["uri"] for each in listed] == ["note:0", "note:1", "note:2"]
    assert await adapter.list_all("resources/templates/list", PATIENT_S) == []
    with pytest.raises(ToolsUnavailable, match="the list is over 1000 bytes"):
        small = talking(generation, max_reply_bytes=1000).adapter
        await small.list_all("prompts/list", PATIENT_S)

    read = await server.send(resource=supplied("note:1"))
    assert read.record["result"]["contents"] == [{"uri": "note:1", "text": '{"n": 1}'}]
    assert (read.outcome, read.response["body"]) == (Outcome.APPLIED, {"n": 1})
    absent = await server.send(resource="other:1")
    error = {"code": -32002, "message": "Not here", "data": "resources/read"}
    assert (absent.record, absent.response["is_error"]) == ({"error": error}, True)

    assert (await server.send(**steps())).record["meta"] == {"a/b": 1}
    assert (await server.send(**steps(["fail", error]))).record["error"] == error


@both
async def test_progress_goes_by_token_and_a_log_only_to_a_sessions_one_caller(talking, generation):
    server, alice, bob = talking(generation), Caller("alice"), Caller("bob")
    heard = Heard(server.adapter)
    said = [{"progress": 1, "total": 2.5, "message": "half"}, {"progress": 2}]
    junk = [{"progress": "1"}, {"progress": 3, "progressToken": ["other"]}]
    await run(alice, server, *(["say", PROGRESS, each] for each in said + junk), log("hers"))
    assert alice.told == [*((PROGRESS, each) for each in said), (LOG, log("hers")[2])]
    with serving("alice"):
        await server.send(**steps(log("a probe's")))

    waiting = await start(alice, server, ["wait", "bob"])
    await run(bob, server, log("either's"), ["say", PROGRESS, said[1]], ["release", "bob"])
    await waiting
    await run(bob, server, log("perhaps about her call"))
    assert (logs(alice), bob.told, heard.all) == (["hers"], [(PROGRESS, said[1])], [])


async def test_a_question_waits_until_only_one_callers_calls_remain(talking):
    server, alice, bob = talking(), Caller("alice"), Caller("bob")
    others = await start(bob, server, ["wait", "asked"])
    asking = await start(alice, server, ["ask later", ELICIT, FORM], STARTED, ["wait", "answered"])
    while len(alice.told) < 2:
        alice.was_told.clear()
        await alice.was_told.wait()
    assert alice.asked == bob.asked == []

    await server.send(**steps(["release", "asked"]))
    await others
    assert (await run(alice, server, ASK, ["release", "answered"]))["heard"] == [
        alice.answers[ELICIT]
    ]
    await asking
    assert (alice.asked, bob.asked) == ([{"method": ELICIT, "params": FORM}] * 2, [])


async def test_a_question_that_may_be_another_callers_is_refused(talking, monkeypatch):
    server, alice, bob = talking(), Caller("alice"), Caller("bob")

    def is_refused(heard):
        return "sessions: per_caller" in heard[0]["message"]

    # Both ask at once.
    first = await start(alice, server, ["wait", "both"], ASK)
    second = await start(bob, server, ["release", "both"], ASK)
    assert is_refused(await heard_by(first))
    assert is_refused(await heard_by(second))

    # A call fails, and leaves its question behind.
    bystander = await start(bob, server, ["wait", "over"])
    failure = ["fail", {"code": 1, "message": "gave up"}]
    await alice.send(server, **steps(["ask later", ELICIT, FORM], failure))

    # The other's call outlasts the hold.
    monkeypatch.setattr(questions, "_HOLD_S", 0.05)
    assert is_refused((await run(alice, server, ASK, ["release", "over"]))["heard"])
    await bystander

    # A call asks after the gateway has given up on it.
    abandoned = await start(alice, server, ["wait", "late"], ASK, ["release", "asked"])
    abandoned.cancel()
    await asyncio.wait([abandoned])
    await run(bob, server, ["release", "late"], ["wait", "asked"])
    assert alice.asked == bob.asked == []


async def test_one_callers_parallel_calls_each_get_an_answer(talking):
    server, first, second = talking(), Caller("alice", "one"), Caller("alice", "two")
    waiting = await start(first, server, ["wait", "both"], ASK)
    assert (await run(second, server, ["release", "both"], ASK))["heard"] == [first.answers[ELICIT]]
    assert await heard_by(waiting) == [first.answers[ELICIT]]


async def test_a_request_that_nobody_may_or_can_answer_gets_an_error(talking):
    server, alice = talking(), Caller("alice", capabilities={"elicitation": {}, "sampling": {}})
    in_browser = {"mode": "url", "message": "Pay", "url": "https://a.example", "elicitationId": "e"}
    asked = [("sampling/createMessage", {}), ("roots/list", {}), ("x", {}), (ELICIT, in_browser)]
    body = await run(alice, server, *(["ask", *each] for each in asked))
    assert [each["code"] for each in body["heard"]] == [-32601, -32601, -32601, -32602]
    assert (body["told"], body["level"]) == ({"elicitation": {"form": {}, "url": {}}}, "debug")
    assert (await server.send(**steps(ASK))).response["body"]["heard"][0]["code"] == -32601
    assert alice.asked == []

    alice.answers[ELICIT] = NoInput("the call was halted")
    assert "halted" in (await run(alice, server, ASK))["heard"][0]["message"]
    refusal = {"code": -1, "message": "The user refused.", "data": {"why": "no"}}
    alice.answers[ELICIT] = NoInput("its client refused", refusal)
    assert (await run(alice, server, ASK))["heard"] == [refusal]


async def test_the_end_of_an_elicitation_is_told_to_the_caller_who_was_asked(talking):
    server, alice, bob = talking(), Caller("alice"), Caller("bob")
    heard, method = Heard(server.adapter), "notifications/elicitation/complete"
    error = {"code": -32042, "message": "Pay", "data": {"elicitations": [{"elicitationId": "a"}]}}
    await alice.send(server, **steps(["fail", error]))
    await run(bob, server, *(["say", method, {"elicitationId": each}] for each in "ab"))
    assert heard.all == [("alice", method, {"elicitationId": "a"})]


async def test_a_call_is_repeated_with_answers_only_if_that_cannot_act_twice(talking, requests):
    server, trusting = talking("new"), talking("new", asks_before_acting=True)
    alice, reader = Caller("alice"), Caller("alice", may_send_twice=True)
    stateless, put_off = needs_input(name=ELICIT), needs_input("s")
    cases = [
        (server, alice, [needs_input("s", name=ELICIT), put_off], 3),
        (server, reader, [stateless], 2),
        (server, reader, [put_off], 2),
        (trusting, alice, [stateless], 2),
        (server, alice, [stateless], 1),
        (server, alice, [put_off], 1),
    ]
    for number, (opened, caller, results, sent) in enumerate(cases):
        caller.asked.clear()
        reply = await caller.send(opened, **steps(["rounds", results], tool=str(number)))
        assert sum(each["name"] == str(number) for each in requests()) == sent
        if sent > 1:
            assert reply.outcome is Outcome.APPLIED
        else:
            assert (reply.outcome, reply.is_error, caller.asked) == (Outcome.UNKNOWN, True, [])
            assert "asks_before_acting" in reply.record["content"][0]["text"]

    first, second, *_ = requests()
    assert first["_meta"]["io.modelcontextprotocol/clientCapabilities"].keys() == {"elicitation"}
    assert second["requestState"] == "s"
    assert second["inputResponses"] == {"name": alice.answers[ELICIT]}


async def test_a_call_that_is_put_off_is_checked_before_each_repeat(talking, requests):
    server, alice = talking("new", asks_before_acting=True), Caller("alice")
    alice.objection = NoInput("the call was halted")
    reply = await alice.send(server, **steps(["rounds", [needs_input("s")]]))
    assert (reply.outcome, "halted" in reply.detail, len(requests())) == (Outcome.UNKNOWN, True, 1)


async def test_a_call_that_waited_for_anothers_roots_is_checked_again(talking, requests):
    server = talking(sessions="per_caller", roots=True)
    first, halted = Caller("alice"), Caller("alice")
    halted.objection = NoInput("the call was halted")
    replies = await asyncio.gather(*(each.send(server, **steps()) for each in (first, halted)))
    assert [each.outcome for each in replies] == [Outcome.APPLIED, Outcome.NOT_SENT]
    assert len(requests()) == 1


async def test_a_mutation_that_was_given_up_on_blocks_questions_until_it_ends(talking):
    server, alice = talking(), Caller("alice")
    abandoned = await start(alice, server, ["wait", "end"], ["fail", {"code": 0, "message": "No"}])
    abandoned.cancel()
    await asyncio.wait([abandoned])
    refused = await run(alice, server, ASK, ["release", "end"])
    assert ("stopped waiting" in refused["heard"][0]["message"], alice.asked) == (True, [])
    async with asyncio.timeout(PATIENT_S):
        while not alice.asked:
            await run(alice, server, ASK)


async def test_an_error_that_asks_is_a_rejection_only_on_the_owners_word(talking):
    server, trusting = talking(), talking(asks_before_acting=True)
    for opened, code, outcome in [
        (server, -32042, Outcome.UNKNOWN),
        (trusting, -32042, Outcome.REJECTED),
        (trusting, -32021, Outcome.REJECTED),
        (trusting, -32603, Outcome.UNKNOWN),
    ]:
        reply = await opened.send(**steps(["fail", {"code": code, "message": "First this"}]))
        assert (reply.outcome, reply.record["error"]["code"]) == (outcome, code)


async def test_a_call_that_has_asked_is_never_said_to_have_done_nothing(talking, requests):
    server, alice, silent = talking("new"), Caller("alice"), Caller("alice")
    silent.answers[ELICIT] = NoInput("the call was halted")
    asks = needs_input("s", name=ELICIT)
    turned_away = {"error": {"code": -32022, "message": "Unsupported protocol version"}}
    cases = [
        (silent, [asks], 1, "halted"),
        (Caller("alice", capabilities={}), [asks], 1, "does not support elicitation"),
        (alice, [asks] * 40, 33, "still asking"),
        (alice, [asks, turned_away], 2, "did not reach"),
    ]
    for number, (caller, results, sent, words) in enumerate(cases):
        reply = await caller.send(server, **steps(["rounds", results], tool=str(number)))
        assert (reply.outcome, reply.retryable, reply.response) == (Outcome.UNKNOWN, False, None)
        assert words in reply.detail
        assert sum(each["name"] == str(number) for each in requests()) == sent


async def test_each_caller_has_its_own_process_within_a_bound(talking, monkeypatch):
    monkeypatch.setattr(links, "_MOST_PROCESSES", 2)
    server = talking(sessions="per_caller")
    heard = Heard(server.adapter)
    alice, bob, carol = Caller("alice"), Caller("bob"), Caller("carol")
    own = (await server.send(**steps())).response["body"]["pid"]
    hers = (await run(alice, server, log("hers")))["pid"]
    changed = ["say", "notifications/prompts/list_changed", {}]
    his = (await run(bob, server, log("his"), changed))["pid"]
    assert own == hers != his
    assert (await server.send(**steps())).response["body"]["pid"] in (hers, his)
    assert (logs(alice), logs(bob), heard.all) == (["hers"], ["his"], [("bob", *changed[1:])])

    busy = [await start(each, server, ["wait", "end"]) for each in (alice, bob)]
    refused = await carol.send(server, **steps())
    assert (refused.outcome, "busy" in refused.detail) == (Outcome.NOT_SENT, True)

    await run(bob, server, ["release", "end"])
    await busy[1]
    version = server.adapter.tools_version
    assert (await run(carol, server))["pid"] not in (hers, his)
    assert server.adapter.tools_version != version
    assert (await run(alice, server, ["release", "end"]))["pid"] == hers
    assert (await busy[0]).outcome is Outcome.APPLIED


async def test_callers_that_only_list_do_not_cost_another_its_process(talking, monkeypatch):
    monkeypatch.setattr(links, "_MOST_PROCESSES", 2)
    server, alice = talking(sessions="per_caller"), Caller("alice")
    hers = (await run(alice, server))["pid"]
    for name in "bob", "carol":
        with serving(name):
            await server.adapter.list_tools(PATIENT_S)
    assert (await run(alice, server))["pid"] == hers


@both
async def test_subscriptions_are_counted_and_outlive_the_server(talking, generation):
    server, alice = talking(generation), Caller("alice")
    adapter, heard = server.adapter, Heard(server.adapter)
    await asyncio.gather(*(adapter.subscribe("note:1", PATIENT_S) for _ in range(2)))
    with pytest.raises(ServerRefused):
        await adapter.subscribe("other:1", PATIENT_S)
    await adapter.unsubscribe("note:1", PATIENT_S)
    before = await run(alice, server, ["say", UPDATED, {"uri": "note:1"}])
    assert (before["subscribed"], heard.all) == (["note:1"], [(None, UPDATED, {"uri": "note:1"})])

    heard.all.clear()
    await server.send(**steps(["exit"]))
    assert await heard.next(UPDATED) == (None, {"uri": "note:1"})  # It may have missed one.
    after = await run(alice, server)
    assert (after["subscribed"], after["pid"] != before["pid"]) == (["note:1"], True)

    await adapter.unsubscribe("note:1", PATIENT_S)
    async with asyncio.timeout(PATIENT_S):
        while (await run(alice, server))["subscribed"]:
            pass
