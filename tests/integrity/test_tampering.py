"""Each kind of tampering is found and located, in a journal, an export and a receipt."""

import json
import shutil
import sqlite3
from contextlib import closing
from hashlib import sha256
from types import SimpleNamespace

import pytest

from effectgate_journal import chain
from effectgate_journal.signing import make_key_if_missing
from tests.support.configs import FREE_LIMIT, base_config, refund, resource_tool
from tests.support.gateway import Gateways
from tests.support.target import Target
from tests.tasks.calls import open_task, post

SECRET = 'hunter2 "pass/word"'


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    """A stopped gateway's folder, with its target still listening."""
    secret = resource_tool(redact=["value"], effect_key="${args.name}/${args.value}")
    with Target() as target, closing(Gateways(tmp_path_factory.mktemp("h"), target.env)) as make:
        gateway = make(base_config(tools={"put": secret}, targets={"payments": {"account": "eu"}}))
        agent = gateway.agent
        task = open_task(agent)
        done = agent.propose("refund", refund(1, FREE_LIMIT + 1), key="k", task_id=task).json()
        assert agent.request("GET", f"/v1/operations/{done['id']}/receipt").status_code == 409
        gateway.approver.approve(done)
        agent.wait_for_state(done, "outcome_verified")
        hidden = agent.propose("put", {"name": "a", "value": SECRET}, task_id=task).json()
        post(agent, task, "claims")
        gateway.operator.halt()
        receipts = [agent.read(f"/v1/operations/{op['id']}/receipt") for op in (done, hidden)]
        gateway.stop()
        yield SimpleNamespace(
            folder=gateway.folder, target=target, done=done["id"], task=task, receipts=receipts
        )


@pytest.fixture
def copy(history, tmp_path):
    folder = shutil.copytree(history.folder, tmp_path / "copy")
    return SimpleNamespace(
        folder=folder,
        config_file=folder / "effectgate.yaml",
        key=("--public-key", folder / "effectgate.signing-key.pub"),
    )


def alter(copy, script):
    with closing(sqlite3.connect(copy.folder / "effectgate.db")) as database:
        database.executescript(script)


def located(report):
    return [f"{each['kind']} {each['where']}" for each in report["problems"]]


def test_rebuilding_history_calls_no_target(history, copy, command):
    requests = len(history.target.requests)
    report = command(copy, "verify")
    assert report["signed_through"] == report["last_seq"] == report["events"] > 20
    assert len(history.target.requests) == requests


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        (
            "UPDATE events SET data = replace(data, 'agent', 'admin') WHERE seq = 4",
            "edited event 4",
        ),
        ("UPDATE events SET at_ms = at_ms + 1 WHERE seq = 7", "edited event 7"),
        ("UPDATE events SET data = 'junk' WHERE seq = 6", "edited event 6"),
        ("DELETE FROM events WHERE seq IN (6, 7)", "removed events 6 to 7"),
        (
            "UPDATE events SET seq = -seq WHERE seq IN (6, 7);"
            "UPDATE events SET seq = 13 + seq WHERE seq < 0",
            "edited event 6",
        ),
        ("DELETE FROM events WHERE seq > 20", "truncated events 21 to"),
        (
            "DELETE FROM events WHERE seq > 20; DELETE FROM checkpoints WHERE seq > 20",
            "truncated events 21 to",
        ),
        ("DELETE FROM checkpoints", "signature checkpoints"),
        (
            "INSERT INTO gaps SELECT 2, 2, a.hash, b.hash FROM events a, events b"
            " WHERE a.seq = 1 AND b.seq = 2; DELETE FROM events WHERE seq = 2",
            "removed gaps",
        ),
        ("UPDATE operations SET state = 'failed'", "state operation {done}"),
        (
            "UPDATE operations SET document = replace(document, '10001', '1')",
            "state operation {done}",
        ),
        ("DELETE FROM operations", "state operation {done}"),
        ("DELETE FROM claims", "state operation {done}"),
        ("UPDATE tasks SET document = replace(document, '10001', '1')", "state task {task}"),
        ("DELETE FROM tasks", "state event"),
        ("DELETE FROM halts", "state halt"),
        ("UPDATE services SET limits = replace(limits, '64', '65')", "state service payments-api"),
        ("UPDATE revisions SET document = replace(document, '== 1', '>= 0')", "state revision"),
    ],
)
def test_tampering_with_the_database_is_located(history, copy, command, script, expected):
    alter(copy, script)
    found = located(command(copy, "verify", status=1))
    assert any(each.startswith(expected.format_map(vars(history))) for each in found), found


def test_rewritten_chain_fails_its_checkpoint_and_is_not_exported(copy, command):
    (copy.folder / "effectgate.witness").unlink()
    with closing(sqlite3.connect(copy.folder / "effectgate.db")) as database, database:
        database.execute("UPDATE events SET data = replace(data, 'a test', 'a lie')")
        previous, columns = "", "seq, at_ms, type, tenant, operation_id, state, data"
        for *heading, data in database.execute(f"SELECT {columns} FROM events").fetchall():
            previous = chain.link(previous, *heading, sha256(data.encode()).hexdigest())
            database.execute("UPDATE events SET hash = ? WHERE seq = ?", (previous, heading[0]))

    assert "rewritten" in command(copy, "verify", status=1)["problems"][0]["message"]
    assert "unsigned" in command(copy, "export", copy.folder / "export", status=1)


def test_export_is_redacted_and_verifies_offline(copy, command, tmp_path):
    export, changed = tmp_path / "export.jsonl", tmp_path / "changed.jsonl"
    command(copy, "export", export)
    assert "hunter2" not in export.read_text()
    assert b"hunter2" in (copy.folder / "effectgate.db").read_bytes()
    report = command(None, "verify", export, *copy.key)
    assert report["redacted"] and report["signed_through"] == report["last_seq"]

    lines = export.read_text().splitlines()
    place = {json.loads(each).get("seq"): n for n, each in enumerate(lines) if '"event"' in each}
    a, b = place[6], place[7]
    masked = next(n for n, each in enumerate(lines) if '"redacted":' in each)
    lie = lines[masked].replace("[redacted]", "harmless")
    for edited, expected in [
        ([*lines[:a], lines[a].replace("acme", "evil"), *lines[b:]], "edited event 6"),
        (lines[:a] + lines[b:], "removed event 6"),
        ([*lines[:a], lines[b], lines[a], *lines[b + 1 :]], "reordered event 6"),
        (lines[:b], "truncated after event 6"),
        ([*lines[:b], lines[-1]], "truncated up to event 6"),
        ([*lines[:masked], lie, *lines[masked + 1 :]], f"edited event {json.loads(lie)['seq']}"),
    ]:
        changed.write_text("\n".join(edited))
        assert located(command(None, "verify", changed, *copy.key, status=1)) == [expected]

    changed.write_bytes(("\r\n".join(lines) + "\r\n\r\n").encode("utf-8-sig"))
    assert command(None, "verify", changed, *copy.key)["ok"]
    make_key_if_missing(tmp_path / "other")
    wrong = command(None, "verify", export, "--public-key", tmp_path / "other.pub", status=1)
    assert (wrong["problems"][0]["kind"], wrong["signed_through"]) == ("signature", 0)


def test_receipt_links_decision_approval_executor_and_probes(history, copy, command, tmp_path):
    signed, hidden = history.receipts
    account, file = signed["receipt"], tmp_path / "receipt.json"
    assert {"propose", "approve", "dispatch"} == {each["phase"] for each in account["decisions"]}
    assert account["approvals"][0]["approver"] == "approver"
    assert account["attempts"][0]["executor"]["account"] == "eu"
    assert account["attempts"][0]["executor"]["name"]
    assert account["probes"][0]["verdict"] == "pass"
    assert "hunter2" not in json.dumps(hidden)

    file.write_text(json.dumps(signed, indent=2, sort_keys=True))
    assert command(None, "verify", file, *copy.key)["ok"]
    file.write_text(json.dumps(signed).replace(str(FREE_LIMIT + 1), "1"))
    assert located(command(None, "verify", file, *copy.key, status=1)) == ["signature the receipt"]
