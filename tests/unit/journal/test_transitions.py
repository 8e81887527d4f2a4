"""The table of transitions says exactly what the reducer can do within the allowed edges."""

import random
from typing import get_args

import pytest

from effectgate_journal.errors import IllegalTransition
from effectgate_journal.model import events, reducer
from effectgate_journal.model import operation as model
from effectgate_journal.model.reducer import TRANSITIONS
from effectgate_journal.model.states import NOTHING_APPLIED, State

WAITING = {"awaiting_approval", "dispatch_pending", "blocked"}
APPLIED = {"dispatch_pending", "blocked", "applied_unverified", "closed_unverified"}
EDGES = {
    **dict.fromkeys(
        WAITING, WAITING | APPLIED | NOTHING_APPLIED | {"in_flight", "outcome_unknown"}
    ),
    "in_flight": APPLIED | NOTHING_APPLIED | {"outcome_unknown", "answered"},
    "outcome_unknown": WAITING | APPLIED | NOTHING_APPLIED | {"in_flight"},
    "applied_unverified": {"outcome_verified", "validation_failed", "closed_unverified"},
    "validation_failed": {"outcome_verified", "closed_unverified"},
    "outcome_verified": {"validation_failed"},
}
"""The changes of state that stored journals may contain, whichever event made them."""

AGENT, APPROVER = model.Actor("agent", "acme"), model.Actor("approver", "acme")
WHY = model.Reason("stale_evidence", "")
WAITS = [model.Wait(on, (WHY,)) for on in ("approval", "queue", "lookup", "blocked")]
STOPS = [
    model.Stop(state, (WHY,), this_step_only)
    for state in sorted(NOTHING_APPLIED)
    for this_step_only in (False, True)
]
PASSED = (model.ProbeResult("probe", "pass", 0),)
DRAFTS = [
    model.Operation(
        *("op", "acme", AGENT, "tool", "service", "", "", "", ""),
        steps=(model.Step("step"),) * steps,
        probe_names=probes,
        wait=wait,
        **kind,
    )
    for steps in (1, 2, 3)
    for probes in ((), ("probe",))
    for wait in (None, WAITS[0])
    for kind in ({}, {"kind": "read"}, {"hinted_read": True})
]
# Few walks get as far as passing probes by themselves.
DRAFTS.append(
    model.Operation(
        *("op", "acme", AGENT, "tool", "service", "", "", "", ""),
        steps=(model.Step("step", applied_by="reply"),),
        probe_names=("probe",),
        validation=model.Validation(0, passing_since_ms=0),
    )
)
EVENTS = [
    events.AttemptStarted("step", model.Attempt("attempt", "target", 1, 0, 0)),
    *(events.AttemptFinished("step", "attempt", each, "") for each in get_args(model.Outcome)),
    *(events.LookedUp("step", model.Lookup(each, 0, 0)) for each in ("applied", "absent")),
    *(events.Resolved("by", each, "") for each in ("applied", "not_applied", "close")),
    *(events.RuledOut(each) for each in (None, *STOPS[::2])),
    *(events.Resumed("by", None, renews) for renews in (False, True)),
    *map(events.Waiting, WAITS),
    *map(events.Stopped, STOPS),
    events.ApprovalGiven(model.Approval(APPROVER, "", "approve", 0, 1)),
    events.ApprovalsVoided(),
    events.ApprovalWithdrawn("approver"),
    events.AnswerGiven(),
    events.AnswerOwed(),
    events.Closed(WHY),
    events.Compensated("other"),
    events.Excused(("attempt",)),
    events.FindingFiled(model.Finding("by", "")),
    *(events.HandedOff(WHY, unreachable) for unreachable in (False, True)),
    events.HandoffAccepted("by"),
    events.InputAnswered(1, "by", ()),
    events.InputDropped(1, WHY),
    events.InputReleased(1),
    events.InputRequested(model.Question(1, "attempt", ("roots/list",), "")),
    events.Joined("subject"),
    events.JournalRestored(0),
    events.PreRead({}),
    events.Probed(PASSED),
    events.ProposerRenewed(AGENT),
    events.ReachedAgain(),
    events.Rechecked("by", PASSED),
    events.Refuted(),
    events.Released("other"),
    events.Reopened(1, WHY),
    events.Revalidating("by"),
    events.Reviewed("by", 1),
    events.Grouped({"by": "value"}),
    events.SkewNoted(model.NO_SKEW),
    events.Succeeded("other", "repeat"),
    events.TakenOver(None),
    events.TurnGiven(),
    events.Undoing("other"),
    events.Verified(),
]


def unchecked(operation, event):
    """What the reducer would make of it without the table, or None if the event cannot apply."""
    try:
        return reducer._concluded(reducer._changed(operation, event, 1), 1)
    except IllegalTransition:
        return None


def test_the_table_allows_exactly_what_the_reducer_can_do_along_the_edges():
    assert {type(each) for each in EVENTS} == set(get_args(events.Change))
    choose, made = random.Random(0).choice, set()
    for _ in range(1000):
        operation = choose(DRAFTS)
        for _ in range(8):
            before, following = operation.state, {}
            for event in EVENTS:
                if (changed := unchecked(operation, event)) is None:
                    continue
                after = changed.state
                if after != before and after not in EDGES.get(before, ()):
                    with pytest.raises(IllegalTransition):
                        reducer.apply(operation, event, 1)
                    continue
                if after != before:
                    made.add((before, type(event), after))
                if not changed.ending or after == State.OUTCOME_VERIFIED:
                    following.setdefault(
                        (after, changed.open_index, bool(changed.stop)), []
                    ).append(event)
            if not following:
                break
            operation = reducer.apply(operation, choose(choose(list(following.values()))), 1)
    listed = {
        (before, event, after)
        for before, row in TRANSITIONS.items()
        for event, targets in row.items()
        for after in targets - {before}
    }
    assert sorted(f"{a} {event.__name__} {b}" for a, event, b in made ^ listed) == []
