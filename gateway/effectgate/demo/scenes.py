"""The demo's six scenes. Each fails unless the gateway and the ledger do what it says."""

import contextlib
from collections.abc import Callable
from functools import partial
from typing import Any

from effectgate.client import OperationError, Refused, Unsettled
from effectgate.demo.narration import note, tell
from effectgate.demo.stage import DemoFailed, Stage
from effectgate.lab.faults import Fault
from effectgate.lab.processes import PATIENCE_S
from effectgate.views.timeline import sentence
from effectgate.wire import Operation, State


def verified(stage: Stage) -> None:
    tell("agent", "Refund $25 of ch_1.")
    _expect("outcome_verified", lambda: stage.agent.call("refund", _refund("ch_1", 25)))
    _count(stage, "ch_1", requests=1, refunds=1)


def denied(stage: Stage) -> None:
    tell("agent", "Refund $9,000 of ch_2.")
    _expect("denied", lambda: stage.agent.call("refund", _refund("ch_2", 9_000)))
    _count(stage, "ch_2", requests=0, refunds=0)


def approved(stage: Stage) -> None:
    tell("agent", "Refund $1,200 of ch_3.")
    held = _expect("awaiting_approval", lambda: stage.agent.call("refund", _refund("ch_3", 1_200)))
    _count(stage, "ch_3", requests=0, refunds=0)
    tell("approver", f"I approve exactly this manifest: {held['manifest_digest'][:19]}...")
    stage.approver.approve(held["id"], held["manifest_digest"])
    _expect("outcome_verified", lambda: stage.agent.wait(held["id"], wait_s=PATIENCE_S))
    _count(stage, "ch_3", requests=1, refunds=1)


def crashed(stage: Stage) -> None:
    refund = _refund("ch_4", 40)
    lost = stage.payments.inject(Fault(hold="after", drop=True))
    tell("agent", "Refund $40 of ch_4.")
    with contextlib.suppress(Unsettled):
        stage.agent.call("refund", refund, key="return-4", wait_s=0)
    with stage.payments.changed:
        if not stage.payments.changed.wait_for(lambda: lost.hits, PATIENCE_S):
            raise DemoFailed("the payments service never saw the refund")
    note("The payments service makes the refund. Its reply never arrives.")
    stage.kill_gateway()
    lost.release()
    note("kill -9 the gateway, and start it again.")
    stage.start_gateway()
    tell("agent", "Refund $40 of ch_4. (Again.)")
    again = partial(stage.agent.call, "refund", refund, key="return-4", wait_s=PATIENCE_S)
    done = _expect("outcome_verified", again)
    for event in stage.agent.events(done["id"]):
        if event["type"] in ("attempt_finished", "looked_up"):
            tell("journal", sentence(event))
    _count(stage, "ch_4", requests=1, refunds=1)


def lied_to(stage: Stage) -> None:
    stage.payments.inject(Fault(commit=False))
    tell("agent", "Refund $15 of ch_5.")
    _expect("validation_failed", lambda: stage.agent.call("refund", _refund("ch_5", 15)))
    _count(stage, "ch_5", requests=1, refunds=0)


def halted(stage: Stage) -> None:
    tell("on-call", "Halt: payments is losing refunds.")
    stage.operator.halt("payments is losing refunds")
    tell("agent", "Refund $30 of ch_6.")
    try:
        stage.agent.call("refund", _refund("ch_6", 30))
    except Refused as refusal:
        if refusal.code != "halted":
            raise
        tell("gateway", refusal.problem["detail"], heading=refusal.code)
    _count(stage, "ch_6", requests=0, refunds=0)


SCENES = {
    "A refund counts as done only after the gateway has read it back": verified,
    "A refund that the policy denies is never sent": denied,
    "A large refund waits for approval": approved,
    "The reply is lost, the gateway is killed, and the agent tries again": crashed,
    "The payments service says 200 OK and does nothing": lied_to,
    "An operator stops everything": halted,
}
REFUNDED = ["ch_1", "ch_3", "ch_4"]
"""What the ledger must hold after the last scene."""


def _refund(charge: str, dollars: int) -> dict[str, Any]:
    return {"charge": charge, "amount": dollars * 100}


def _expect(state: State, ask: Callable[[], Operation]) -> Operation:
    try:
        operation = ask()
    except OperationError as error:
        operation = error.operation
    tell("gateway", operation["summary"], heading=operation["state"])
    if operation["state"] != state:
        raise DemoFailed(f"the operation should have been {state}")
    return operation


def _count(stage: Stage, charge: str, *, requests: int, refunds: int) -> None:
    """Print the payments service's own counts, and fail unless they are the expected ones."""
    path = f"/charges/{charge}/refunds"
    received = sum(each.path == path for each in stage.payments.requests)
    made = sum(each["charge"] == charge for each in stage.payments.refunds)
    tell("ledger", f"{charge}: requests received {received}, refunds made {made}")
    if (received, made) != (requests, refunds):
        raise DemoFailed(f"those counts should have been {requests} and {refunds}")
