"""Other tests take the target's ledger as the truth, so it is checked here with no gateway."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest

from tests.support.callers import at_once
from tests.support.processes import Process


def client_of(url, key):
    return httpx2.Client(
        base_url=url, headers={"Authorization": f"Bearer {key}"}, trust_env=False, timeout=30
    )


@pytest.fixture
def client(target):
    with client_of(target.url, target.key) as client:
        yield client


@pytest.fixture
def background(target, client):
    with ThreadPoolExecutor(8) as pool:
        yield pool.submit
        target.release()


def send_refund(client, amount=500, **options):
    body = {"amount": amount, "reference": "op-1"}
    return client.post("/charges/ch%2F1/refunds", json=body, **options)


def look_up(client):
    return client.get("/refunds", params={"reference": "op-1"}).json()["data"]


def test_refund_is_found_by_its_reference_alone(target, client):
    made = send_refund(client).json()
    assert (made["charge"], made["amount"], made["status"]) == ("ch/1", 500, "succeeded")
    assert look_up(client) == target.refunds == [made]
    assert client.get(f"/refunds/{made['id']}").json() == made
    assert client.get("/refunds?reference=op-2").json() == {"data": []}


@pytest.mark.parametrize(("deduplicate", "effects"), [(False, 10), (True, 1)])
def test_key_is_honoured_only_when_asked(target, client, deduplicate, effects):
    target.deduplicate = deduplicate
    replies = at_once(lambda _: send_refund(client, headers={"Idempotency-Key": "k"}), range(10))
    assert len({reply.json()["id"] for reply in replies}) == len(target.effects) == effects


def test_only_the_mutation_key_refunds(target):
    with client_of(target.url, target.read_key) as reader, client_of(target.url, "x") as stranger:
        assert send_refund(reader).status_code == 403
        assert send_refund(stranger).status_code == 401
        assert reader.post("/lab/faults", json={"fault": "lie"}).status_code == 403
        assert look_up(reader) == []


@pytest.mark.parametrize("body", ["", "[]", '{"amount": true}', '{"amount": NaN}', "[" * 9999])
def test_bad_refund_is_refused_with_no_effect(target, client, body):
    assert client.post("/charges/c/refunds", content=body).status_code in (400, 422)
    assert target.effects == []


@pytest.mark.parametrize("method", ["POST", "PUT", "PATCH", "DELETE"])
def test_dropped_reply_leaves_its_effect(target, client, method):
    target.drop_reply()
    with pytest.raises(httpx2.RemoteProtocolError):
        client.request(method, "/resources/a?reference=r", json={"value": 1})
    [change] = client.get("/resources?reference=r").json()["data"]
    assert (change["method"], change["value"]) == (method, {"value": 1})
    assert client.get("/resources/a").status_code == (404 if method == "DELETE" else 200)


def test_faults_strike_in_order_by_route_and_occurrence(target, client):
    target.answer(500, path="/resources/*")
    target.answer(429, "slow down", {"retry-after": "7"}, skip=1, times=2)
    replies = [send_refund(client) for _ in range(4)]
    assert [reply.status_code for reply in replies] == [200, 429, 429, 200]
    assert (replies[1].text, replies[1].headers["Retry-After"]) == ("slow down", "7")
    assert len(target.effects) == 2


def test_lie_and_dropped_request_leave_no_effect(target, client):
    target.lie()
    target.drop_request()
    assert send_refund(client).json()["status"] == "succeeded"
    with pytest.raises(httpx2.RemoteProtocolError):
        send_refund(client)
    assert (len(target.mutations), target.effects) == (2, [])


@pytest.mark.parametrize(("hold", "while_held"), [("hold_request", 0), ("hold_reply", 3)])
def test_held_mutations_count_as_concurrent(target, client, background, hold, while_held):
    held = getattr(target, hold)(times=None)
    replies = [background(send_refund, client) for _ in range(3)]
    target.wait_for_fault(held, 3)
    assert len(look_up(client)) == while_held
    assert not any(reply.done() for reply in replies)
    held.release()
    assert [reply.result().status_code for reply in replies] == [200] * 3
    send_refund(client)
    assert (len(target.effects), target.peak_mutations) == (4, 3)


def test_lookups_fail_or_lag_until_released(target, client):
    down = target.lookups_down()
    send_refund(client)
    assert [client.get("/refunds").status_code for _ in range(2)] == [503, 503]
    down.release()
    target.lookups_lag()
    send_refund(client)
    assert len(look_up(client)) == 1
    target.release()
    assert len(look_up(client)) == 2


def test_stopped_target_refuses_and_comes_back_with_its_ledger(target, client):
    send_refund(client)
    target.stop()
    with pytest.raises(httpx2.TransportError):
        send_refund(client)
    with pytest.raises(httpx2.ConnectError):
        send_refund(client)
    target.start()
    assert len(look_up(client)) == 1


def test_payments_command_takes_faults_and_shows_its_ledger_over_http(tmp_path):
    service = Process(tmp_path / "log")
    argv = [sys.executable, "-m", "effectgate.lab.payments", "--port", "0"]
    service.spawn(argv, env={**os.environ, "PAYMENTS_KEY": "mine"})
    try:
        url = service.wait_for_log("listening on").split()[-1]
        with client_of(url, "mine") as client:
            for bad in {"fault": "explode"}, {"fault": "lie", "times": 0}, []:
                assert client.post("/lab/faults", json=bad).status_code == 422
            for fault in "lie", "drop_reply", "hold_reply":
                assert client.post("/lab/faults", json={"fault": fault}).status_code == 201
            assert send_refund(client, 1).status_code == 200
            with pytest.raises(httpx2.RemoteProtocolError):
                send_refund(client, 2)
            assert client.delete("/lab/faults").status_code == 200
            assert send_refund(client, 3).status_code == 200
            ledger = client.get("/lab/ledger").json()
    finally:
        service.kill()
    assert [refund["amount"] for refund in ledger["effects"]] == [2, 3]
    assert ledger["mutation_requests"] == 3
