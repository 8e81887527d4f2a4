"""What an agent gets from `/mcp`, in front of an HTTP service and commands."""

import asyncio
import json
from urllib.parse import unquote

import pytest

from tests.acceptance.mcp.clients import (
    KEY,
    NEW,
    OLD,
    call_or_repeat,
    code,
    is_owed,
    listed,
    operation,
    over_http,
    text,
)
from tests.support.configs import APPROVED_LIMIT, refund
from tests.support.waiting import eventually

pytestmark = pytest.mark.anyio
both = pytest.mark.parametrize("version", [NEW, OLD])


def about(result):
    return {"operation_id": operation(result)["id"]}


@both
async def test_a_caller_is_listed_its_own_tools_with_their_schemas(shared, version):
    async with over_http(shared, version=version) as client:
        tools = await listed(client)
    assert tools.keys() == shared.config["tools"].keys() - {"forbidden"} | {
        "effectgate_status",
        "effectgate_repeat",
    }
    assert tools["refund"]["inputSchema"] == shared.config["tools"]["refund"]["input_schema"]
    assert tools["refund"]["description"] == shared.config["tools"]["refund"]["description"]
    assert tools["anything"]["inputSchema"] == {"type": "object"}
    assert [tools[each]["annotations"]["readOnlyHint"] for each in ("look", "change")] == [1, 0]
    async with over_http(shared, "auditor", version) as client:
        assert list(await listed(client)) == ["effectgate_status", "effectgate_repeat"]


@both
async def test_a_verified_call_gives_the_result_and_the_operation(shared, effects, number, version):
    async with over_http(shared, version=version) as client:
        result = await client.call_tool("refund", refund(number))
    assert not result.is_error
    assert operation(result) == shared.agent.get(operation(result))
    assert json.loads(result.content[0].text) == operation(result)["result"]
    assert "verified by probe refund_settled" in result.content[1].text
    assert len(effects()) == 1


async def test_three_keyless_calls_have_one_effect_and_a_repeat_has_another(
    shared, effects, number
):
    async with over_http(shared) as client:
        first, *refused = [await client.call_tool("plain_refund", refund(number)) for _ in "123"]
        for each in refused:
            assert code(each) == "possible_duplicate"
            assert operation(first)["summary"] in each.content[0].text
            assert each.content[1] == first.content[0]
            assert f"effectgate_repeat with operation_id {operation(first)['id']}" in text(each)
        assert len(effects()) == 1
        second, again = [await client.call_tool("effectgate_repeat", about(first)) for _ in "12"]
    assert operation(second)["repeat_of"] == operation(first)["id"]
    assert code(again) == "possible_duplicate"
    assert f"effectgate_repeat with operation_id {operation(second)['id']}" in text(again)
    assert len(effects()) == 2


async def test_a_repeat_with_a_key_is_replayed_only_under_that_key(shared, effects, number):
    async with over_http(shared) as client:
        first = about(await client.call_tool("plain_refund", refund(number)))
        made, replay, other = [
            await client.call_tool("effectgate_repeat", first, meta={KEY: f"{key}{number}"})
            for key in "aab"
        ]
    assert (replay.is_error, about(replay)) == (False, about(made))
    assert (code(other), len(effects())) == ("possible_duplicate", 2)


@both
async def test_a_model_that_follows_the_advice_has_every_effect(shared, effects, number, version):
    amounts = [1, 2, 1, 2, 1, 1]
    async with over_http(shared, version=version) as client:
        for amount in amounts:
            assert not (
                await call_or_repeat(client, "plain_refund", refund(number, amount))
            ).is_error
    assert [each.data["amount"] for each in effects()] == amounts


async def test_a_key_is_the_same_key_as_over_rest(shared, effects, number):
    key, call = f"k{number}", refund(number)
    first = shared.agent.propose("plain_refund", call, key=key).json()
    async with over_http(shared) as client:
        replay = await client.call_tool("plain_refund", call, meta={KEY: key})
        reworded = await client.call_tool("plain_refund", refund(number, 7), meta={KEY: key})
        rekeyed = await client.call_tool("plain_refund", call, meta={KEY: f"new-{key}"})
    assert operation(replay)["id"] == first["id"]
    assert (code(reworded), code(rekeyed)) == ("idempotency_key_reused", "possible_duplicate")
    assert first["id"] in text(reworded)
    assert "effectgate_repeat" in text(rekeyed)
    assert len(effects()) == 1


@both
async def test_what_rest_refuses_is_an_error_result_that_says_why(shared, effects, number, version):
    call = refund(number)
    async with over_http(shared, version=version) as client:
        for tool, arguments, meta, expected, words in [
            ("absent", {}, None, "unknown_tool", "absent"),
            ("refund", {**call, "amount": "5"}, None, "invalid_arguments", "arguments.amount"),
            ("refund", call, {KEY: 7}, "malformed_request", "must be a string"),
            ("refund", call, {KEY: "k" * 256}, "malformed_request", "255"),
            ("refund", call, {f"{KEY}s": "k"}, "malformed_request", "unknown name"),
            ("refund", call, {"dev.effectgate/task-id": "task_none"}, "not_found", "task"),
            ("effectgate_status", {"id": "x"}, None, "invalid_arguments", "operation_id"),
            ("effectgate_repeat", {"operation_id": "op_x"}, None, "not_found", "op_x"),
        ]:
            result = await client.call_tool(tool, arguments, meta=meta)
            assert code(result) == expected
            assert words in text(result)
        denied = await client.call_tool("refund", refund(number, APPROVED_LIMIT + 1))
        halt = shared.operator.halt(tool="refund")
        halted = await client.call_tool("refund", call)
        shared.operator.unhalt(halt)
    assert denied.is_error
    assert text(denied).startswith(operation(denied)["summary"])
    assert (operation(denied)["state"], code(halted)) == ("denied", "halted")
    assert effects() == []


async def test_a_failure_gives_the_summary_and_then_what_the_target_said(shared, service, number):
    service.answer(402, {"error": "card_declined"})
    async with over_http(shared) as client:
        result = await client.call_tool("refund", refund(number))
        complaint = await client.call_tool("complain", {"text": f"disk {number} is full"})
        silent = await client.call_tool("anything")
    assert result.is_error
    assert result.content[0].text.startswith("The call to refund failed")
    assert result.content[1].text == 'HTTP 402: {"error": "card_declined"}'
    assert complaint.is_error
    assert complaint.content[0].text.startswith("The call to complain may or may not have taken")
    assert complaint.content[1].text == f"stderr: disk {number} is full"
    assert not silent.is_error
    assert text(silent).startswith("The call to anything was answered")


async def test_a_result_found_by_lookup_replaces_the_failed_reply(shared, service, effects, number):
    service.answer(502, {"error": "bad_gateway"}, commit=True)
    async with over_http(shared) as client:
        result = await client.call_tool("refund", refund(number))
    assert not result.is_error
    assert json.loads(result.content[0].text)["charge"] == f"ch_{number}"
    assert len(effects()) == 1


@both
async def test_a_call_that_needs_approval_returns_and_is_picked_up(
    shared, effects, number, version
):
    call = {"name": f"r{number}", "value": "v"}
    async with over_http(shared, version=version) as client:
        first, second = [await client.call_tool("guarded_change", call) for _ in "12"]
        status = await client.call_tool("effectgate_status", about(first))
        assert first.is_error
        assert f"effectgate approve {operation(first)['id']}" in text(first)
        assert about(second) == about(status) == about(first)
        assert (status.is_error, text(status)) == (False, text(first))
        assert effects() == []

        assert "is not done" in text(status)

        shared.approver.approve(operation(first))
        shared.operator.wait_for_state(operation(first), "outcome_verified")
        third, fourth = [await client.call_tool("guarded_change", call) for _ in "34"]
        status = await client.call_tool("effectgate_status", {**about(first), "wait_seconds": 25})
    assert operation(status)["verified"]
    assert (third.is_error, code(fourth)) == (False, "possible_duplicate")
    assert about(third) == about(first)
    assert third.content[0] == status.content[1]
    assert len(effects()) == 1


@both
async def test_a_client_that_gives_up_on_a_sent_call_can_pick_it_up(
    shared, service, effects, number, version
):
    held = service.hold_request()
    async with over_http(shared, version=version) as client:
        call = asyncio.create_task(client.call_tool("plain_refund", refund(number)))
        await asyncio.to_thread(service.wait_for_fault, held)
        call.cancel()
        await asyncio.wait([call])
    running = shared.agent.operations(state="in_flight")[0]
    eventually(lambda: is_owed(shared, running), "the gateway to notice that the client has left")
    held.release()
    shared.operator.wait_for_state(running, "outcome_verified")
    async with over_http(shared, version=version) as client:
        result = await client.call_tool("plain_refund", refund(number))
    assert (operation(result)["id"], operation(result)["verified"]) == (running["id"], True)
    assert len(effects()) == 1


async def test_a_read_that_is_picked_up_says_how_to_read_afresh(shared, service, number):
    name = {"name": f"r{number}"}
    async with over_http(shared) as client:
        await client.call_tool("change", {**name, "value": "v"})
        held = service.hold_request(method="GET")
        call = asyncio.create_task(client.call_tool("look", name))
        await asyncio.to_thread(service.wait_for_fault, held)
        call.cancel()
        await asyncio.wait([call])
        running = shared.agent.operations(state="in_flight")[0]
        await asyncio.to_thread(eventually, lambda: is_owed(shared, running), "the hang-up")
        held.release()
        picked_up, afresh = [await client.call_tool("look", name) for _ in "12"]
    assert operation(picked_up)["id"] == running["id"] != operation(afresh)["id"]
    assert "make the same call again" in text(picked_up)
    assert "effectgate_repeat" not in text(picked_up)


async def test_others_can_neither_see_nor_repeat_an_operation(shared, effects, number):
    async with over_http(shared) as client:
        made = await client.call_tool("secret_change", {"name": f"r{number}", "value": "v"})
    async with over_http(shared, "globex-agent") as client:
        for tool in ("effectgate_status", "effectgate_repeat"):
            assert code(await client.call_tool(tool, about(made))) == "not_found"
    async with over_http(shared, "agent-2") as also_an_auditor:
        assert not (await also_an_auditor.call_tool("effectgate_status", about(made))).is_error
        assert (
            code(await also_an_auditor.call_tool("effectgate_repeat", about(made))) == "forbidden"
        )
    assert len(effects()) == 1


async def test_a_redacted_argument_reaches_the_target_and_no_result(shared, effects, number):
    call = {"name": f"r{number}", "value": "correct horse battery"}
    async with over_http(shared) as client:
        results = [await client.call_tool("secret_change", call) for _ in "12"]
        for tool in ("effectgate_status", "effectgate_repeat"):
            results.append(await client.call_tool(tool, about(results[0])))
    for result in results:
        assert "[redacted]" in text(result)
        assert text(result).count("Never write it back") == 1
        assert "horse" not in result.model_dump_json()
    assert "horse" not in shared.log
    assert [each.data["value"] for each in effects()] == [{"value": call["value"]}] * 2


async def test_awkward_arguments_stay_data(shared, service, effects):
    awkward = ["a/b?x=1", "--force", "$(id)", "one\r\ntwo", "${args.name}", "é😀\u2028", "%2e%2e"]
    async with over_http(shared) as client:
        for value in [*awkward, ".."]:
            assert text(await client.call_tool("say", {"text": value})) == value
        for value in awkward:
            assert not (await client.call_tool("change", {"name": value, "value": value})).is_error
            assert unquote(service.mutations[-1].path.split("/", 2)[2]) == value
        climbing = await client.call_tool("change", {"name": "..", "value": "v"})
    assert code(climbing) == "invalid_arguments"
    assert [each.data["name"] for each in effects()] == awkward


async def test_a_duplicate_says_when_its_resource_has_been_changed_since(shared, number):
    first, second = ({"name": f"light{number}", "value": value} for value in ("on", "off"))
    async with over_http(shared) as client:
        calls = (first, first, second, first)
        done, unchanged, _, changed = [await client.call_tool("change", each) for each in calls]
    assert code(unchanged) == code(changed) == "possible_duplicate"
    assert "later call" not in text(unchanged) and done.content[0] in unchanged.content
    assert "later call may have changed" in text(changed) and done.content[0] not in changed.content
    assert shared.agent.propose("change", first).json()["resource_changed"]
