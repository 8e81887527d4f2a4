"""A claim is judged by verified operations and pinned probes, never by what it says."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from effectgate.config import ConfigError, load_config
from tests.acceptance.tasks.calls import claim, look, open_task, post, refusal, verdicts
from tests.support.configs import FREE_LIMIT, base_config, refund, refund_tool


def test_claim_needs_verified_operations_and_settles_no_question(gateways, target):
    listing = {"target": "payments-readonly", "path": "/resources"}
    probe = {
        "name": "each",
        "for_each": "args.names",
        "call": listing,
        "expect": "has(response.body)",
    }
    kinds = {"default": {"questions": ["root_cause"]}, "list": {"validation": {"probes": [probe]}}}
    tool = refund_tool(validation={"within": "2s", "attempts": 1})
    gateway = gateways(base_config(tools={"refund": tool}, task_kinds=kinds))
    agent, task = gateway.agent, open_task(gateway.agent)
    assert not claim(agent, task)["supported"]
    assert verdicts(claim(agent, open_task(agent, kind="list", input={"names": []}))) == {
        "each": "inconclusive"
    }

    target.answer(400)
    failed = agent.propose("refund", refund(1), task_id=task).json()
    down = target.lookups_down()
    unchecked = agent.propose("refund", refund(2), task_id=task).json()
    assert claim(agent, task)["unconfirmed"] == [
        f"operation {unchecked['id']} (refund) is applied_unverified",
        f"operation {failed['id']} (refund) is failed",
    ]

    down.release()
    agent.act(unchecked, "revalidate")
    agent.wait_for_state(unchecked, "outcome_verified")
    another_effect = refund(1, amount=1, return_id="another")
    assert agent.propose("refund", another_effect, task_id=task).status_code == 200
    assert claim(agent, task)["unconfirmed"] == [f"operation {failed['id']} (refund) is failed"]
    assert agent.propose("refund", refund(1), task_id=task).status_code == 200
    judged = claim(agent, task)
    assert (judged["supported"], judged["open_questions"]) == (True, ["root_cause"])
    assert "root_cause" in judged["summary"]
    answer = {"question": "root_cause", "answer": "a double charge"}
    assert post(agent, task, "answers", **answer).status_code == 403
    (question,) = post(gateway.operator, task, "answers", **answer).json()["questions"]
    assert (question["state"], question["by"]) == ("resolved", "operator")

    post(gateway.approver, task, "observations", contradicts="root_cause")
    assert look(agent, task)["state"] == "open"
    gateway.operator.halt(subject="agent")
    assert refusal(post(agent, task, "claims")) == (503, "halted")
    assert gateway.run("journal", "verify").returncode == 0


@pytest.mark.parametrize("rejected_by", ["target", "approver"])
def test_smaller_refund_does_not_make_good_a_rejected_one(gateways, target, rejected_by):
    gateway = gateways()
    agent, task = gateway.agent, open_task(gateway.agent)
    if rejected_by == "target":
        target.answer(400)
        first = agent.propose("refund", refund(amount=500), task_id=task).json()
    else:
        asked = agent.propose("refund", refund(amount=FREE_LIMIT + 1), task_id=task)
        first = gateway.approver.reject(asked).json()
    smaller = agent.propose("refund", refund(amount=1), task_id=task)
    if rejected_by == "approver":
        gateway.approver.approve(smaller)
    agent.wait_for_state(smaller, "outcome_verified")

    judged = claim(agent, task)

    assert [each["amount"] for each in target.refunds] == [1]
    assert judged["unconfirmed"] == [f"operation {first['id']} (refund) is {first['state']}"]
    assert (judged["supported"], look(agent, task)["state"]) == (False, "open")


@pytest.mark.parametrize("redact", [[], ["return_id"]], ids=["plain", "encrypted"])
def test_accepted_task_reopens_when_a_verified_result_no_longer_holds(gateways, target, redact):
    gateway = gateways(base_config(tools={"refund": refund_tool(redact=redact)}))
    agent, task = gateway.agent, open_task(gateway.agent)
    done = agent.propose("refund", refund(), task_id=task).json()
    assert claim(agent, task)["supported"]
    gateway.operator.act(done, "revalidate")
    assert look(agent, task)["state"] == "accepted"

    target.answer(200, {"data": [{**target.refunds[0], "status": "failed"}]}, method="GET")
    assert gateway.operator.act(done, "revalidate").json()["state"] == "validation_failed"

    reopened = look(agent, task)
    assert (reopened["state"], reopened["evidence"][0]["about"]) == ("open", done["id"])
    assert claim(agent, task)["unconfirmed"] == [
        f"operation {done['id']} (refund) is validation_failed"
    ]
    assert gateway.run("journal", "verify").returncode == 0


def test_reload_during_a_claim_cannot_point_its_probes_elsewhere(gateways, target, tmp_path):
    def config(root):
        listing = {"target": "payments-readonly", "path": "/resources"}
        probes = [
            {"name": "up", "call": listing, "expect": "has(response.body)"},
            {"name": "done", "call": {"target": "work", "path": "a"}, "expect": "response.exists"},
        ]
        validation = {"within": "15s", "interval": "50ms", "probes": probes}
        targets = {"work": {"file": {"root": str(tmp_path / root)}}}
        return base_config(targets=targets, task_kinds={"default": {"validation": validation}})

    for root in ("pinned", "other"):
        (tmp_path / root).mkdir()
    (tmp_path / "other" / "a").touch()
    gateway = gateways(config("pinned"))
    with ThreadPoolExecutor(1) as pool:
        judging = pool.submit(claim, gateway.agent, open_task(gateway.agent))
        target.wait_for_lookups(1)
        assert gateway.reload(config("other"))
        judged = judging.result()
    assert (judged["supported"], verdicts(judged)["done"]) == (False, "inconclusive")


@pytest.mark.parametrize(
    ("probe", "cause"),
    [
        ("expect: item == response.text", "`item` cannot be used here"),
        ("expect: response.exists, for_each: '${args.fils}'", "args.fils"),
        ("expect: response.exists, for_each: 'a${args.files}'", "gives a list"),
        ("expect: 'true'", "must use `response`"),
    ],
)
def test_a_probe_that_could_not_work_is_refused_at_load(tmp_path, probe, cause):
    file = tmp_path / "effectgate.yaml"
    file.write_text(
        "targets: {files: {file: {root: .}}}\n"
        "task_kinds:\n  fix:\n    input_schema: {properties: {files: {}}}\n"
        f"    validation: {{probes: [{{name: p, call: {{target: files, path: a}}, {probe}}}]}}\n"
    )
    with pytest.raises(ConfigError) as raised:
        load_config(file)
    assert cause in str(raised.value)
