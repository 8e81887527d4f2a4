"""The reducer: how each event changes an operation.

This is the only place an operation changes. The journal runs it as events are recorded, and running
it again over stored events rebuilds the same operation without calling anything.

`TRANSITIONS` says where each event may move an operation from each state, and any other change of
state is refused. An event that leaves the state as it is needs no entry. The table says what the
journal can record, and the rules and commands allow less than that.
"""

from collections.abc import Callable, Iterable, Mapping, Set
from typing import Any, TypeAlias, assert_never

from msgspec.structs import replace

from effectgate_journal.errors import IllegalTransition
from effectgate_journal.model import events
from effectgate_journal.model import operation as values
from effectgate_journal.model.numbers import ReplicaNumber
from effectgate_journal.model.operation import Ending, Handoff, Operation, Reason, Step, Stop
from effectgate_journal.model.states import NOTHING_APPLIED, State

# Enough to show a validation's course beside the operation. Every result stays in the events.
_PROBE_RESULTS_SHOWN = 32
_MOST_JOINED_TASKS = 100

_Row: TypeAlias = dict[type[events.Change], Set[State]]

_APPROVAL, _PENDING, _BLOCKED = {State.AWAITING_APPROVAL}, {State.DISPATCH_PENDING}, {State.BLOCKED}
_UNKNOWN, _CLOSED, _FAILED = {State.OUTCOME_UNKNOWN}, {State.CLOSED_UNVERIFIED}, {State.FAILED}
_REFUTED = {State.VALIDATION_FAILED}
_APPLIED = _PENDING | _CLOSED | {State.APPLIED_UNVERIFIED}
"""Once a step has applied: on to the next step, to the end if there are no probes, or to them."""
_ATTEMPT_OVER = _APPLIED | _BLOCKED | _UNKNOWN | NOTHING_APPLIED | {State.ANSWERED}

_UNSETTLED: _Row = {events.Closed: _CLOSED, events.Compensated: _CLOSED}
_SENDABLE: _Row = _UNSETTLED | {events.AttemptStarted: {State.IN_FLIGHT}}
_UNSENT: _Row = _SENDABLE | {
    events.Waiting: _APPROVAL | _PENDING | _BLOCKED,
    events.Stopped: _BLOCKED | NOTHING_APPLIED,
    events.RuledOut: _BLOCKED | NOTHING_APPLIED,
    events.JournalRestored: _UNKNOWN | _PENDING,
    events.LookedUp: _APPLIED | _UNKNOWN,
    events.Resolved: _APPLIED | _UNKNOWN | _BLOCKED | _FAILED | {State.CANCELLED},
}
_HELD: _Row = _UNSENT | dict.fromkeys(
    (events.TurnGiven, events.Reviewed, events.Resumed, events.HandedOff), _PENDING
)
_PROBING: _Row = _UNSETTLED | {events.Verified: {State.OUTCOME_VERIFIED}, events.Resolved: _CLOSED}

INITIAL = _APPROVAL | _PENDING | {State.DENIED}

TRANSITIONS: Mapping[State, _Row] = {
    State.AWAITING_APPROVAL: _HELD | {events.ApprovalGiven: _PENDING},
    State.DISPATCH_PENDING: _UNSENT,
    State.BLOCKED: _HELD,
    State.IN_FLIGHT: {
        **_UNSETTLED,
        **dict.fromkeys((events.AttemptFinished, events.LookedUp, events.Resolved), _ATTEMPT_OVER),
        events.JournalRestored: _UNKNOWN | _PENDING | NOTHING_APPLIED,
    },
    State.OUTCOME_UNKNOWN: {
        **_SENDABLE,
        events.LookedUp: _APPLIED | _BLOCKED,
        # It ends with nothing applied only on an operator's finding, or on proof from a lookup or
        # from the journal that a restore replaced. A wait or a stop that it had then takes effect.
        events.Resolved: _APPLIED | _BLOCKED | _FAILED,
        events.RuledOut: _APPROVAL | _PENDING | _BLOCKED | NOTHING_APPLIED,
    },
    State.APPLIED_UNVERIFIED: _PROBING | {events.Refuted: _REFUTED, events.Reopened: _REFUTED},
    State.VALIDATION_FAILED: _PROBING,
    State.OUTCOME_VERIFIED: {events.Reopened: _REFUTED},
}


def apply(operation: Operation, event: events.Change, at_ms: int) -> Operation:
    """Returns the operation as it is after the event. Raises `IllegalTransition`."""
    changed = _concluded(_paused(_changed(operation, event, at_ms), event, at_ms), at_ms)
    if changed.question and not changed.is_running(changed.question.attempt_id):
        changed = replace(changed, question=None)
    before, after = operation.state, changed.state
    if after != before and after not in TRANSITIONS.get(before, {}).get(type(event), ()):
        raise IllegalTransition(f"{type(event).__name__} would move {before} to {after}")
    return replace(changed, version=operation.version + 1, updated_ms=at_ms)


def rebuild(recorded: Iterable[events.StoredEvent]) -> Operation | None:
    """One operation from its events, in order."""
    operation = None
    for stored in recorded:
        if isinstance(stored.event, events.Proposed):
            operation = stored.event.operation
        elif operation and isinstance(stored.event, events.Change):
            operation = apply(operation, stored.event, stored.at_ms)
    return operation


def _changed(op: Operation, event: events.Change, at_ms: int) -> Operation:
    match event:
        case events.AttemptStarted():
            op = _with_step(op, attempts=(*_open(op).attempts, event.attempt))
            op = replace(op, follows=event.follows) if event.follows else op
            op = replace(op, wait=None, turn=True, turn_ms=None, on_trial=False)
            return replace(op, approvals_required=event.approvals_required)
        case events.Excused():
            attempts = (
                replace(each, excused=True) if each.id in event.attempt_ids else each
                for each in _open(op).attempts
            )
            return _with_step(op, attempts=tuple(attempts))
        case events.ReachedAgain() if step := op.open_step:
            op = _with_step(op, credit_ms=max(at_ms - step.began_ms, 0), looked_again=True)
            return replace(op, handoff=None)
        case events.AttemptFinished():
            return _finished(op, event, at_ms)
        case events.Probed():
            return _probed(op, event, at_ms)
        case events.Verified():
            return _verified(op)
        case events.Refuted():
            return replace(op, refuted=True)
        case events.LookedUp():
            return _looked_up(op, event)
        case events.RuledOut():
            op = _with_step(op, ruled_out=len(_open(op).attempts))
            return _stopped(op, event.stop) if event.stop else op
        case events.Closed():
            return replace(op, ending=Ending(State.CLOSED_UNVERIFIED, (event.reason,)))
        case events.Rechecked():
            return _with_results(op, event.results)
        case events.Reopened():
            op = replace(op, ending=None, settled_ms=None, refuted=True, reopened=True)
            handoff, run = Handoff(event.reason, at_ms), values.Validation(at_ms)
            return replace(op, owner=event.owner, validation=run, handoff=handoff)
        case events.Waiting() if event.wait.on == "lookup":
            return replace(op, wait=event.wait, turn=True)
        case events.Waiting():
            if event.demand and op.is_news(event.demand):
                op = _withdrawn(op, at_ms, lambda each: each.decision == "approve")
                op = replace(op, reason_digests=event.demand.reason_digests)
            if event.demand and op.before is not None:
                op = replace(op, judged=values.Judged(event.demand, op.before, op.encrypted_before))
            op = _without_turn(op)
            return replace(op, wait=event.wait, approvals_required=event.approvals_required)
        case events.TurnGiven():
            op = replace(op, trials=op.trials + 1) if event.trial else op
            return replace(op, wait=None, turn=True, turn_ms=event.send_ms, on_trial=event.trial)
        case events.PreRead():
            op = replace(op, before=event.responses, encrypted_before=event.encrypted, judged=None)
            return op if event.probe_names is None else replace(op, probe_names=event.probe_names)
        case events.Stopped():
            if op.stop and not op.stop.this_step_only and event.stop.this_step_only:
                return op
            return replace(_stopped(op, event.stop), wait=None)
        case events.HandedOff():
            handoff = Handoff(event.reason, at_ms, unreachable=event.unreachable)
            return replace(op, handoff=handoff, wait=None, turn_ms=None, on_trial=False)
        case events.HandoffAccepted():
            accepted = op.handoff and replace(op.handoff, accepted_by=event.by, accepted_ms=at_ms)
            return replace(op, handoff=accepted)
        case events.ApprovalGiven():
            return _approved(op, event)
        case events.ApprovalWithdrawn():
            return _withdrawn(op, at_ms, lambda each: each.approver.subject == event.by)
        case events.ApprovalsVoided():
            op = _withdrawn(op, at_ms, lambda each: each.decision == "approve")
            return replace(op, rejected=True)
        case events.Reviewed():
            was_stale = op.wait and op.wait.reasons[0].code == "stale_evidence"
            wait = None if was_stale else op.wait
            return replace(op, evidence_revision=event.evidence_revision, wait=wait)
        case events.Resumed():
            return _resumed(op, event, at_ms)
        case events.Revalidating() | events.ReachedAgain():
            return replace(op, handoff=None, validation=values.Validation(at_ms))
        case events.Resolved():
            return _resolved(replace(op, finding=None), event)
        case events.FindingFiled():
            return replace(_with_step(op, lookups=0), finding=event.finding)
        case events.Joined():
            tasks = (*op.joined_from, event.from_task) if event.from_task else op.joined_from
            subjects = tuple(dict.fromkeys((*op.joined_by, event.subject)))
            return replace(op, joined_by=subjects, joined_from=tasks[-_MOST_JOINED_TASKS:])
        case events.ProposerRenewed():
            # One subject may act for many users, and the call stays that of its own.
            return replace(op, proposer=replace(event.proposer, delegation=op.proposer.delegation))
        case events.Succeeded(relation="repeat"):
            return replace(op, repeated_by=event.successor)
        case events.Succeeded():
            return replace(op, compensation=event.successor)
        case events.Undoing():
            return replace(op, undone_by=event.by_operation)
        case events.Compensated():
            reason = Reason("compensated", f"undone by {event.by_operation}, which was verified")
            ending = op.ending or Ending(State.CLOSED_UNVERIFIED, (reason,))
            return replace(op, compensated_by=event.by_operation, ending=ending)
        case events.Released():
            return replace(op, released=True)
        case events.TakenOver():
            if event.owner is None and (op.turn or (op.wait and op.wait.on == "queue")):
                op = replace(_without_turn(op), wait=None)
            return replace(op, owner=event.owner)
        case events.JournalRestored():
            return _restored(op, event, at_ms)
        case events.AnswerOwed() | events.AnswerGiven():
            return replace(op, answer_owed=isinstance(event, events.AnswerOwed))
        case events.Grouped():
            return replace(op, by_values=op.by_values | event.by_values)
        case events.SkewNoted():
            return replace(op, skew=event.skew)
        case events.InputRequested():
            return replace(op, question=event.question, questions_asked=event.question.number)
        case events.InputAnswered() | events.InputReleased() | events.InputDropped():
            return _question_moved(op, event)
        case _:
            assert_never(event)


def _paused(op: Operation, event: events.Change, at_ms: int) -> Operation:
    """Stop the open step's deadline as a wait begins, and move it on as that wait ends."""
    step = op.open_step
    since_ms = step.paused_since_ms if step else None
    if isinstance(event, events.Waiting) and event.pauses:
        return _with_step(op, paused_since_ms=at_ms) if since_ms is None else op
    is_held = op.wait or (op.on_trial and not op.stop)  # a trial's reads may hang
    if step is None or since_ms is None or (is_held and not isinstance(event, events.Waiting)):
        return op
    lost_ms = max(at_ms, op.turn_ms or 0, since_ms) - since_ms
    return _with_step(op, paused_since_ms=None, credit_ms=step.credit_ms + lost_ms)


def _concluded(op: Operation, at_ms: int) -> Operation:
    """Draw the conclusions that need no further evidence."""
    if op.settled_ms is not None:
        return op
    ending, step = op.ending, op.open_step
    if ending is None and step is None:
        if op.kind == "read" or op.hinted_read:
            ending = Ending(State.ANSWERED)
        elif not op.probe_names:
            # Replay must give each stored text again, so released wording can never change.
            which = " for this call" if op.chooses_probes else ""
            reason = Reason("validation_none", f"the tool declares no probes{which}")
            ending = Ending(State.CLOSED_UNVERIFIED, (reason,))
        elif op.validation is None:
            return replace(op, validation=values.Validation(at_ms))
    elif ending is None and op.stop and step and not step.in_flight and not op.may_have_effect:
        ending = Ending(op.stop.ends_as, op.stop.reasons)
    if ending is None:
        return op
    op = replace(op, ending=ending, settled_ms=at_ms)
    return replace(op, wait=None, turn=False, handoff=None, finding=None)


def _open(op: Operation) -> Step:
    step = op.open_step
    if step is None:
        raise IllegalTransition(f"{op.id} has no open step")
    return step


def _with_step(op: Operation, **changes: Any) -> Operation:
    index = op.open_index
    step = replace(_open(op), **changes)
    return replace(op, steps=(*op.steps[:index], step, *op.steps[index + 1 :]))


def _stopped(op: Operation, stop: Stop) -> Operation:
    """Set the stop, and keep the name of any person who had already stopped the operation."""
    if op.stop and op.stop.by and not stop.by:
        stop = replace(stop, by=op.stop.by, this_step_only=False)
    return replace(op, stop=stop)


def _without_turn(op: Operation) -> Operation:
    # Others may change the resource now, so what was read for a first send is stale.
    op = replace(op, turn=False, turn_ms=None, on_trial=False)
    return op if op.holds_resource else replace(op, before=None, encrypted_before=None)


def _applied(
    op: Operation, by: str, event: events.AttemptFinished | events.LookedUp | events.Resolved
) -> Operation:
    op = _with_step(op, applied_by=by, result=event.result, encrypted_result=event.encrypted)
    stop = None if op.stop and op.stop.this_step_only else op.stop
    return replace(op, stop=stop, wait=None, handoff=None, finding=None)


def _looked_up(op: Operation, event: events.LookedUp) -> Operation:
    step = _open(op)
    credit_ms = step.credit_ms + event.credit_ms
    op = _with_step(op, last_lookup=event.lookup, lookups=step.lookups + 1, credit_ms=credit_ms)
    if op.wait and op.wait.on == "lookup":
        op = replace(op, wait=None)
    if op.finding and event.checks_finding:
        # With no token the target was not asked, though it may be up and show the effect.
        stands = op.finding.forced or not event.lookup.no_token
        op = replace(op, finding=replace(op.finding, checked=True) if stands else None)
    if event.lookup.finding != "applied":
        return op
    applied = replace(_applied(op, "lookup", event), masked=op.masked or event.masked)
    # The operator whose finding has lost may be doing the later steps by hand.
    is_theirs = op.finding and op.accepted_by and applied.open_step
    return replace(applied, handoff=op.handoff) if is_theirs else applied


def _finished(op: Operation, event: events.AttemptFinished, at_ms: int) -> Operation:
    step = _open(op)
    if not step.in_flight or step.attempts[-1].id != event.attempt_id:
        raise IllegalTransition(f"attempt {event.attempt_id} is not in flight")
    attempt = replace(
        step.attempts[-1],
        outcome=event.outcome,
        finished_ms=at_ms,
        detail=event.detail,
        record=event.record,
        answered=event.answered,
        withheld=event.withheld,
        errored=event.errored,
        fault=event.fault,
        token_refused=event.token_refused,
    )
    op = replace(op, masked=True) if event.masked else op
    op = replace(op, omitted=event.omitted) if event.omitted else op
    attempts = (*step.attempts[:-1], attempt)
    if event.outcome == "applied":
        return _applied(_with_step(op, attempts=attempts), "reply", event)
    op = _with_step(op, attempts=attempts, not_before_ms=at_ms + event.pause_ms)
    return _with_step(op, lookups=0, last_lookup=None) if event.outcome == "unknown" else op


def _question_moved(
    op: Operation, event: events.InputAnswered | events.InputReleased | events.InputDropped
) -> Operation:
    question = op.question
    if question is None or question.number != event.number:
        raise IllegalTransition(f"question {event.number} of {op.id} is not open")
    if isinstance(event, events.InputAnswered):
        return replace(op, question=replace(question, answers=(*question.answers, *event.answers)))
    return replace(op, question=None)


def _restored(op: Operation, event: events.JournalRestored, at_ms: int) -> Operation:
    """Each step left gets an attempt that stands for any made in the forgotten interval."""
    detail = (
        "the journal lost its data key, so its record of what was sent is not relied on"
        if event.only_lost_key
        else "the journal was restored, and may have forgotten a send"
    )

    def with_forgotten_attempt(step: Step) -> Step:
        forgotten = values.Attempt(
            id=f"forgotten_{step.name}_{at_ms}",
            target="(forgotten)",
            replica=ReplicaNumber(0),
            started_ms=event.since_ms,
            deadline_ms=at_ms + step.timeout_ms,
            outcome="unknown",
            finished_ms=at_ms,
            detail=detail,
            skew=event.skew,
        )
        attempts = (*step.attempts, forgotten)
        step = replace(step, attempts=attempts, budget_from=len(attempts), renewed_ms=at_ms)
        return replace(step, lookups=0, last_lookup=None, credit_ms=0)

    steps = tuple(step if step.applied_by else with_forgotten_attempt(step) for step in op.steps)
    op = _withdrawn(op, at_ms, lambda each: True)
    return replace(op, steps=steps, wait=None, handoff=None, finding=None, restored=True)


def _withdrawn(op: Operation, at_ms: int, picks: Callable[[values.Approval], bool]) -> Operation:
    approvals = tuple(
        replace(each, withdrawn_ms=at_ms) if picks(each) and each.withdrawn_ms is None else each
        for each in op.approvals
    )
    return replace(op, approvals=approvals)


def _probed(op: Operation, event: events.Probed, at_ms: int) -> Operation:
    run = op.validation
    if run is None or tuple(each.name for each in event.results) != op.probe_names:
        raise IllegalTransition(f"these are not the probes pinned for {op.id}")
    passed = all(each.verdict == "pass" for each in event.results)
    since_ms = at_ms if run.passing_since_ms is None or event.after_gap else run.passing_since_ms
    run = values.Validation(
        run.started_ms, run.rounds + 1, at_ms, since_ms if passed else None, event.skew
    )
    return replace(_with_results(op, event.results), validation=run)


def _with_results(op: Operation, results: tuple[values.ProbeResult, ...]) -> Operation:
    return replace(op, probes=(*op.probes, *results)[-max(_PROBE_RESULTS_SHOWN, len(results)) :])


def _verified(op: Operation) -> Operation:
    if op.validation is None or op.validation.passing_since_ms is None:
        raise IllegalTransition(f"the probes of {op.id} have not passed")
    return replace(op, ending=Ending(State.OUTCOME_VERIFIED))


def _approved(op: Operation, event: events.ApprovalGiven) -> Operation:
    subject = event.approval.approver.subject
    others = (each for each in op.approvals if each.approver.subject != subject)
    op = replace(op, approvals=(*others, event.approval))
    now = values.Moment(event.approval.given_ms, event.approval.skew)
    enough = len(op.valid_approvals(now)) >= op.approvals_required
    # It is no longer waiting on a person. The next dispatch decides whether that is so.
    return replace(op, wait=None) if enough and op.wait and op.wait.on == "approval" else op


def _resumed(op: Operation, event: events.Resumed, at_ms: int) -> Operation:
    step = op.open_step
    if step is None:
        return replace(op, handoff=None, validation=values.Validation(at_ms)) if op.handoff else op
    if op.handoff:
        op = replace(_with_step(op, lookups=0), handoff=None)
    if event.renews_sends:
        op = _with_step(op, budget_from=len(step.attempts), renewed_ms=at_ms, credit_ms=0)
        op = replace(_with_step(op, looked_again=False), stop=None)
    return replace(op, wait=None) if op.wait and op.wait.on != "queue" else op


def _resolved(op: Operation, event: events.Resolved) -> Operation:
    if event.finding == "applied":
        return _applied(op, "operator", event)
    if event.finding == "not_applied":
        step = _open(op)
        reason = Reason("not_applied", f"{event.by} found that step {step.name} had no effect")
        op = _with_step(op, ruled_out=len(step.attempts))
        return replace(_stopped(op, Stop(State.FAILED, (reason,))), wait=None, handoff=None)
    state = State.CLOSED_UNVERIFIED if op.may_have_effect else State.CANCELLED
    ending = Ending(state, (Reason("closed", f"closed by {event.by}"),))
    return replace(op, ending=ending, finished_by=event.accepted_by)
