"""The two tools that read a server's resources and prompts, loaded from the lock alone."""

import json

import pytest

from effectgate.config import InvalidArguments
from effectgate.config.checks.guarantees import guarantees
from effectgate.config.source.lock_file import PinnedServer, by_name, lock_text

PUT = {"name": "put", "inputSchema": {"type": "object"}}
BOTH = PinnedServer("Hello.", frozenset({"resources", "prompts"}), {"put": frozenset({"roots"})})
TARGETS = {name: {"mcp": {"command": ["absent"]}} for name in ("a", "bare", "plain")}
DEFAULTS = {"validation": "none", "on_error": "close", "timeout": "10m", "redact": ["password"]}


@pytest.fixture(autouse=True)
def _lock(tmp_path):
    tools = {"a": by_name([PUT, {**PUT, "name": "a/prompts"}]), "bare": {}, "plain": by_name([PUT])}
    servers = {"a": BOTH, "bare": PinnedServer(None, frozenset({"resources"}), {})}
    (tmp_path / "effectgate.lock").write_text(lock_text(tools, servers=servers))


def importing(*sources, **tools):
    tools_from = [{"defaults": DEFAULTS, **each} for each in sources]
    return {"targets": TARGETS, "tools_from": tools_from, "tools": tools}


def test_a_server_brings_a_read_for_each_thing_that_it_is_pinned_to_offer(load):
    twice = [{"target": "a", "prefix": each} for each in ("x_", "y_")]
    config = load(importing(*twice, {"target": "bare"}, {"target": "plain"}))

    reads = {name: tool for name, tool in config.tools.items() if tool.serves}
    assert list(reads) == ["a/resources", "a/prompts", "bare/resources"]
    for tool in reads.values():
        assert (tool.plan.kind, tool.plan.steps[0].timeout_ms, tool.redact) == ("read", 600_000, ())
    assert not reads.keys() & {each.tool for each in guarantees(config)}
    assert (config.tools["x_put"].needs, config.tools["put"].needs) == ({"roots"}, frozenset())
    assert config.servers["a"] == BOTH
    sent = reads["a/prompts"].plan.steps[0].call.prepare({"args": {"name": "${x}"}}).request
    assert (sent.method, json.loads(sent.params_json)) == ("prompts/get", {"name": "${x}"})


def test_include_chooses_them_and_a_servers_tool_cannot_take_their_name(load):
    assert list(load(importing({"target": "a", "include": ["put"]})).tools) == ["put"]

    config = load(importing({"target": "a", "include": ["a/prompts"]}))
    assert [(each.serves, each.definition) for each in config.tools.values()] == [("prompts", None)]
    assert ["is left out" in each.cause for each in config.warnings] == [True]
    refused = load.problem(importing({"target": "plain", "include": ["plain/resources"]}))
    assert "matches no pinned tool" in refused.cause


def test_an_entry_may_change_how_they_run_but_not_what_they_send(load):
    def changed(**keys):
        return importing({"target": "bare"}, **{"bare/resources": keys})

    plan = load(changed(kind="hinted_read", timeout="3s")).tools["bare/resources"].plan
    assert (plan.hinted_read, plan.steps[0].timeout_ms) == (True, 3000)
    for keys in [{"call": {"target": "a"}}, {"input_schema": {}}, {"kind": "mutation"}]:
        assert "for a server's resources" in load.problem(changed(**keys)).cause


def test_a_uri_that_a_server_would_read_as_another_is_refused(load):
    tool = load(importing({"target": "bare"})).tools["bare/resources"]

    tool.check_arguments({"uri": "x://y/%C3%80%E0%A4%85%F0%9F%98%80/.../100%25?q=a%0Ab+%41"})
    for uri in ["file:///a..b/..c/d..", "file://./a b", "x://y?range=1..2", "x://y/%20"]:
        tool.check_arguments({"uri": uri})
    for uri in [
        "x://a/../b",
        "x://a/..",
        "x://a/.%2E?q",
        "x://a%5c%252e.%2fb",
        " x://a",
        "x:/\n/a",
        *(f"x://a/{each}/b" for each in ("..%20", "%20..", "..+", ".%09.", "..%3B", "..%2500")),
        *(f"x://a/{each}/b" for each in ("%c0%ae%c0%ae", "%E0%80%AE.", "..%c1%9cc", "%u002e.")),
        *(f"x://a/{each}/b" for each in ("%%32%65.", "%25%32%65.", "%2%65.", "..%C2%A0")),
        *(f"x://a/{each}/b" for each in ("\uff0e.", "%EF%BC%8E.", "\u2025", "..\uff0fc")),
    ]:
        with pytest.raises(InvalidArguments):
            tool.check_arguments({"uri": uri})


def test_a_resource_can_be_read_by_a_probe_but_is_no_mutation(load):
    read = {"target": "a", "resource": "notes://${args.id}"}
    probe = {"name": "there", "call": read, "expect": 'response.text == "x"'}
    tool = {"call": {"target": "a", "tool": "put"}, "validation": {"probes": [probe]}}

    plan = load({"targets": TARGETS, "tools": {"t": tool}}).tools["t"].plan
    assert plan.probes[0].call.prepare({"args": {"id": "7"}}).request.method == "resources/read"
    refused = load.problem({"targets": TARGETS, "tools": {"t": {**tool, "call": read}}})
    assert "only reads" in refused.cause
