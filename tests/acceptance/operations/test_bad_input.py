"""Bad input gets the contract's code and a named cause, and leaves only its refusal behind."""

import json

from tests.acceptance.operations.replies import VERIFIED, gist
from tests.support.configs import base_config, refund, resource_tool

MALFORMED = (400, "malformed_request")
INVALID = (422, "invalid_arguments")


def call(arguments, tool="refund", **more):
    return json.dumps({"tool": tool, "arguments": arguments, **more}).encode()


def raw(arguments):
    return b'{"tool": "refund", "arguments": {"charge": ' + arguments + b"}}"


CASES = [
    (b"", MALFORMED, "tool"),
    (b"{", MALFORMED, "not JSON"),
    (b"[]", MALFORMED, "object"),
    (b"\xff\xfe", MALFORMED, "UTF-8"),
    (raw(b'"a", "charge": "b"'), MALFORMED, "duplicate key"),
    (raw(b"NaN"), MALFORMED, "NaN"),
    (raw(b"1e999"), MALFORMED, "too large"),
    (raw(b'"\\ud800"'), MALFORMED, "surrogate"),
    (raw(b"9007199254740992"), MALFORMED, "2^53"),
    (raw(b"9" * 5000), MALFORMED, "2^53"),
    (raw(b"[" * 63 + b"]" * 63), MALFORMED, "nesting"),
    (raw(b"[" * 100_000), MALFORMED, "nesting"),
    (raw(b'"' + b"x" * 2**23 + b'"'), (413, "too_large"), "8388608"),
    (call(refund(), tenant="globex"), MALFORMED, "tenant"),
    (call(refund(), tool="refnud\0"), (404, "unknown_tool"), "refnud"),
    (call(refund(), repeat_of="op_0"), (404, "not_found"), "op_0"),
    (call(refund(), manifest_digest="sha256:0"), (409, "manifest_mismatch"), "reviewed"),
    (call(refund(amount="500")), INVALID, "amount"),
    (call(refund(amount=-1)), INVALID, "cost"),
    (call(refund(charge="..")), INVALID, "path"),
    (call(refund(approved=True)), INVALID, "approved"),
]


def test_bad_proposals_are_refused_by_name(gateways, target, journal):
    gateway = gateways(base_config(journal=journal))
    agent = gateway.agent
    for body, expected, cause in CASES:
        reply = agent.request("POST", "/v1/operations", content=body)
        assert gist(reply) == expected, body[:80]
        assert cause in reply.json()["detail"]
        assert reply.headers["Content-Type"] == "application/problem+json"
    for key in ("k" * 256, '""'):
        assert gist(agent.propose("refund", refund(), key=key)) == MALFORMED

    events = gateway.auditor.read("/v1/events")["items"]
    assert [each["type"] for each in events] == ["refused"] * (len(CASES) + 2)
    assert (agent.operations(), target.requests) == ([], [])

    for path in ("?cursor=x", "?cursor=99999999999999999999", "?limit=0", "?state=done"):
        assert gist(agent.request("GET", f"/v1/operations{path}")) == MALFORMED
    assert agent.operations(tool="a\0b") == []
    assert gist(agent.request("GET", "/v1/operations/a%00b")) == (404, "not_found")
    assert gist(agent.request("PUT", "/v1/operations")) == (405, "method_not_allowed")
    assert gist(gateway.operator.halt(" ")) == gist(gateway.operator.halt(tool="\0")) == MALFORMED


def test_awkward_but_valid_input_arrives_unchanged(gateways, target, journal):
    agent = gateways(base_config(journal=journal, tools={"put": resource_tool()})).agent
    value = '\0 "[{\\' * 100 + "é😀${operation.id}"
    body = b"\xef\xbb\xbf" + call({"name": "a/b?x=1", "value": value}, "put") + b"\r\n"
    assert gist(agent.request("POST", "/v1/operations", content=body)) == VERIFIED
    [effect] = target.effects
    assert (effect.data["name"], effect.data["value"]) == ("a/b?x=1", {"value": value})


def test_credentials_and_redacted_arguments_are_shown_nowhere(gateways, target):
    card = "4242-4242-4242-4242"
    tool = resource_tool(redact=["value"], validation={"attempts": 1})
    gateway = gateways(base_config(tools={"put": tool}))
    target.answer(200, {"echo": f"Bearer {target.key}", "card": card}, commit=True)
    reply = gateway.agent.propose("put", {"name": "a", "value": card})
    assert gist(reply) == VERIFIED
    assert target.effects[0].data["value"] == {"value": card}

    shown = json.dumps([reply.json(), gateway.auditor.read("/v1/events")]) + gateway.log
    assert "echo" in shown
    assert card not in shown
    stored = b"".join(each.read_bytes() for each in gateway.folder.glob("effectgate.db*"))
    assert b"echo" in stored
    assert target.key not in shown
    assert target.key.encode() not in stored
