"""The relay carries what a gateway streams, and what the client says back."""

import sys

from effectgate.config.source.lock_file import PinnedServer, by_name, lock_text
from tests.acceptance.mcp import asking_server, resource_server
from tests.acceptance.mcp.clients import NEW
from tests.acceptance.mcp.relays import HELLO, gateways_named, started
from tests.support.configs import base_config, grant

URI = "demo://public/1"
MODERN = {
    "io.modelcontextprotocol/protocolVersion": NEW,
    "io.modelcontextprotocol/clientCapabilities": {},
}


def serving_both(gateways, tmp_path, **keys):
    commands = {
        "asking": [asking_server.__file__],
        "files": [resource_server.__file__, "files", str(tmp_path / "ledger")],
    }
    config = base_config(targets=None, services=None, tools={"refund": None}, **keys)
    config["targets"] = {
        name: {"mcp": {"command": [sys.executable, "-S", *command]}}
        for name, command in commands.items()
    }
    defaults = {"validation": "none", "repeat_window": "0s"}
    config["tools_from"] = [{"target": name, "defaults": defaults} for name in commands]
    config["grants"] = [grant("*")]
    offered = frozenset({"resources", "prompts", "completions", "logging", "subscribe"})
    lock = lock_text(
        {"asking": by_name(asking_server.TOOLS), "files": by_name(resource_server.TOOLS)},
        servers={"files": PinnedServer("Be kind to files.", offered, {})},
    )
    return gateways(config, files={"effectgate.lock": lock})


def test_questions_are_answered_and_subscriptions_outlast_the_gateway(
    gateways, tmp_path, postgres_url
):
    gateway = serving_both(gateways, tmp_path, journal={"url": postgres_url})
    hello, pids = {**HELLO, "capabilities": {"elicitation": {}}}, [gateway.pid]
    with (
        started(gateway, tmp_path, hello=hello) as old,
        started(gateway, tmp_path, hello=None) as new,
    ):
        call = {"name": "ask", "arguments": {"times": 200_000}, "_meta": {"progressToken": "mine"}}
        question = old.ask(id="call", method="tools/call", params=call)
        assert question["params"]["message"] == asking_server.QUESTION["message"]
        assert old.notified("progress") == {"progressToken": "mine", "progress": 1, "total": 2}
        reply = old.ask(id=question["id"], result={"action": "decline"})
        assert reply["id"] == "call"
        assert reply["result"]["content"][0]["text"] == "decline" * 200_000

        old.begin_call("ask", {})
        too_large = {"action": "accept", "content": {"name": "x" * 2**24}}
        reply = old.ask(id=old.hear()["id"], result=too_large)
        assert reply["result"]["content"][0]["text"] == "no answer"

        params = {"uri": "demo://public/é", "_meta": MODERN}
        read = new.ask(id=1, method="resources/read", params=params)["result"]
        assert read["contents"][0]["text"] == "files has demo://public/é"

        assert "result" in old.ask(id=2, method="resources/subscribe", params={"uri": URI})
        params = {"notifications": {"resourceSubscriptions": [URI]}, "_meta": MODERN}
        new.tell(id="listening", method="subscriptions/listen", params=params)
        stamp = new.notified("subscriptions/acknowledged")["_meta"]

        def both_hear_of(uri):
            assert old.notified("resources/updated")["uri"] == uri
            assert new.notified("resources/updated") == {"uri": uri, "_meta": stamp}

        for is_restarted in False, True:
            if is_restarted:
                pids.append(gateway.restart().pid)
                both_hear_of(URI)  # which may have changed in the meantime
            assert not old.call("touch", {"uri": f"{URI}/part"})["isError"]
            both_hear_of(f"{URI}/part")
        assert [pid for pid, _ in gateways_named(old.log)] == pids  # an idle relay started none

        # Neither an open question nor a subscription keeps a relay whose input has ended.
        old.begin_call("ask", {"times": 2})
        assert old.hear()["method"] == "elicitation/create"
        assert old.finish() == new.finish() == []
