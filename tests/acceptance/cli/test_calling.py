"""`effectgate call`, and how any command ends when something is wrong."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.integration.client.relay import LOSE, PASS, relay
from tests.support.configs import APPROVED_LIMIT, FREE_LIMIT
from tests.support.ports import Port
from tests.support.waiting import eventually


def words(arguments):
    return [f"{name}={value}" for name, value in arguments.items()]


def test_values_are_typed_by_the_schema_and_a_second_run_says_how_to_repeat(world, cli):
    change = world.change("007") | {"name": "1e3"}
    first = json.loads(cli("agent", "call", "set", *words(change), "--json").stdout)
    assert first["manifest"]["arguments"] == change
    again = cli("agent", "call", "set", *words(change), status=1)
    assert again.stdout.startswith(
        f"This call was not sent. The earlier call's summary:\n{first['summary']}"
    )
    assert json.loads(again.stdout.partition("Its result")[2]) == first["result"]
    assert again.stderr.endswith(f"add --repeat-of {first['id']}\n")
    assert len(world.effects(change)) == 1
    cli("agent", "call", "set", *words(change), "--repeat-of", first["id"])
    assert len(world.effects(change)) == 2


@pytest.mark.parametrize("piped", [False, True])
def test_a_long_value_is_read_from_a_file_or_standard_input(world, cli, tmp_path, piped):
    change, file = world.change("é=1\r\n" * 30_000), tmp_path / "a=b.txt"
    file.write_bytes(change["value"].encode("utf-8-sig"))
    source, stdin = ("-", file.read_bytes()) if piped else (file, None)
    given = f"name={change['name']}", "--from-file", f"value={source}"
    made = json.loads(cli("agent", "call", "set", *given, "--json", stdin=stdin).stdout)
    assert made["manifest"]["arguments"] == change
    assert [each["value"] for each in world.effects(change)] == [{"value": change["value"]}]


@pytest.mark.parametrize(
    ("given", "stdin", "said"),
    [
        ("--from-file value=no-such-file", b"", "cannot read value from no-such-file"),
        ("--from-file value=-", "text".encode("utf-16"), "not UTF-8"),
        ("--from-file value", b"", "NAME=FILE"),
        ("--from-file value=- --from-file name=-", b"x", "only one value"),
        ("--from-file value=- value=x", b"x", "must be given only once"),
    ],
)
def test_a_value_that_cannot_be_read_is_a_usage_error(cli, given, stdin, said):
    assert said in cli("agent", "call", "set", *given.split(), stdin=stdin, status=2).stderr


def test_only_a_200_exits_0(world, cli):
    def call(tool, arguments, status):
        return cli("agent", "call", tool, *words(arguments), status=status).stdout

    assert "Reported result, not verified" in call("unprobed", world.change(), 0)
    assert "Nothing was sent" in call("refund", world.refund(APPROVED_LIMIT + 1), 1)
    assert "effectgate approve op_" in call("refund", world.refund(FREE_LIMIT + 1), 3)
    world.target.lie()
    assert "validation_failed" in call("hasty", world.refund(), 1)
    world.target.answer(422, {"error": "the card has expired"})
    assert "the card has expired" in call("refund", world.refund(), 1)
    world.target.drop_reply()
    assert "outcome_unknown" in call("blind", world.change(), 3)


def test_a_wait_shows_progress_and_goes_through_an_approval(world, cli):
    refund, approver = world.refund(FREE_LIMIT + 1), world.gateway.approver
    with relay(world.gateway) as network, ThreadPoolExecutor(1) as pool:
        command = "call", "refund", *words(refund), "--wait", "30s", "--json"
        running = pool.submit(cli, "agent", *command, url=network.url)
        eventually(lambda: len(network.requests) > 2, "the command to look again")
        approver.approve(approver.operations(state="awaiting_approval")[0])
        result = running.result()
    assert json.loads(result.stdout)["verified"]
    assert result.stderr.count("is awaiting_approval: it needs 1 approval") == 1


@pytest.mark.parametrize(
    ("subject", "command", "status", "said"),
    [
        ("nobody", ["ops"], 1, "unauthenticated"),
        ("agent", ["halt", "--reason", "r"], 1, "forbidden"),
        ("agent", ["call", "refnud"], 1, "unknown_tool"),
        ("agent", ["call", "refund", "amount=many"], 1, "invalid_arguments"),
        ("agent", ["call", "refund", "amount"], 2, "name=value"),
        ("agent", ["call", "refund", "--key", ""], 2, "a key is"),
        ("agent", ["explain", "op_0"], 1, "not_found"),
        ("agent", ["explain", "../halts"], 2, "is not an id"),
        ("agent", ["ops", "--state", "done"], 1, "state"),
        ("operator", ["halt", "--reason", "r", "--service", ""], 1, "service"),
    ],
)
def test_an_error_is_one_line(cli, subject, command, status, said):
    result = cli(subject, *command, status=status)
    [line] = result.stderr.splitlines()
    assert said in line
    assert not result.stdout


def test_a_refusal_is_json_when_asked(cli):
    assert json.loads(cli("agent", "call", "x", "--json", status=1).stdout)["status"] == 404


def test_a_missing_or_silent_gateway_is_told_apart_from_a_lost_reply(world, cli, monkeypatch):
    monkeypatch.setattr("effectgate.client.exchange._FIRST_PAUSE_S", 0.001)
    assert "set EFFECTGATE_URL" in cli("agent", "ops", url="", status=2).stderr
    port = Port()
    assert (
        "no answer" in cli("agent", "ops", url=f"http://127.0.0.1:{port.number}", status=1).stderr
    )
    port.close()

    change = world.change()
    with relay(world.gateway, PASS, LOSE) as network:
        lost = cli("agent", "call", "append", *words(change), url=network.url, status=3)
    assert "may have been carried out" in lost.stderr
    with relay(world.gateway, PASS, LOSE) as network:
        cli("agent", "call", "append", *words(change), "--key", "k", url=network.url)
    assert len(world.effects(change)) == 2
