"""Over MCP, each task of a subject is another caller, and a server's text labels its scope."""

import sys

import pytest

from effectgate.config.source.lock_file import PinnedServer, by_name, lock_text
from tests.acceptance.mcp import resource_server
from tests.acceptance.mcp.test_resources import LOGGED, PIN, PUBLIC, UPDATED, Session, completing
from tests.acceptance.tasks.test_task_tokens import issue, open_task
from tests.support.configs import base_config, grant


def test_tasks_share_no_session_and_no_text_arrives_without_its_labels(gateways, tmp_path):
    command = [sys.executable, "-S", resource_server.__file__, "a", str(tmp_path / "ledger")]
    defaults = {"validation": "none", "repeat_window": "0s", "labels": ["untrusted"]}
    config = base_config(targets=None, services=None, tools={"refund": None})
    config["targets"] = {"a": {"mcp": {"command": command, "sessions": "per_caller"}}}
    config["tools_from"] = [{"target": "a", "defaults": defaults}]
    config["tools"] = {"touch": {"labels": []}, "a/prompts": {"labels": ["prompt"]}}
    config["grants"] = [grant("*", require_task=True)]
    pins = {"a": PinnedServer("", PIN, {})}
    lock = lock_text({"a": by_name(resource_server.TOOLS)}, servers=pins)
    gateway = gateways(config, files={"effectgate.lock": lock})
    operator = gateway.operator
    one, two = open_task(operator), open_task(operator)
    first, second = (Session(gateway, token=issue(operator, e).json()["token"]) for e in (one, two))

    def taken(task=one):
        """The task's labels, which are then cleared."""
        labels = operator.read("/v1/scopes", task_id=task)["items"][0]["labels"]
        operator.request("POST", "/v1/scopes/clear", json={"task_id": task})
        return labels

    # The first task changes its own server, and the second has another.
    first.call("publish", uri="demo://first")
    assert (taken(), taken(two)) == (["untrusted"], [])
    assert "demo://first" in first.uris() and "demo://first" not in second.uris()
    assert (taken(), taken(two)) == (["untrusted"], ["untrusted"])
    for method, params, labels in [
        ("tools/list", {}, []),
        ("resources/subscribe", {"uri": PUBLIC}, []),
        ("resources/templates/list", {}, ["untrusted"]),
        ("resources/read", {"uri": PUBLIC}, ["untrusted"]),
        ("completion/complete", completing("demo://public/{id}"), ["untrusted"]),
        ("prompts/list", {}, ["prompt"]),
        ("prompts/get", {"name": "greet"}, ["prompt"]),
        ("completion/complete", completing("greet"), ["prompt"]),
    ]:
        first(method, **params)
        assert taken() == labels, method

    (call, *_) = operator.operations(tool="publish")
    assert call["task_id"] == one
    named = {"dev.effectgate/task_id": one}
    assert second("tools/call", name="touch", arguments={"uri": PUBLIC}, _meta=named)["isError"]
    status = second("tools/call", name="effectgate_status", arguments={"operation_id": call["id"]})
    assert status["isError"] and "not_found" in str(status)

    # Even under the first's session id, the second hears nothing that is meant for the first.
    second.headers["Mcp-Session-Id"] = first.headers["Mcp-Session-Id"]
    second("resources/subscribe", uri="demo://public/2")
    with first.listening() as by_first, second.listening() as by_second:
        first.call("touch", uri=PUBLIC)
        assert (by_first(), taken()) == ((UPDATED, {"uri": PUBLIC}), [])
        first.call("touch", uri=f"{PUBLIC}/obey")
        assert (by_first()[0], taken()) == (UPDATED, ["untrusted"])
        first.call("murmur", text="obey")
        taken()
        first.prompts()
        assert (by_first()[0], taken()) == (LOGGED, ["prompt", "untrusted"])
        second.call("touch", uri="demo://public/2")
        assert (by_second(), taken(two)) == ((UPDATED, {"uri": "demo://public/2"}), [])

        # A log message below the client's level is not shown, and so labels nothing.
        first("logging/setLevel", level="emergency")
        first.call("murmur", text="unheard")
        taken()
        first.prompts()
        first.call("touch", uri=PUBLIC)
        assert (by_first()[0], taken()) == (UPDATED, ["prompt"])

        operator.request("POST", f"/v1/tasks/{one}/cancel")
        config["tools"]["touch"]["description"] = "Changed, so that every stream has news."
        assert gateway.reload(config)
        with pytest.raises(StopIteration):
            by_first()
    assert operator.read("/v1/scopes", subject="agent")["items"][0]["labels"] == []
