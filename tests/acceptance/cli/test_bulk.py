"""Bulk actions from the command line and from the Python clients."""

import asyncio
import json
import os
import pty
import subprocess
from contextlib import closing

import httpx2
import pytest

from effectgate.client import AsyncClient, Client, Refused, bulk
from tests.integration.client.world import World
from tests.support.configs import token_of
from tests.support.gateway import EFFECTGATE, Gateways
from tests.support.leftovers import awaiting_approval, config, handed_off
from tests.support.target import Target
from tests.support.waiting import PATIENCE_S


@pytest.fixture(scope="module")
def own_world(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bulk")
    with Target() as target, closing(Gateways(folder, target.env)) as gateways:
        yield World(gateways(config()), target)


@pytest.fixture
def world(own_world, monkeypatch):
    """Nothing is unsettled at the start, and a client's request holds two operations at most."""
    monkeypatch.setattr(bulk, "MOST_IN_BULK", 2)
    operator = own_world.gateway.operator
    for each in operator.operations(unresolved=True):
        operator.act(each, "resolve", finding="close", evidence="the test is over")
    return own_world


def states(world, ids):
    return [world.gateway.operator.get(each)["state"] for each in ids]


def test_it_changes_nothing_until_it_is_told_to_and_then_pages_through_the_set(cli, world):
    stuck = [handed_off(world.gateway, world.target, "retried") for _ in range(5)]
    command = ("operator", "resume", "--service", "payments-api", "--handed-off")
    before = len(world.target.mutations)

    shown = cli(*command, "--dry-run", "--yes").stdout
    assert all(each in shown for each in stuck)
    assert "5  payments-api  outcome_unknown  retries_exhausted, handed off" in shown
    assert "Add --yes" in cli(*command, status=2, stdin="y\n").stderr
    assert json.loads(cli(*command, "--json", status=2).stdout)["results"] is None
    assert len(world.target.mutations) == before

    assert "Older ones may match too" in cli(*command, "--yes", "--limit", "1").stdout
    world.gateway.operator.wait_for_state(stuck[-1], "outcome_verified")
    assert len(world.target.mutations) == before + 1
    printed = json.loads(cli(*command, "--yes", "--json").stdout)
    assert [each["id"] for each in printed["preview"]["items"]] == stuck[-2::-1]
    assert printed["results"]["counts"] == {"done": 4}
    for each in stuck:
        world.gateway.operator.wait_for_state(each, "outcome_verified")
    assert "There are no operations to resume." in cli(*command, "--yes").stdout
    assert len(world.target.mutations) == before + 5


def test_a_refusal_is_shown_with_the_other_results_and_fails_the_command(cli, world):
    barred = handed_off(world.gateway, world.target, "retried")
    others = [handed_off(world.gateway, world.target, "blind") for _ in range(2)]
    assert "Of 3 operations: 3 done." in cli("operator", "accept", "--handed-off", "--yes").stdout
    assert barred in cli("operator", "ops", "--accepted-by", "operator").stdout
    halt = world.gateway.fleet_operator.halt(subject="operator", tool="retried")

    finding = ("--finding", "close", "--evidence", "cannot tell")
    shown = cli("operator", "resolve", "--accepted-by", "operator", *finding, "--yes", status=1)

    world.gateway.fleet_operator.unhalt(halt)
    assert f"{barred}  refused    halted: " in shown.stdout
    assert "Of 3 operations: 2 done, 1 refused." in shown.stdout
    assert states(world, [barred, *others]) == ["outcome_unknown", *["closed_unverified"] * 2]


@pytest.mark.parametrize(
    "words",
    [
        "cancel --yes",
        "cancel ID --dry-run",
        "cancel ID --tool refund",
        "resume --unresolved --yes --wait 0s",
        "resolve --unresolved --yes --finding close --evidence seen --attempt att_1",
        "resolve --unresolved --yes --finding applied --evidence seen --result 1",
    ],
)
def test_a_command_that_is_for_neither_one_nor_many_changes_nothing(cli, world, words):
    waiting = awaiting_approval(world.gateway)
    cli("operator", *words.replace("ID", waiting).split(), status=2)
    assert states(world, [waiting]) == ["awaiting_approval"]


@pytest.mark.parametrize(("answer", "state"), [("y", "cancelled"), ("", "awaiting_approval")])
def test_at_a_terminal_it_asks_and_takes_only_what_it_showed(world, answer, state):
    shown = awaiting_approval(world.gateway)
    url, token = world.settings("operator")
    env = {**os.environ, "EFFECTGATE_URL": url, "EFFECTGATE_TOKEN": token}
    ours, theirs = pty.openpty()
    streams = {"stdin": theirs, "stderr": theirs, "stdout": subprocess.PIPE}
    command = [*EFFECTGATE, "cancel", "--tool", "refund", "--json"]
    with (
        subprocess.Popen(command, env=env, **streams) as process,
        os.fdopen(ours, "r+b", 0) as terminal,
    ):
        os.close(theirs)
        screen = b""
        while b"Cancel 1 operation?" not in screen:
            screen += terminal.read(4096)
        later = awaiting_approval(world.gateway)
        terminal.write(f"{answer}\n".encode())
        printed = json.loads(process.communicate(timeout=PATIENCE_S)[0])

    assert shown in screen.decode()
    assert (process.returncode, bool(printed["results"])) == ((0, True) if answer else (1, False))
    assert states(world, [shown, later]) == [state, "awaiting_approval"]


def test_the_asynchronous_client_previews_and_acts(world):
    waiting = [awaiting_approval(world.gateway) for _ in range(3)]

    async def cancel_all():
        async with AsyncClient(*world.settings("operator")) as client:
            with pytest.raises(Refused, match="give a filter"):
                await client.preview_bulk("cancel", service=None, unresolved=False)
            with pytest.raises(ValueError, match="not a bulk action"):
                await client.preview_bulk("approve", unresolved=True)
            preview = await client.preview_bulk("cancel", state="awaiting_approval")
            return await client.perform_bulk("cancel", preview["items"], {"reason": "too late"})

    assert asyncio.run(cancel_all())["counts"] == {"done": 3}
    assert states(world, waiting) == ["cancelled"] * 3


def test_a_request_that_fails_midway_hides_no_earlier_result(world):
    waiting = [awaiting_approval(world.gateway) for _ in range(5)]
    tokens = [token_of("operator")]
    with Client(world.gateway.url, lambda: tokens[-1]) as client:
        items = client.preview_bulk("cancel", unresolved=True)["items"]
        results = client.perform_bulk("cancel", items, on_progress=lambda _: tokens.append("x" * 9))
        with pytest.raises(Refused, match="unauthenticated"):
            client.perform_bulk("cancel", items)

    assert results["counts"] == {"done": 2, "not_tried": 3}
    assert "unauthenticated" in results["items"][2]["detail"]
    assert states(world, waiting) == [*["awaiting_approval"] * 3, *["cancelled"] * 2]


def test_the_client_sends_again_what_was_not_tried_and_stops_at_a_lost_reply():
    items = [{"id": name, "fingerprint": "f"} for name in "abc"]
    plan = bulk.perform("cancel", items, {}, None)
    next(plan)
    answered = [{"id": "a", "result": "done"}, *({"id": x, "result": "not_tried"} for x in "bc")]

    again = plan.send(httpx2.Response(200, json={"items": answered, "counts": {}}))
    with pytest.raises(StopIteration) as finished:
        plan.send(httpx2.ReadError("the connection was reset"))

    assert again.body["operations"] == items[1:]
    assert finished.value.value["counts"] == {"done": 1, "unknown": 2}


def test_a_mistyped_filter_is_refused_and_changes_nothing(cli, world):
    stuck = handed_off(world.gateway, world.target, "retried")
    cancel = ("operator", "cancel", "--yes", "--service")
    assert "did you mean `payments-api`" in cli(*cancel, "payment-api", status=1).stderr
    assert "only once" in cli(*cancel, "other", "--service", "payments-api", status=2).stderr
    as_a_note = cli(*cancel, "payments-api", "--reason", "retries_exhausted", status=2)
    assert "--reason-code retries_exhausted" in as_a_note.stderr
    assert [each["code"] for each in world.gateway.operator.get(stuck)["reasons"]] == [
        "retries_exhausted"
    ]


def test_resume_skips_what_it_would_only_hand_off_again(cli, world):
    handed_off(world.gateway, world.target, "blind")
    shown = cli("operator", "resume", "--handed-off", "--yes").stdout
    assert "There are no operations to resume" in shown
    assert "Skipped 1 more, because they have no lookup" in shown
