"""By default the witness and keys are where no copy of the journal takes them along."""

import os
import shutil
from pathlib import Path

import pytest

from tests.acceptance.tasks.calls import refusal
from tests.integration.journal.journals import dump, empty, release, sql
from tests.support.configs import base_config, refund
from tests.support.postgres_proxy import PostgresProxy

QUARANTINED = (503, "quarantined")


def public_key(gateway):
    return gateway.fleet_operator.read("/v1/journal")["public_key"]


def is_trusted(gateway):
    return gateway.fleet_operator.read("/v1/journal")["quarantine"] is None


def test_journal_put_back_by_other_means_is_noticed(gateways, target, journal, command, state_home):
    gateway = gateways(base_config(journal=journal))
    gateway.stop()
    load = dump(gateway)
    assert gateway.start().agent.propose("refund", refund(), key="k").status_code == 200
    gateway.kill()
    load()

    assert command(gateway, "verify", status=1)["problems"][0]["kind"] == "truncated"
    assert refusal(gateway.start().agent.propose("refund", refund(), key="k")) == QUARANTINED
    assert len(target.mutations) == 1
    assert all(
        each.name.startswith(("effectgate.db", "effectgate.yaml"))
        for each in gateway.folder.iterdir()
    )
    for each in [state_home, *state_home.rglob("*")]:
        assert each.stat().st_mode & 0o777 == (0o700 if each.is_dir() else 0o600), each


def test_emptied_journal_is_noticed_and_can_be_begun_afresh(gateways, target, journal):
    gateway = gateways(base_config(journal=journal))
    assert gateway.agent.propose("refund", refund(), key="k").status_code == 200
    gateway.stop()
    empty(gateway)

    refused = gateway.start().agent.propose("refund", refund(), key="k")
    assert refusal(refused) == QUARANTINED
    assert "--caution 0s" in refused.text
    assert release(gateway, caution="0s").status_code == 200
    assert gateway.restart().agent.propose("refund", refund(2)).status_code == 200
    assert len(target.mutations) == 2


def test_moved_journal_keeps_its_keys_and_leaves_its_place_free(gateways, command):
    old, new = gateways(), gateways(start=False)
    key = public_key(old)
    old.stop()
    for each in old.folder.glob("effectgate.db*"):
        each.rename(new.folder / each.name)

    assert public_key(new.start()) == key
    assert public_key(old.start()) != key
    for each in (old, new):
        assert each.agent.propose("refund", refund()).status_code in (200, 202)
    for each in (old, new):
        assert is_trusted(each.restart())
        assert command(each, "verify")["ok"]


def test_older_copy_is_noticed_in_another_place(gateways):
    gateway, copy = gateways(), gateways(start=False)
    gateway.stop()
    shutil.copy(gateway.folder / "effectgate.db", copy.folder)
    assert gateway.start().agent.propose("refund", refund(), key="k").status_code == 200
    gateway.stop()

    assert refusal(copy.start().agent.propose("refund", refund(), key="k")) == QUARANTINED


def test_new_password_or_address_changes_nothing(gateways, postgres, postgres_url):
    gateway = gateways(base_config(journal={"url": postgres_url}))
    key = public_key(gateway)
    gateway.stop()
    with PostgresProxy(postgres) as proxy:
        gateway.write_config(base_config(journal={"url": proxy.url_for(postgres_url)}))
        assert (public_key(gateway.start()), is_trusted(gateway)) == (key, True)
        gateway.stop()
        empty(gateway)
        url, password = proxy.url_for(postgres_url), "cluster-password-7f3a"
        gateway.write_config(base_config(journal={"url": url.replace(f":{password}", "")}))
        assert not is_trusted(gateway.start({"PGPASSWORD": password}))


def test_fleet_on_one_machine_shares_its_keys_and_its_witness(gateways, postgres_url, command):
    fleet = gateways.fleet(3, base_config(journal={"url": postgres_url}))
    assert len({public_key(each) for each in fleet} - {None}) == 1 == len({*map(public_key, fleet)})
    load = dump(fleet[0])
    for each in fleet[1:]:
        each.stop()
    report = command(fleet[0], "verify")
    assert report["ok"] and report["signed_through"]
    fleet[1].start()
    fleet[0].kill()
    assert fleet[1].agent.propose("refund", refund(), key="k").status_code == 200
    fleet[1].kill()
    load()

    assert not is_trusted(fleet[0].start())
    assert release(fleet[0]).status_code == 200
    for each in (fleet[1].start(), fleet[2].start()):
        assert not each.fleet_operator.read("/v1/journal")["quarantined"]


def test_fleet_across_machines_runs_and_verifies_with_no_key_named(
    gateways, postgres_url, state_home
):
    config = base_config(journal={"url": postgres_url})
    homes = [{"XDG_STATE_HOME": str(state_home / name)} for name in "ab"]
    fleet = [gateways(config, env=each, start=False).launch() for each in homes]
    for number, each in enumerate(fleet):
        assert each.wait_until_ready().agent.propose("refund", refund(number)).status_code == 200

    (unsigned,) = [each for each in fleet if public_key(each) is None]
    assert "signs nothing" in unsigned.log
    body = {"older_than": "0s"}
    pruned = unsigned.fleet_operator.request("POST", "/v1/journal/prune", json=body)
    assert refusal(pruned) == (409, "wrong_state")
    for each in fleet:
        each.stop()
    assert [each.run("journal", "verify").returncode for each in fleet] == [0, 0]


def test_files_beside_an_earlier_releases_journal_are_moved_once(gateways, command):
    beside = {"witness_file": "effectgate.witness", "signing_key_file": "effectgate.signing-key"}
    gateway = gateways(base_config(journal={**beside, "data_key_file": "../unused"}))
    key = public_key(gateway)
    gateway.stop()
    sql(gateway, "DELETE FROM settings WHERE name <> 'deployment'")
    gateway.write_config(base_config())
    load = dump(gateway)
    assert command(gateway, "verify")["signed_through"]

    assert (public_key(gateway.start()), is_trusted(gateway)) == (key, True)
    assert not [*gateway.folder.glob("*.witness"), *gateway.folder.glob("*.signing-key*")]
    assert gateway.agent.propose("refund", refund(), key="k").status_code == 200
    gateway.stop()
    assert command(gateway, "verify")["ok"]

    load()  # with the old witness, which agrees with it
    assert (public_key(gateway.start()), is_trusted(gateway)) == (key, False)
    assert not [*gateway.folder.glob("*.witness"), *gateway.folder.glob("*.signing-key*")]


@pytest.mark.parametrize("unusable", ["", "relative"])
def test_state_folder_is_in_the_home_folder_unless_named(gateways, tmp_path, unusable):
    gateways(env={"XDG_STATE_HOME": unusable, "HOME": str(tmp_path / "home")})
    assert list(tmp_path.glob("home/.local/state/effectgate/journals/*/data-key"))


def test_state_folder_that_cannot_be_made_is_needed_only_for_defaults(gateways, tmp_path):
    (tmp_path / "file").touch()
    gateway = gateways(env={"XDG_STATE_HOME": str(tmp_path / "file/state")}, start=False)
    assert gateway.launch().wait_for_exit() != 0
    assert "XDG_STATE_HOME" in gateway.log and "Traceback" not in gateway.log

    named = {each: each for each in ("witness_file", "signing_key_file", "data_key_file")}
    gateway.write_config(base_config(journal=named))
    assert gateway.start().agent.propose("refund", refund()).status_code == 200


@pytest.mark.skipif(not Path("/proc/self/mountinfo").exists(), reason="the image is Linux")
def test_container_keeps_no_key_outside_a_volume(gateways, tmp_path):
    unmounted = f"/effectgate-test-{os.getpid()}"
    env = {"XDG_STATE_HOME": unmounted, "EFFECTGATE_STATE_NEEDS_VOLUME": "1"}
    gateway = gateways(env=env, start=False)
    assert gateway.launch().wait_for_exit() != 0
    assert f"mount a volume at {unmounted}" in gateway.log
    assert not Path(unmounted).exists()
