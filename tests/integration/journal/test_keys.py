"""A key that is missing is never replaced in silence, and there is always a way to go on."""

from pathlib import Path

import pytest

from effectgate_journal.storage.key_files import read_data_key
from effectgate_journal.storage.signing import make_key_if_missing
from tests.acceptance.operations.flags import flag, undoable_tools, values
from tests.acceptance.operations.test_masking import ACCOUNT, ENV, with_account, write_of
from tests.integration.journal.journals import release
from tests.support.configs import FREE_LIMIT, base_config, merged, refund, resource_tool


def refused_start(gateway):
    since = len(gateway.log)
    assert gateway.launch().wait_for_exit() != 0
    assert "Traceback" not in gateway.log
    return gateway.log[since:]


@pytest.fixture
def dependent(gateways, journal, command):
    """A stopped gateway whose journal depends on its data key, and that key's file."""
    gateway = gateways(base_config(journal=journal, tools={"put": resource_tool(redact=["value"])}))
    assert gateway.agent.propose("put", {"name": "a", "value": "493817"}).status_code == 200
    gateway.stop()
    return gateway, Path(command(gateway, "keys")["data_key"]["file"])


def test_missing_or_other_data_key_stops_the_start_until_it_is_given_up(dependent, command):
    gateway, file = dependent
    key = file.read_bytes()
    assert "nothing was changed" in command(gateway, "replace-key", "data", status=1)
    file.unlink()

    said = refused_start(gateway)
    assert str(file) in said and "replace-key data" in said
    assert not file.exists()
    assert command(gateway, "keys", status=1)["data_key"]["fault"]
    assert command(gateway, "verify")["ok"]
    command(gateway, "export", gateway.folder / "export")
    assert command(gateway, "backup", gateway.folder / "backup")["keys"]["data_key"]["fault"]
    file.write_text("another key, which is long enough to be one")
    said = refused_start(gateway)
    assert "holds another" in said and "in a new file" in said and "there," not in said
    file.write_bytes(key.strip() + b"\r\n")
    gateway.start().stop()

    file.unlink()
    assert command(gateway, "replace-key", "data")["quarantined"]
    assert release(gateway.start()).status_code == 200
    assert command(gateway, "verify")["ok"]


def test_backup_names_its_key_and_restore_checks_it_first(dependent, command):
    gateway, file = dependent
    backup = gateway.folder / "backup"
    said = gateway.run("journal", "backup", backup).stdout
    assert read_data_key(file).id in said and str(file) in said
    assert file.read_bytes().strip() not in backup.read_bytes()
    before = command(gateway, "verify")
    file.unlink()

    assert "--lost-data-key" in command(gateway, "restore", backup, status=1)
    assert command(gateway, "verify") == before
    restored = command(gateway, "restore", backup, "--lost-data-key")
    assert "was lost" in restored["quarantine"]["cause"]
    assert gateway.start().fleet_operator.read("/v1/journal")["quarantined"]


def test_any_data_key_will_do_while_nothing_depends_on_one(gateways, command):
    gateway = gateways()
    gateway.stop()
    file = Path(command(gateway, "keys")["data_key"]["file"])
    file.write_text("short")
    assert "too short" in refused_start(gateway)
    file.unlink()
    assert gateway.start().agent.propose("refund", refund()).status_code == 200


def test_signing_key_is_changed_on_purpose_only(gateways, journal, command):
    gateway = gateways(base_config(journal={**journal, "signing_key_file": "key"}))
    key, public = gateway.folder / "key", gateway.folder / "key.pub"
    gateway.stop()
    key.unlink()  # its public half stays, beside that of the next
    gateway.start().stop()
    assert command(gateway, "verify")["ok"]
    assert "nothing was changed" in command(gateway, "replace-key", "signing", status=1)

    key.unlink()
    public.unlink()
    assert "replace-key signing" in refused_start(gateway)
    assert not key.exists()
    make_key_if_missing(key)
    assert "holds another" in refused_start(gateway)

    assert len(command(gateway, "replace-key", "signing")["trusted"]) == 2
    gateway.start().stop()
    report = command(gateway, "verify")
    assert report["signed_through"] == report["last_seq"]


def test_backup_is_restored_where_none_of_its_keys_are(gateways, command, state_home, tmp_path):
    gateway = gateways()
    done = gateway.agent.propose("refund", refund(), key="k").json()
    command(gateway, "backup", tmp_path / "backup")
    elsewhere = gateways(env={"XDG_STATE_HOME": str(state_home / "other")}, start=False)

    assert "another signs now" in elsewhere.run("journal", "restore", tmp_path / "backup").stdout
    assert elsewhere.start().agent.get(done)["verified"]


def test_fleet_with_default_keys_works_and_stores_nothing_under_a_second_key(
    gateways, target, postgres_url, tmp_path, command
):
    tools = undoable_tools()
    steps = [write_of("first", "1"), write_of("second", "${before.old.body.value.value}")]
    tools["copy"] = merged(tools["set"], {"steps": steps, "compensate": None})
    config = with_account(tools, journal={"url": postgres_url})
    a, b = (gateways(config, env={**ENV, "XDG_STATE_HOME": str(tmp_path / each)}) for each in "ab")
    [first], [second] = (list((tmp_path / each).rglob("data-key")) for each in "ab")
    made = {}
    for name, gateway in ("a", a), ("b", b):
        gateway.agent.propose("put", flag(ACCOUNT, name))
        made[name] = gateway.agent.propose("set", flag(f"after {ACCOUNT}", name)).json()
    not_begun = b.agent.propose("copy", flag("-", "b")).json()

    assert [each["verified"] for each in made.values()] == [True, True]
    assert (not_begun["state"], values(target, "first")) == ("failed", [])
    assert [b.agent.act(each, "compensate").status_code for each in made.values()] == [409, 409]
    assert a.agent.act(made["a"], "compensate").json()["verified"]
    b.restart()
    assert "in a new file" in b.log
    assert b.agent.propose("put", flag("on", "c")).status_code == 200
    assert (values(target, "a")[-1], values(target, "b")[-1]) == (ACCOUNT, f"after {ACCOUNT}")
    command(a, "backup", tmp_path / "backup")
    backup = (tmp_path / "backup").read_bytes()
    assert [read_data_key(each).id.encode() in backup for each in (first, second)] == [True, False]

    # From here on, only the key shows that a call is a repeat.
    assert a.reload(merged(config, {"tools": {"refund": {"redact": ["return_id"]}}}))
    assert a.agent.propose("refund", refund()).status_code == 200
    assert "data_key_file" in b.agent.propose("refund", refund()).json()["detail"]
    b.stop()
    assert "in a new file" in refused_start(b)
    b.write_config(merged(config, {"journal": {"data_key_file": str(first)}}))
    assert b.start().agent.propose("refund", refund()).json()["replayed"]
    assert len(target.refunds) == 1


def test_a_lost_data_key_is_not_told_as_a_restore(gateways, command):
    config = base_config(tools={"put": resource_tool(redact=["value"])})
    gateway, call = gateways(config), {"name": "a", "value": "493817"}
    assert gateway.agent.propose("put", call, key="k").status_code == 200
    waiting = gateway.agent.propose("refund", refund(amount=FREE_LIMIT + 1)).json()
    gateway.stop()
    Path(command(gateway, "keys")["data_key"]["file"]).unlink()

    replaced = gateway.run("journal", "replace-key", "data").stdout
    released = gateway.run("journal", "release", "--evidence", "looked").stdout
    agent = gateway.start().agent
    restored = agent.get(waiting)
    again = agent.propose("put", call, key="k")
    new = agent.propose("refund", refund(2, FREE_LIMIT + 1)).json()

    assert restored["state"] == "outcome_unknown" and "outcome_unknown" in replaced
    assert again.status_code == 422 and "data key was lost" in again.json()["detail"]
    assert "may not recognise" in released and "forgotten" not in released
    for each in restored, new:
        assert "lost its data key" in each["summary"] and "restored" not in each["summary"]
    found = command(gateway, "verify")
    assert (found["restores"], found["lost_data_keys"]) == (0, 1)
