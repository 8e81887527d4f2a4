"""The gateway reads a plugin's reply as HTTP only if it has an HTTP status."""

from dataclasses import replace
from pathlib import Path

import pytest

from effectgate.engine.replies import is_over
from effectgate_adapters import Outcome, Reply
from effectgate_adapters.kinds.http.reply import read_reply
from tests.acceptance.operations.replies import gist
from tests.support.configs import base_config

ANY_OBJECT = {"type": "object", "additionalProperties": True}
INSTALLED = {
    "site/scripted_plugin.py": Path(__file__).with_name("scripted_plugin.py").read_text(),
    "site/scripted-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: scripted\nVersion: 1\n",
    "site/scripted-1.dist-info/entry_points.txt": "[effectgate.adapters]\n"
    "scripted = scripted_plugin:ScriptedKind\ndeclaring = scripted_plugin:DeclaringKind\n",
}


def reply(outcome, status, **fields):
    return {"outcome": outcome, "response": {"status": status, "rows": []}, **fields}


def probed_tool(target):
    probe = {
        "name": "empty",
        "call": {"target": target, "reply": "${args.reply}"},
        "expect": "response.status != 'x' && size(response.rows) == 0",
    }
    step = {"name": "write", "call": {"target": target, "reply": reply("applied", "INSERT 0 1")}}
    return {
        "description": "Writes, and probes with the given reply.",
        "service": "payments-api",
        "input_schema": ANY_OBJECT,
        "steps": [step],
        "validation": {"attempts": 1, "probes": [probe]},
    }


def test_a_status_of_any_type_is_judged_safely(gateways, tmp_path):
    for name, text in INSTALLED.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    read = {
        "description": "Reads the given reply.",
        "kind": "read",
        "input_schema": ANY_OBJECT,
        "call": {"target": "scripted", "reply": "${args.reply}"},
    }
    kinds = ("scripted", "declaring")
    config = base_config(
        targets={kind: {kind: {}} for kind in kinds},
        tools={"read": read, **{kind: probed_tool(kind) for kind in kinds}},
    )
    agent = gateways(config, env={"PYTHONPATH": str(tmp_path / "site")}).agent

    for tool, probed, verdict in [
        ("scripted", reply("applied", "SELECT 1"), "pass"),
        ("scripted", reply("applied", ["OK"]), "pass"),
        ("scripted", reply("unknown", "ERROR"), "inconclusive"),
        ("declaring", reply("unknown", "ERROR"), "pass"),
        ("scripted", reply("applied", 503), "inconclusive"),
        ("scripted", reply("rejected", 404), "pass"),
        ("scripted", reply("applied", 354, http_status=0), "pass"),
        ("scripted", reply("applied", "OK", http_status=503), "inconclusive"),
    ]:
        probes = agent.propose(tool, {"reply": probed}).json()["probes"]
        assert [each["verdict"] for each in probes] == [verdict], (tool, probed)
    assert gist(agent.propose("read", {"reply": reply("unknown", "ERROR")}))[1] == "failed"


@pytest.mark.parametrize(
    ("status", "fields", "expected"),
    [
        ("SELECT 1", {}, True),
        ("QUEUED", {"in_progress": True}, False),
        (202, {}, False),
        (504, {}, False),
        (550, {"http_status": 0}, True),
    ],
)
def test_a_request_is_over_unless_its_reply_says_otherwise(status, fields, expected):
    assert is_over(Reply(Outcome.UNKNOWN, "", {"status": status}, **fields)) is expected


@pytest.mark.parametrize(
    ("first", "expected"),
    [
        (Reply(Outcome.APPLIED, ""), 503),
        (Reply(Outcome.APPLIED, "", {"status": 200}), 503),
        (read_reply("GET", 200, [], b"", lambda *_: False), 503),
        (Reply(Outcome.APPLIED, "", {"status": 200}, http_status=0), 0),
    ],
)
def test_a_default_http_status_follows_a_replaced_response(first, expected):
    assert replace(first, response={"status": 503}).http_status == expected


@pytest.mark.parametrize(("status", "expected"), [(503.0, 503), (0.5, 0), (float("nan"), 0)])
def test_a_whole_number_is_an_http_status_however_it_is_written(status, expected):
    assert Reply(Outcome.APPLIED, "", {"status": status}).http_status == expected
