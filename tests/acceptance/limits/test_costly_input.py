"""Schemas and expressions spend only so much on any input, and less for a caller with no grant."""

import os
import signal
from pathlib import Path
from unittest.mock import MagicMock

import pytest

from effectgate.config.errors import ExpressionError, OverLimit
from effectgate.config.expressions.cel import ABSENT, compile_expression
from effectgate.mcp import results
from tests.acceptance.mcp.clients import call_message, post
from tests.acceptance.operations.test_reloading import with_opa
from tests.support.configs import base_config, grant, read_tool, resource_tool

TOO_COSTLY = "more time or memory than the gateway allows"
LOOKAROUND = {"pattern": r"(?=.*\d)(?=.*[A-Z])"}
BRANCH = {"type": "object", "properties": {"a": {"$ref": "#/properties/value"}}}
TREE = {"anyOf": [BRANCH | {"maxProperties": n} for n in (1, 2)]}


def schema_of(value):
    return {"type": "object", "properties": {"name": {"type": "string"}, "value": value}}


def taking(value, **overrides):
    tool = resource_tool(step={"reconcile": None}, validation="none", **overrides)
    return tool | {"input_schema": schema_of(value)}


def call(caller, tool, value):
    return caller.propose(tool, {"name": tool, "value": value})


def refused(reply):
    return reply.status_code, reply.json()["detail"]


def nested(depth, value):
    return {"a": nested(depth - 1, value)} if depth else value


def test_costly_arguments_are_refused_and_ordinary_ones_are_judged_as_ever(capped, target):
    tools = {
        "tree": taking(TREE),
        "list": taking({"items": {"type": "string"}}),
        "password": taking(LOOKAROUND),
        "inverse": taking({"not": {"pattern": r"^(?:(a|aa)+\1b|a+)$"}}),
    }
    kinds = {"default": {"input_schema": schema_of(TREE)}}
    agent = capped(base_config(tools=tools, task_kinds=kinds)).agent

    task = agent.request("POST", "/v1/tasks", json={"input": {"value": nested(40, 1)}})
    for reply, status, said in [
        (task, 422, "do not fit the schema"),
        (call(agent, "tree", nested(40, 1)), 422, "do not fit the schema"),
        (call(agent, "tree", nested(2, 1)), 422, "arguments.value: the value is not valid"),
        (call(agent, "list", [1] * 500_000), 413, "more than 100000 items"),
        (call(agent, "list", [1] * 90_000), 422, "arguments.value[0]: the value is not of type"),
        (call(agent, "password", "a" * 500_000), 422, TOO_COSTLY),
        (call(agent, "password", "a"), 422, "does not match"),
        # It matches, after more backtracking than the library would do before saying no.
        (call(agent, "inverse", "a" * 60), 422, TOO_COSTLY),
    ]:
        assert refused(reply)[0] == status and said in refused(reply)[1], reply.text
    over_mcp = post(agent, call_message("list", b'{"value": [%s1]}' % (b"[]," * 2_000_000)))
    assert (over_mcp.status_code, over_mcp.json()["id"]) == (413, 1)
    assert len(target.effects) == len(target.refunds)

    for tool, value in ("tree", nested(40, {})), ("password", "a1A"), ("list", ["a"] * 20_000):
        assert call(agent, tool, value).status_code == 200


def test_an_expression_past_its_limit_is_neither_true_nor_false(capped, target):
    endless = "response.body.text.replace('a', response.body.text) != ''"
    probed = resource_tool(validation={"attempts": 1})
    probed["validation"]["probes"][0]["expect"] = endless.replace("response.body", "args") + (
        " && response.status == 200"
    )
    probed["input_schema"] = {"type": "object"}
    unsure = resource_tool(step={"reconcile": None, "rejected_when": endless}, validation="none")
    gateway = capped(base_config(tools={"probed": probed, "unsure": unsure}))
    costly = {"text": "a" * 100_000}

    made = gateway.agent.propose("probed", {"name": "a", "value": "v", **costly})
    reason = gateway.agent.wait_for_handoff(made)["handoff"]
    assert "could not tell" in str(reason) and TOO_COSTLY in str(reason)

    target.answer(200, costly, commit=True)
    made = gateway.agent.propose("unsure", {"name": "b", "value": "v"})
    assert gateway.agent.wait_for_handoff(made)["state"] == "outcome_unknown"


def test_an_expression_over_much_data_gives_what_it_does_over_little():
    for count in 1, 500:
        args = {"items": [{"z": n, "a": "x\0y"} for n in range(count)], "text": "a" * 50_000}

        def value(source, args=args):
            return compile_expression(source).value_or_absent({"args": args})

        mapped = value("args.items.map(x, {'n': x.z + 0.5, 'all': x})")[-1]
        assert str(mapped) == str({"n": count - 0.5, "all": args["items"][-1]})
        assert value("args.items.filter(x, x.z < 0)[?0]") is ABSENT
    for source in "args.items.map(x, args.text)", "args.items.all(x, args.items.all(y, true))":
        with pytest.raises(OverLimit):
            value(source)


def over(body, source):
    return compile_expression(source.replace("BODY", "response.body")).value(
        {"response": {"body": body}}
    )


def test_lists_are_built_up_to_the_limit_on_turns():
    rows = [{"z": n, "a": [n, []]} for n in range(9_999)]
    assert over(rows, "BODY.map(x, x.a)") == [row["a"] for row in rows]
    assert str(over(rows, "BODY.filter(x, x.z != 1)")) == str(rows[:1] + rows[2:])
    assert over(rows, "BODY.map(x, x.z > 0, x.z * 1.5 + 2)")[-1] == 14_999
    assert over(rows[:4_999], "{'n': [BODY.filter(x, true).map(x, x.z)]}")["n"][0][-1] == 4_998
    with pytest.raises(OverLimit, match="10,000 items or more"):
        over([*rows, rows[0]], "BODY.map(x, x.z)")


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("BODY.l.map(x, BODY.l.filter(y, y > x))", [[2, 3], [3], []]),
        ("BODY.l.map(x, BODY.o.?b).map(x, x.orValue(0))", [1, 1, 1]),
        ("BODY.l.map(x, BODY.o.?c).map(x, x.orValue(null))", [None] * 3),
        ("BODY.l.exists_one(x, x > 2) && [].map(x, x) == []", True),
        ("BODY.l.map(x, " * 2 + "[1].map(y, " * 10 + "y" + ")[0]" * 12, 1),
        ("BODY.o.filter(k, k == 'b')", ["b"]),
        ("[size(BODY.o), BODY.l.size(), BODY.l[1], BODY.l[?3].orValue(0)]", [2, 3, 2, 0]),
        ("[BODY.l[0], BODY.o.b, BODY.l, [BODY.o]]", [1, 1, [1, 2, 3], [{"b": 1, "a": None}]]),
        ("has(BODY.o.a) ? BODY.?l.orValue([]) : []", [1, 2, 3]),
        ("[BODY.l, dyn(BODY.l == [1, 2, 3]), dyn(size([BODY.l][0]))]", [[1, 2, 3], True, 3]),
        ("{'z': BODY.o, 'a': BODY.?o.orValue({}) == {}}", {"z": {"b": 1, "a": None}, "a": False}),
    ],
)
def test_what_spares_memory_changes_no_result(source, expected):
    assert str(over({"l": [1, 2, 3], "o": {"b": 1, "a": None}}, source)) == str(expected)


@pytest.mark.parametrize("source", ["{'a': BODY[?0]}", "BODY.map(x, {'a': x.?b})", "[BODY[0].?a]"])
def test_an_optional_inside_a_result_is_an_error_and_no_crash(source):
    with pytest.raises(ExpressionError, match="holds an optional"):
        over([{"a": 1}], source)


def test_ordinary_expressions_work_on_the_largest_replies():
    rows = [{"ok": True, "id": n, "name": f"n{n}"} for n in range(450_000)]
    assert over(rows, "has(response.body) && size(BODY) == 450000 && BODY[20000].id == 20000")
    assert over(rows, "BODY.exists(x, x.id == 9000)")
    page = over({"rows": rows}, "{'rows': BODY.rows, 'count': size(BODY.rows)}")
    assert list(page.items()) == [("rows", rows), ("count", 450_000)]

    keys = [f"field_{99 - k}" for k in range(80)]
    wide = [{key: f"v {n}" if k % 2 else n for k, key in enumerate(keys)} for n in range(9_999)]
    page = over(wide, "{'rows': BODY.filter(x, x.field_99 > 0), 'more': false}")
    assert list(page.items()) == [("rows", wide[1:]), ("more", False)]
    assert list(page["rows"][0]) == list(wide[0])


def test_a_read_whose_own_expression_fails_does_not_blame_the_target(capped, target):
    tools = {"ids": read_tool(result="response.body.map(x, x.id)")}
    agent = capped(base_config(tools=tools)).agent
    for status, body, code, said in [
        (200, [{"id": 1}] * 10_000, "expression_failed", "10,000 items or more"),
        (200, [{}], "expression_failed", "`id` is missing"),
        (403, [], "rejected_by_target", "the target refused it"),
    ]:
        target.answer(status, body, method="GET")
        failed = agent.propose("ids", {"name": "a"}).json()
        assert (failed["state"], [each["code"] for each in failed["reasons"]]) == ("failed", [code])
        assert said in failed["summary"] and ("refused" in failed["summary"]) == (status == 403)


def test_checks_go_on_after_the_worker_is_killed(capped):
    gateway = capped(base_config(tools={"password": taking(LOOKAROUND)}))
    assert call(gateway.agent, "password", "a").status_code == 422
    lists = Path(f"/proc/{gateway.pid}/task").glob("*/children")
    [worker] = [int(pid) for each in lists for pid in each.read_text().split()]
    assert b"PAYMENTS_KEY" not in Path(f"/proc/{worker}/environ").read_bytes()
    os.killpg(worker, signal.SIGKILL)
    assert call(gateway.agent, "password", "a1A").status_code == 200


TIGHTER = 'package effectgate.custom\n\ndeny contains "no" if input.manifest.tool == "none"\n'
OWN = 'package effectgate\n\ndecision := {"allow": input.phase != "list"}\n'


@pytest.mark.parametrize("rego", [None, TIGHTER, OWN], ids=["built-in", "tighter", "own"])
def test_a_large_call_with_no_grant_is_refused_unread_unless_the_policy_may_allow_it(
    gateways, target, rego
):
    config = base_config(tools={"put": taking(LOOKAROUND)}, grants=[grant("refund")])
    config |= {"policy": {"rego": "policy"}} if rego else {}
    agent = gateways(config, files={"policy/a.rego": rego or ""}, env=with_opa()).agent

    ordinary, large = (call(agent, "put", "A1" + "a" * size) for size in (1, 200_000))

    if rego is OWN:
        assert (ordinary.status_code, large.status_code, len(target.effects)) == (200, 200, 2)
    else:
        assert (ordinary.status_code, ordinary.json()["state"]) == (403, "denied")
        assert refused(large)[0] == 403 and "no grant" in refused(large)[1]
        assert len(agent.operations()) == 1 and not target.effects


@pytest.mark.anyio
async def test_a_result_that_is_too_costly_to_check_does_not_fit_its_output_schema(monkeypatch):
    monkeypatch.setattr(results, "output_schema", lambda _: {"not": LOOKAROUND})
    core, operation = MagicMock(), MagicMock()
    assert await results._fits(core, operation, "a")
    assert not await results._fits(core, operation, "a" * 500_000)
