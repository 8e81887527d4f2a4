"""Getting operations into the states that an operator is called for."""

from tests.support.configs import (
    FREE_LIMIT,
    base_config,
    principal,
    refund,
    refund_tool,
    resource_tool,
)


def config(**overrides):
    """`refund` gives up soon on a failing probe, and `deploy` at once on a lost reply."""
    made = base_config(
        tools={
            "refund": refund_tool(validation={"attempts": 2}),
            "deploy": resource_tool(step={"reconcile": None}),
        },
        **overrides,
    )
    made["principals"].append(principal("on-call", "*", ["operator", "approver"]))
    return made


def awaiting_approval(gateway, number=1, **arguments):
    reply = gateway.agent.propose("refund", refund(number, FREE_LIMIT + 1, **arguments))
    assert reply.json()["state"] == "awaiting_approval"
    return reply.json()


def unknown(gateway, target, name="checkout", body="internal error", value="v42"):
    """It took effect, and the target answered 500."""
    target.answer(500, body, commit=True)
    reply = gateway.agent.propose("deploy", {"name": name, "value": value})
    return gateway.agent.wait_for_handoff(reply)


def outage(gateway, target, failing=3, queued=4, status=503):
    """The target fails until it is released. Gives the handoffs, and the calls that wait."""
    target.answer(status, times=None)
    target.lookups_down()

    def deploy(name):
        return gateway.agent.propose("deploy", {"name": name, "value": "v42"}, wait=0)

    lost = [gateway.agent.wait_for_handoff(deploy(f"lost-{each}")) for each in range(failing)]
    waiting = [deploy(f"queued-{each}") for each in range(queued)]
    return lost, [gateway.agent.wait_until(each, lambda op: op["reasons"]) for each in waiting]


def unchecked(gateway, number=3):
    """It applied. Call it while the target's lookups are down."""
    return gateway.agent.wait_for_handoff(gateway.agent.propose("refund", refund(number), wait=0))


def refuted(gateway, target, number=2):
    target.lie()
    return gateway.agent.wait_for_handoff(gateway.agent.propose("refund", refund(number)))


def contested_task(gateway, statement="Errors began an hour before the deploy."):
    opening = {
        "objective": "Find and fix the checkout errors",
        "budget": {"operations": 5, "tokens": 50_000},
        "questions": ["root_cause"],
    }
    task = gateway.agent.request("POST", "/v1/tasks", json=opening).json()
    path = f"/v1/tasks/{task['id']}"
    for observation in (
        {"source": "deploy-log", "statement": "v42 went out at 02:10.", "supports": "bad_deploy"},
        {"source": "metrics", "statement": statement, "contradicts": "bad_deploy"},
    ):
        assert gateway.agent.request("POST", f"{path}/observations", json=observation).is_success
    return task


def exhausted_task(gateway):
    opening = {"objective": "Reconcile last month's invoices", "budget": {"tokens": 20_000}}
    task = gateway.agent.request("POST", "/v1/tasks", json=opening).json()
    gateway.agent.request("POST", f"/v1/tasks/{task['id']}/usage", json={"tokens": 20_480})
    return task


def every_page(gateway, target):
    """The address of each kind of page, with something on it."""
    task = contested_task(gateway)
    verified = gateway.agent.propose("refund", refund(9), task_id=task["id"]).json()
    claim = {"statement": "Fixed by rolling back."}
    operations = {
        "verified": verified,
        "unknown": unknown(gateway, target),
        "refuted": refuted(gateway, target),
        "awaiting": awaiting_approval(gateway),
    }
    gateway.agent.request("POST", f"/v1/tasks/{task['id']}/claims", json=claim)
    spent = exhausted_task(gateway)
    return {
        "overview": "/console",
        **{
            name: f"/console/{name}"
            for name in ("approvals", "operations", "tasks", "report", "sign-in")
        },
        **{name: f"/console/operations/{each['id']}" for name, each in operations.items()},
        "task": f"/console/tasks/{task['id']}",
        "exhausted": f"/console/tasks/{spent['id']}",
        "missing": "/console/operations/op_0",
    }
