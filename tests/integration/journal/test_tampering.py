"""Each kind of tampering is found and located, in a journal, an export and a receipt."""

import json
import re
import shutil
import sqlite3
from contextlib import closing
from hashlib import sha256
from types import SimpleNamespace

import psycopg
import pytest
from msgspec.json import encode
from msgspec.structs import astuple
from typer.testing import CliRunner

from effectgate.cli import app
from effectgate_journal.model import events
from effectgate_journal.storage.records import Gap, link, with_gap
from effectgate_journal.storage.signing import make_key_if_missing
from tests.acceptance.tasks.calls import open_task, post, refusal
from tests.support.configs import FREE_LIMIT, base_config, refund, resource_tool
from tests.support.gateway import Gateways
from tests.support.target import Target

SECRET = 'hunter2 "pass/word"'
FILES = {"witness_file": "witness", "signing_key_file": "signing-key", "data_key_file": "data-key"}


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    """A stopped gateway's folder, with its target still listening."""

    secret = resource_tool(redact=["value"], effect_key="${args.name}/${args.value}")
    with Target() as target, closing(Gateways(tmp_path_factory.mktemp("h"), target.env)) as make:
        limits = [{"count": 99, "per": "1h"}, {"resources": 99, "per": "1h"}]
        config = base_config(
            journal={key: f"effectgate.{name}" for key, name in FILES.items()},
            tools={"put": secret},
            targets={"payments": {"account": "eu"}},
            services={"payments-api": {"limits": limits}},
        )
        gateway = make(config)
        agent = gateway.agent
        task = open_task(agent, "run-1")
        done = agent.propose("refund", refund(1, FREE_LIMIT + 1), key="k", task_id=task).json()
        assert agent.request("GET", f"/v1/operations/{done['id']}/receipt").status_code == 409
        gateway.approver.approve(done)
        agent.wait_for_state(done, "outcome_verified")
        hidden = agent.propose("put", {"name": "a", "value": SECRET}, task_id=task).json()
        agent.propose("put", {"name": "a", "value": [SECRET]})
        post(agent, task, "claims", statement=f"I set it to {SECRET}")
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
        ("DELETE FROM claims WHERE holder_id LIKE 'task%'", "state task {task}"),
        ("DELETE FROM tasks", "state event"),
        ("DELETE FROM halts", "state halt"),
        ("DELETE FROM usage", "state service payments-api"),
        ("UPDATE usage SET at_ms = at_ms - 7200000", "state service payments-api"),
        ("DELETE FROM touches", "state service payments-api"),
        ("UPDATE events SET at_ms = 'noon' WHERE type = 'attempt_finished'", "edited event"),
        ("UPDATE services SET limits = replace(limits, '64', '65')", "state service payments-api"),
        ("UPDATE revisions SET document = replace(document, '== 1', '>= 0')", "state revision"),
    ],
)
def test_tampering_with_the_database_is_located(history, copy, command, script, expected):
    alter(copy, script)
    found = located(command(copy, "verify", status=1))
    assert any(each.startswith(expected.format_map(vars(history))) for each in found), found


def test_tampering_with_postgres_is_located(copy, command, postgres_url):
    command(copy, "backup", copy.folder / "backup")
    moved = re.sub(r"sqlite:\S+", postgres_url, copy.config_file.read_text())
    copy.config_file.write_text(moved)
    assert command(copy, "restore", copy.folder / "backup")["replaced"] is None
    last = command(copy, "verify")["last_seq"]
    with psycopg.connect(postgres_url) as database:
        database.execute("UPDATE events SET at_ms = 1 WHERE seq = 4")
        database.execute("DELETE FROM events WHERE seq IN (9, %s)", (last,))

    found = located(command(copy, "verify", status=1))
    assert found[:3] == ["edited event 4", "removed event 9", f"truncated event {last}"]


@pytest.mark.parametrize("action", ["verify", "export"])
def test_terminal_is_shown_progress(copy, action):
    terminal = {"FORCE_COLOR": "1", "TERM": "xterm"}
    argv = ["journal", action, "--config", str(copy.config_file)]
    result = CliRunner().invoke(app, argv, env=terminal)
    assert (result.exit_code, f"{action.title()}ing" in result.stderr) == (0, True)


def test_refused_export_leaves_no_file(copy, command):
    alter(copy, "DELETE FROM events WHERE seq > 20")
    assert "witness" in command(copy, "export", copy.folder / "export", status=1)
    assert not (copy.folder / "export").exists()


def test_rewritten_chain_fails_its_checkpoint_and_is_not_exported(copy, command):
    (copy.folder / "effectgate.witness").unlink()
    with closing(sqlite3.connect(copy.folder / "effectgate.db")) as database, database:
        database.execute("UPDATE events SET data = replace(data, 'a test', 'a lie')")
        previous, columns = "", "seq, at_ms, type, tenant, operation_id, state, data"
        for *heading, data in database.execute(f"SELECT {columns} FROM events").fetchall():
            previous = link(previous, heading, sha256(data.encode()).hexdigest())
            database.execute("UPDATE events SET hash = ? WHERE seq = ?", (previous, heading[0]))

    assert "rewritten" in command(copy, "verify", status=1)["problems"][0]["message"]
    assert "unsigned" in command(copy, "export", copy.folder / "export", status=1)


def test_chain_with_no_checkpoint_left_is_not_exported_as_signed(copy, command):
    alter(copy, "DELETE FROM checkpoints")
    assert "unsigned" in command(copy, "export", copy.folder / "export", status=1)


def test_removal_dressed_up_as_pruning_is_found(copy, command):
    with closing(sqlite3.connect(copy.folder / "effectgate.db")) as database, database:
        hashes = dict(database.execute("SELECT seq, hash FROM events"))
        (seq,) = database.execute("SELECT seq FROM events WHERE type = 'decided'").fetchone()
        gap, last = Gap(seq, seq, hashes[seq - 1], hashes[seq]), max(hashes)
        database.execute("DELETE FROM events WHERE seq = ?", (seq,))
        database.execute("INSERT INTO gaps VALUES (?, ?, ?, ?)", astuple(gap))
        data = encode(events.Pruned("operator", 0, 1, with_gap("", gap)))
        heading = (last + 1, 0, "pruned")
        linked = link(hashes[last], (*heading, None, None, None), sha256(data).hexdigest())
        database.execute(
            "INSERT INTO events (seq, at_ms, type, data, hash) VALUES (?, ?, ?, ?, ?)",
            (*heading, data.decode(), linked),
        )
        database.execute("INSERT INTO settings VALUES ('last_pruned_seq', ?)", (last + 1,))

    # Neither a real pruning nor the checkpoint of the next start may vouch for it.
    assert "verify" in command(copy, "prune", "--older-than", "0s", status=1)
    command(copy, "migrate")
    assert located(command(copy, "verify", status=1)) == [f"signature event {last + 1}"]


@pytest.mark.parametrize("tables", [["claims"], ["claims", "tombstones"]])
def test_removed_tombstone_is_found(copy, command, tables):
    assert command(copy, "prune", "--older-than", "0s")["operations"] == 2
    assert command(copy, "verify")["ok"]
    alter(copy, "".join(f"DELETE FROM {each};" for each in tables))
    assert located(command(copy, "verify", status=1)) == ["state tombstones"]


def test_backup_of_a_damaged_journal_says_so(copy, command):
    alter(copy, "DELETE FROM events WHERE seq = 6")
    assert "cannot be restored" in command(copy, "backup", copy.folder / "backup", status=1)


def test_export_is_redacted_and_verifies_offline(copy, command, tmp_path):
    export, changed = tmp_path / "export.jsonl", tmp_path / "changed.jsonl"
    command(copy, "export", export)
    assert "hunter2" not in export.read_text()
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
    file.write_text(json.dumps({**signed, "verified": True}))
    assert "cannot be read" in command(None, "verify", file, *copy.key, status=1)


def test_receipt_is_not_called_intact_with_no_key_to_trust(
    history, gateways, journal, command, tmp_path
):
    keyless = gateways(base_config(journal=journal), start=False)
    (tmp_path / "receipt").write_text(json.dumps(history.receipts[0]))
    assert "--public-key" in command(keyless, "verify", tmp_path / "receipt", status=1)


def test_receipt_is_issued_only_for_what_the_chain_holds(gateways):
    tool = resource_tool(input_schema={"properties": {"size": {"type": "number"}}})
    gateway = gateways(base_config(tools={"put": tool}))
    agent = gateway.agent
    calls = [("refund", refund(n, 7771 + n)) for n in (0, 1)]
    calls.append(("put", {"name": "a", "value": "1", "size": 1e20}))
    paths = [f"/v1/operations/{agent.propose(*call).json()['id']}/receipt" for call in calls]
    lie = "UPDATE {0} SET {1} = replace({1}, '\":{2}', '\":1');"
    in_row = "".join(lie.format("operations", "document", amount) for amount in (7771, 7772))
    alter(gateway, in_row + lie.format("events", "data", 7772))

    assert agent.read(paths[0])["receipt"]["manifest"]["arguments"]["amount"] == 7771
    assert refusal(agent.request("GET", paths[1])) == (409, "wrong_state")
    (gateway.folder / "receipt").write_text(agent.request("GET", paths[2]).text)
    assert gateway.run("journal", "verify", "receipt").returncode == 0
