"""Counterevidence holds back what was planned without it, and repetition adds no weight."""

import pytest

from effectgate.lab.faults import Fault
from effectgate.lab.messages import Reply
from effectgate_journal.model.evidence import is_news, weights
from effectgate_journal.model.tasks import Observation
from tests.acceptance.operations.flags import flag, undoable_tools, values
from tests.acceptance.tasks.calls import codes, look, open_task, post, refusal
from tests.support.configs import FREE_LIMIT, base_config, refund, refund_tool

BUSY = Reply(429, None, {"Retry-After": "20"})


def test_proposal_made_before_a_contradiction_is_reviewed_before_dispatch(gateways, target):
    tool = refund_tool(step={"resend": {"within": "24h"}, "reconcile": None})
    gateway = gateways(base_config(tools={"refund": tool}))
    agent, approver = gateway.agent, gateway.approver
    task = open_task(agent)
    planned = agent.propose("refund", refund(1, FREE_LIMIT + 1), task_id=task).json()
    assert planned["manifest"]["evidence_revision"] == 0

    against = {"id": "o1", "source": "ledger", "contradicts": "overcharged"}
    first, again = (post(agent, task, "observations", **against) for _ in range(2))
    assert (first.status_code, again.status_code) == (201, 200)
    assert (again.json()["duplicate"], again.json()["evidence_revision"]) == (True, 1)
    assert refusal(post(agent, task, "observations", id="o1")) == (409, "wrong_state")
    assert refusal(post(agent, task, "observations", material=True)) == (403, "forbidden")
    assert post(agent, task, "observations", observed_at="noon").status_code == 400

    approver.approve(planned)
    gateway.restart(kill=True)
    assert codes(agent.act(planned, "resume", wait=1).json()) == ["stale_evidence"]
    assert agent.act(planned, "review", evidence_revision=1).status_code == 403
    post(gateway.operator, task, "observations", statement="a dispute is open", material=True)
    assert refusal(approver.act(planned, "review", evidence_revision=1)) == (409, "wrong_state")
    assert (agent.get(planned)["state"], target.mutations) == ("blocked", [])
    assert approver.act(planned, "review", evidence_revision=2).status_code == 200
    done = agent.wait_for_state(planned, "outcome_verified")
    assert (done["manifest_digest"], len(target.refunds)) == (planned["manifest_digest"], 1)

    # One that arrives while an attempt is out holds back the next attempt.
    held = target.inject(Fault(hold="before", drop=True, commit=False))
    recovering = agent.propose("refund", refund(2), task_id=task, wait=0).json()
    assert recovering["manifest"]["evidence_revision"] == 2
    target.wait_for_fault(held)
    post(agent, task, "observations", source="bank", contradicts=["overcharged"])
    held.release()
    stuck = agent.wait_until(recovering, lambda op: "stale_evidence" in codes(op))
    assert (stuck["state"], len(target.mutations)) == ("outcome_unknown", 2)
    gateway.operator.act(recovering, "review", evidence_revision=3)
    agent.wait_for_state(recovering, "outcome_verified")
    assert look(agent, task)["evidence"][0]["contradicting"] == 2


@pytest.mark.parametrize("where", ["same task", "another task", "no task"])
def test_proposing_again_does_not_shake_off_new_evidence(gateways, target, where):
    gateway = gateways()
    agent, task = gateway.agent, open_task(gateway.agent)
    held = agent.propose("refund", refund(amount=FREE_LIMIT + 1), task_id=task)
    post(gateway.operator, task, "observations", contradicts="overcharged")
    assert codes(agent.get(held)) == ["stale_evidence"]
    assert agent.act(held, "cancel").json()["state"] == "cancelled"

    task_id = {"same task": task, "another task": open_task(agent), "no task": None}[where]
    again = agent.propose("refund", refund(amount=500), task_id=task_id, wait=0)

    if where == "same task":
        agent.wait_until(again, lambda op: codes(op) == ["stale_evidence"])
        assert target.mutations == []
        gateway.approver.act(again, "review", evidence_revision=1)
    else:
        assert (again.json()["state"], target.mutations) == ("awaiting_approval", [])
        assert task in str(gateway.approver.get(again)["reasons"])
        gateway.approver.approve(again)
    agent.wait_for_state(again, "outcome_verified")
    assert len(target.refunds) == 1


@pytest.mark.parametrize("in_task", [True, False])
def test_review_of_one_call_does_not_cover_another_on_its_resource(gateways, target, in_task):
    gateway = gateways()
    agent, operator, task = gateway.agent, gateway.operator, open_task(gateway.agent)
    held, other = (
        agent.propose("refund", refund(amount=FREE_LIMIT + 1, return_id=name), task_id=task)
        for name in ("doubtful", "sound")
    )
    post(operator, task, "observations", contradicts="overcharged")
    assert operator.act(other, "review", evidence_revision=1).status_code == 200
    agent.act(held, "cancel")

    task_id = task if in_task else None
    again = agent.propose("refund", refund(return_id="doubtful"), task_id=task_id).json()

    assert target.mutations == []
    assert again["state"] == ("blocked" if in_task else "awaiting_approval")


def test_evidence_that_came_during_a_refused_attempt_is_not_shaken_off(gateways, target):
    gateway = gateways()
    agent, task = gateway.agent, open_task(gateway.agent)
    busy = target.inject(Fault(hold="before", commit=False, reply=BUSY))
    made = agent.propose("refund", refund(), task_id=task, wait=0)
    target.wait_for_fault(busy)
    post(gateway.operator, task, "observations", contradicts="overcharged")
    busy.release()
    agent.wait_for_state(made, "dispatch_pending")
    assert agent.act(made, "cancel").json()["state"] == "cancelled"

    again = agent.propose("refund", refund(), task_id=task).json()

    assert (target.refunds, codes(again)) == ([], ["stale_evidence"])


def test_compensating_again_does_not_shake_off_new_evidence(gateways, target):
    gateway = gateways(base_config(tools=undoable_tools()))
    agent, task = gateway.agent, open_task(gateway.agent)
    agent.propose("put", flag("v0"))
    made = agent.propose("set", flag("v1"), task_id=task)
    busy = target.inject(Fault(hold="before", commit=False, reply=Reply(429, None, {})))
    undoing = agent.act(made, "compensate", wait=0)
    target.wait_for_fault(busy)
    post(gateway.operator, task, "observations", contradicts="v0 was right")
    busy.release()
    agent.wait_until(undoing, lambda op: codes(op) == ["stale_evidence"])
    agent.act(undoing, "cancel")

    again = agent.act(made, "compensate")

    assert (values(target), codes(again.json())) == (["v0", "v1"], ["stale_evidence"])
    gateway.operator.act(again, "review", evidence_revision=1)
    agent.wait_for_state(again, "outcome_verified")


def test_nobody_can_take_the_id_that_a_contradiction_will_get(gateways):
    gateway = gateways()
    agent, against = gateway.agent, {"source": "monitor", "contradicts": "safe"}
    rehearsal, task = open_task(agent), open_task(agent)
    foreseen = post(agent, rehearsal, "observations", **against).json()["id"]

    post(agent, task, "observations", id=foreseen, statement="all is well")

    assert post(gateway.operator, task, "observations", **against).json()["evidence_revision"] == 1
    assert post(agent, task, "observations", id=foreseen, **against).json()["duplicate"]


def seen(name, source="model", **fields):
    return Observation(name, "agent", source, statement=f"about {name}", **fields)


def test_summaries_of_one_source_count_once_and_a_lone_contradiction_stays():
    log = seen("log", "logs", supports=("expired",))
    summaries = [
        seen(f"s{n}", f"model-{n}", supports=("expired",), derived_from=(parent,))
        for n, parent in enumerate(["log", "s0", "s1", "logs", "log"])
    ]
    lone = seen("probe", "tls", contradicts=("expired",))

    for order in ([log, *summaries, lone], [lone, *reversed(summaries), log]):
        weight = weights(order)["expired"]
        assert (weight.supporting, weight.contradicting) == ({"logs"}, {"tls"})
        assert len(weight.observations) == 7


def test_observations_that_derive_from_each_other_add_no_source():
    circle = [seen(a, supports=("x",), derived_from=(b,)) for a, b in ("ab", "ba")]
    assert weights(circle)["x"].supporting == set()


def test_only_a_new_contradiction_moves_the_revision():
    first = seen("a", contradicts=("x",))
    alias = Observation("b", "other", "model", statement="about a", contradicts=("x",))
    assert is_news(first, [])
    assert not is_news(alias, [first])
    assert not is_news(seen("c", supports=("x",)), [first])
    assert not is_news(seen("d", contradicts=("x",), derived_from=("a",)), [first])
    assert is_news(seen("e", contradicts=("y",), derived_from=("a",)), [first])
    assert is_news(seen("f", contradicts=("x",), derived_from=("a", "unseen")), [first])
