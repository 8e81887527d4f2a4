"""What the client does when the network between it and the gateway fails."""

import pytest

from effectgate.client import AsyncClient, Client, NoAnswer, Unsettled
from effectgate.client.exchange import TRIES
from effectgate.lab.messages import Reply
from tests.integration.client.relay import LOSE, PASS, relay
from tests.support.configs import FREE_LIMIT, token_of
from tests.support.ports import Port
from tests.support.waiting import PATIENCE_S


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr("effectgate.client.exchange._FIRST_PAUSE_S", 0.001)
    monkeypatch.setattr("effectgate.client.settling._BETWEEN_LOOKS_S", 0.001)


def problem(status, code):
    return Reply(status, {"status": status, "code": code, "detail": "scripted"})


def keys(network):
    return [each.headers.get("idempotency-key") for each in network.requests]


MISHAPS = LOSE, Reply(502, "Bad Gateway"), problem(503, "journal_unavailable")


def test_one_key_is_kept_across_retries(world):
    change = world.change()
    with relay(world.gateway, *MISHAPS) as network, Client(network.url, token_of("agent")) as agent:
        assert agent.call("append", change)["replayed"]
        assert keys(network) == keys(network)[:1] * 4
        assert len(world.effects(change)) == 1
        agent.call("append", change)
    assert len(world.effects(change)) == 2, "another call has another key"


@pytest.mark.anyio
async def test_the_asynchronous_client_keeps_its_key_too(world):
    change = world.change()
    with relay(world.gateway, *MISHAPS) as network:
        async with AsyncClient(network.url, token_of("agent")) as agent:
            assert (await agent.call("append", change))["replayed"]
    assert len(world.effects(change)) == 1


@pytest.mark.parametrize(
    "fates",
    [[LOSE] * TRIES, [LOSE, problem(503, "halted")], [Reply(200, "<html>")], [Reply(200, {})]],
    ids=["every reply lost", "a later try refused", "not JSON", "not an operation"],
)
def test_doubt_is_raised_with_the_key_that_settles_it(world, fates):
    change = world.change()
    with relay(world.gateway, *fates) as network, Client(network.url, token_of("agent")) as agent:
        with pytest.raises(NoAnswer, match="may have been carried out") as caught:
            agent.call("append", change)
        assert len(network.requests) == len(fates)
        assert agent.call("append", change, key=caught.value.key)["replayed"]
    assert len(world.effects(change)) == 1


def test_a_request_with_no_key_is_not_sent_twice(world):
    change = world.change()
    with relay(world.gateway, LOSE) as network, Client(network.url, token_of("agent")) as agent:
        with pytest.raises(NoAnswer) as caught:
            agent.call("append", change, key=False)
        assert caught.value.may_have_arrived
    assert keys(network) == [None]
    assert len(world.effects(change)) == 1


def test_a_token_file_is_read_for_each_try_and_losing_it_keeps_the_doubt(
    world, tmp_path, monkeypatch
):
    file = tmp_path / "token"
    file.write_text(f"\ufeff{token_of('agent')}\r\n", encoding="utf-8")
    monkeypatch.delenv("EFFECTGATE_TOKEN", raising=False)
    monkeypatch.setenv("EFFECTGATE_TOKEN_FILE", str(file))
    with (
        relay(world.gateway, file.unlink) as network,
        Client(network.url) as agent,
        pytest.raises(NoAnswer, match=r"token cannot be read.*may have been carried out"),
    ):
        agent.call("append", world.change())


def test_a_redirect_is_not_followed(world):
    moved = Reply(307, headers={"Location": f"{world.gateway.url}/v1/tools"})
    with (
        relay(world.gateway, moved) as network,
        Client(network.url, token_of("agent")) as agent,
        pytest.raises(NoAnswer, match="HTTP 307"),
    ):
        agent.tools()


def test_a_gateway_that_was_never_reached_leaves_no_doubt():
    port = Port()
    with Client(f"http://127.0.0.1:{port.number}", "t") as agent, pytest.raises(NoAnswer) as caught:
        agent.call("append", {})
    port.close()
    assert not caught.value.may_have_arrived


def test_a_wait_outlives_an_outage(world):
    refund = world.refund(FREE_LIMIT + 1)
    outage = [LOSE] * TRIES + [problem(503, "policy_unavailable")]
    with (
        relay(world.gateway, PASS, *outage) as network,
        Client(network.url, token_of("agent")) as agent,
    ):
        approve = world.gateway.approver.approve
        assert agent.call("refund", refund, wait_s=PATIENCE_S, on_progress=approve)["verified"]
    assert len(world.effects(refund)) == 1


def test_a_token_that_expires_during_a_wait_does_not_hide_the_operation(world):
    tokens = [token_of("agent")]
    with Client(world.gateway.url, lambda: tokens[-1]) as agent, pytest.raises(Unsettled) as caught:
        agent.call(
            "refund",
            world.refund(FREE_LIMIT + 1),
            wait_s=PATIENCE_S,
            on_progress=lambda _: tokens.append("expired"),
        )
    assert caught.value.__cause__.code == "unauthenticated"
