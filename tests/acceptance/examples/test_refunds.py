"""The two refund examples, against services that keep a ledger."""

from urllib.parse import parse_qsl

import pytest

from effectgate.lab.messages import Reply, refusal
from tests.support.target import Target


def refund(number, amount=500, **more):
    return {"charge": f"ch_{number}", "return_id": "rma_1", "amount": amount, **more}


def test_each_refund_is_made_once_and_only_within_the_grants(example, target):
    gateway = example("refunds")

    assert gateway.agent.propose("refund", refund(1)).json()["state"] == "outcome_verified"
    assert gateway.agent.propose("refund", refund(1), key="new").json()["replayed"]
    assert gateway.agent.propose("refund", refund(1, 600)).json()["code"] == "effect_conflict"

    target.drop_reply()
    assert gateway.agent.propose("refund", refund(2)).json()["state"] == "outcome_verified"

    assert gateway.agent.propose("refund", refund(3, 500_001)).status_code == 403
    large = gateway.agent.propose("refund", refund(4, 20_000))
    assert large.json()["state"] == "awaiting_approval"
    assert len(target.mutations) == 2
    gateway.approver.approve(large)
    gateway.agent.wait_for_state(large, "outcome_verified")

    made = [(each["charge"], each["amount"]) for each in target.refunds]
    assert made == [("ch_1", 500), ("ch_2", 500), ("ch_4", 20_000)]
    assert len(target.mutations) == 3


class FormPayments(Target):
    """The three refund routes that the example uses, in the shape of Stripe's."""

    status = "succeeded"

    def route(self, request, effects):
        refunds = [each.data for each in effects]
        match request.method, *request.path.split("/")[1:]:
            case "POST", "v1", "refunds":
                return self._create(f"re_{len(refunds) + 1}", request)
            case "GET", "v1", "refunds":
                found = [each for each in refunds if each["charge"] == request.query["charge"]]
                data = [*found[::-1], {"id": "re_by_hand", "metadata": None}]
                return Reply(200, {"object": "list", "data": data, "has_more": False})
            case "GET", "v1", "refunds", wanted:
                for each in refunds:
                    if each["id"] == wanted:
                        return Reply(200, each)
        return refusal(404, "not found")

    def _create(self, refund_id, request):
        if request.headers["content-type"] != "application/x-www-form-urlencoded":
            return refusal(400, "send a form")
        form = form_of(request)
        made = {
            "object": "refund",
            "id": refund_id,
            "charge": form["charge"],
            "amount": int(form["amount"]),
            "metadata": {"operation": form["metadata[operation]"]},
            "status": self.status,
        }
        return Reply(200, made, effect=made)


def form_of(request):
    return dict(parse_qsl(request.body.decode(), keep_blank_values=True))


@pytest.fixture
def stripe():
    with FormPayments(deduplicate=True) as service:
        yield service


@pytest.fixture
def gateway(example, stripe):
    env = {"STRIPE_URL": stripe.url, "STRIPE_KEY": stripe.key, "STRIPE_READ_KEY": stripe.read_key}
    return example("refunds-stripe", env=env)


@pytest.fixture
def agent(gateway):
    return gateway.agent


def test_only_an_operations_own_settled_refund_verifies_it(agent, stripe):
    the_form_has_a_reason_only_when_one_is_given(agent, stripe)

    stripe.drop_reply()
    found = agent.propose("refund", refund(2, return_id="rma_2")).json()
    assert (found["verified"], found["result"]["id"], len(stripe.mutations)) == (True, "re_3", 3)

    # Two refunds of this charge and amount exist, and neither stands in for the lost one.
    stripe.drop_request()
    resent = agent.propose("refund", refund(2, return_id="rma_3")).json()
    assert (resent["verified"], resent["result"]["id"], len(stripe.refunds)) == (True, "re_4", 4)

    stripe.status = "failed"
    assert agent.propose("refund", refund(3)).json()["state"] == "validation_failed"


def the_form_has_a_reason_only_when_one_is_given(agent, stripe):
    plain = agent.propose("refund", refund("1&amount=9")).json()
    explained = agent.propose("refund", refund(2, reason="duplicate")).json()

    assert plain["verified"] and explained["verified"]
    assert [form_of(each) for each in stripe.mutations] == [
        {"charge": "ch_1&amount=9", "amount": "500", "metadata[operation]": plain["id"]},
        {
            "charge": "ch_2",
            "amount": "500",
            "metadata[operation]": explained["id"],
            "reason": "duplicate",
        },
    ]


def test_a_refund_that_fails_after_it_was_verified_is_caught_by_revalidate(gateway, stripe):
    agent, operator = gateway.agent, gateway.operator
    settled = agent.propose("refund", refund(1)).json()
    assert settled["state"] == "outcome_verified"

    stripe.effects[0].data["status"] = "failed"
    operator.act(settled, "revalidate")
    failed = operator.wait_for_state(settled, "validation_failed")
    assert failed["handoff"] and not failed["verified"]
    assert len(stripe.mutations) == 1
