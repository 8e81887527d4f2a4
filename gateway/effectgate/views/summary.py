"""Writes an operation's summary: a few sentences that tell a model or a person what happened.

A model acts on these words, so they must never claim more than the journal proves. A summary says
that nothing was applied, or that a retry is safe, only if no attempt can have had an effect.
`tests/simulation/answers.py` looks for those phrases and checks them against the target.
"""

from typing import TypeVar

from msgspec.structs import replace

from effectgate.payloads.masking import REDACTED
from effectgate_journal.model.operation import Ending, Operation, Reason, Stop, Wait
from effectgate_journal.model.quarantine import cause_text
from effectgate_journal.model.states import State

_Cause = TypeVar("_Cause", Wait, Stop, Ending)

_NO_REPEAT = "Do not send it again, and do not report it as done."
_NEW_KEY = "Nothing was applied, so it is safe to propose it again with a new idempotency key."
_LEAVE_IT = "A person made this decision, so do not propose it again unless you are asked to."
_AFTER_RESTORE = (
    "This operation has had no effect. However, {}, and the same call may have taken effect "
    "before that. Check the target before you make the call again."
)
_REPEATED = (
    "This operation has had no effect. However, it was repeated as {}, which may have had one. "
    "Check that operation before you make the call again."
)
_OBJECTIONS = {
    "rejection": "rejected_before",
    "evidence": "unreviewed_evidence",
    "handoff": "finished_by_hand",
}
KEEPS_LOOKING = (
    "The gateway cannot reach the target to check it. It keeps looking, and carries on by itself "
    "once the target answers, unless an operator accepts the handoff first."
)
MASK_NOTICE = (
    f"Part of the result is shown as {REDACTED}. That is not the real value. Never write it back."
)


def reasons(operation: Operation) -> list[Reason]:
    found = _own_reasons(operation)
    if operation.undone and all(each.code != "compensated" for each in found):
        found.append(Reason("undone", _undoing(operation)))
    return found


def with_observed_reasons(op: Operation) -> Operation:
    """For someone who may see its pre-reads: with the reasons that may quote them."""
    return replace(
        op, wait=_observed(op.wait), stop=_observed(op.stop), ending=_observed(op.ending)
    )


def _observed(cause: _Cause | None) -> _Cause | None:
    if cause is None or not any(each.observed for each in cause.reasons):
        return cause
    told = (Reason(each.code, each.observed or each.message) for each in cause.reasons)
    return replace(cause, reasons=tuple(told))


def _own_reasons(operation: Operation) -> list[Reason]:
    if operation.ending:
        return list(operation.ending.reasons)
    found = [
        *(operation.stop.reasons if operation.stop else ()),
        *(operation.wait.reasons if operation.wait else ()),
    ]
    if operation.handoff:
        found.append(operation.handoff.reason)
    elif operation.stop and operation.state is State.BLOCKED:
        found.append(Reason("partially_applied", "its earlier steps were already applied"))
    if operation.question and operation.question.unanswered:
        found.append(Reason("input_required", "its target has asked the caller for input"))
    if finding := operation.finding:
        message = f"{finding.by} found that it had no effect, and a lookup must run first"
        found.append(Reason("finding_pending", message))
    if objection := operation.objection:
        code = _OBJECTIONS[objection.kind]
        message = f"a call like it was made before ({objection.operation_id}): {objection.message}"
        found += [Reason(code, message)] if operation.approvals_required else []
    return found


def _undoing(operation: Operation) -> str:
    if operation.compensated_by:
        return f"it has since been undone by {operation.compensated_by}"
    return f"it may since have been undone by {operation.undone_by}, which is not verified"


def summary(operation: Operation, replayed: bool, masked: bool = False) -> str:
    sentences = [_state(operation)]
    if replayed:
        sentences.insert(0, "This is a replay of an earlier call. No new call was made.")
    applied = [step.name for step in operation.steps if step.applied_by]
    if applied and operation.open_step:
        sentences.append(f"These steps were already applied: {', '.join(applied)}.")
    sentences += _notices(operation)
    if not operation.ending:
        if operation.stop and operation.stop.ends_as is State.CANCELLED:
            sentences.append("The gateway will send nothing more for it, but nothing was undone.")
        if operation.keeps_looking:
            sentences.append(KEEPS_LOOKING)
        elif operation.handoff:
            sentences.append("An operator has been asked to decide what happens next.")
    if operation.undone:
        sentences.append(f"However, {_undoing(operation)}. Do not report it as done.")
    if operation.omitted and operation.hinted_read:
        sentences.append("The result was too large to keep, so it cannot be shown again.")
    elif operation.omitted:
        sentences.append("The result was too large to keep. Make the call again to read it.")
    if masked:
        sentences.append(MASK_NOTICE)
    return " ".join(sentences)


def _notices(operation: Operation) -> list[str]:
    """What adapters say about steps that applied only in part, as when a recipient is refused."""
    attempts = (each for step in operation.steps for each in step.attempts)
    records = (each.record for each in attempts if each.outcome == "applied")
    notices = (each.get("notice") for each in records if isinstance(each, dict))
    return [each for each in notices if isinstance(each, str)]


def _effect_by_another(operation: Operation) -> str:
    """Warn that the call may have taken effect, even if this operation has applied nothing."""
    warnings = [_REPEATED.format(operation.repeated_by)] if operation.repeated_by else []
    if operation.may_repeat_forgotten:
        warnings.append(_AFTER_RESTORE.format(cause_text(operation.after_lost_key)))
    return " ".join(warnings)


def _after_no_effect(operation: Operation, warning: str) -> str:
    """Say whether a call that failed, or was denied or cancelled, may be made again."""
    codes = {reason.code for reason in _own_reasons(operation)}
    if codes & {"rejected", "closed"} or (operation.stop and operation.stop.by):
        return f"{warning or 'Nothing was applied.'} {_LEAVE_IT}"
    return warning or (_NEW_KEY if operation.kind == "mutation" else "It changed nothing.")


def _state(operation: Operation) -> str:
    call = f"The call to {operation.tool}"
    why = "; ".join(reason.message for reason in _own_reasons(operation)).rstrip(".")
    because = f": {why}" if why else ""
    warning = _effect_by_another(operation)
    so_far = "" if operation.may_have_effect else f" {warning or 'Nothing has been applied.'}"
    unverified = f"{call} was reported as applied, but it is not verified{because}."
    match operation.state:
        case State.OUTCOME_VERIFIED:
            probes = "probes" if len(operation.probe_names) > 1 else "probe"
            return (
                f"{call} was applied and verified by {probes} {', '.join(operation.probe_names)}."
            )
        case State.ANSWERED if operation.hinted_read:
            return f"{call} was answered. Its server says that the tool changes nothing."
        case State.ANSWERED:
            return f"{call} was answered. The tool only reads, so it changed nothing."
        case State.CLOSED_UNVERIFIED if operation.hinted_read:
            return (
                f"{call} failed{because}. Its server says that the tool changes nothing, but the "
                "gateway cannot confirm that."
            )
        case State.CLOSED_UNVERIFIED if (
            operation.ending and operation.ending.reasons[0].code == "target_error"
        ):
            return (
                f"{call} did not succeed{because}. A target can report an error after doing the "
                "work, so the effect may have happened. Check before you make the call again."
            )
        case State.CLOSED_UNVERIFIED if operation.open_step is None and not operation.refuted:
            return unverified
        case State.CLOSED_UNVERIFIED:
            return f"{call} was not verified, and may have had an effect{because}."
        case State.AWAITING_APPROVAL:
            return f"{call} is not done. It is waiting for approval{because}.{so_far}"
        case State.DISPATCH_PENDING:
            waiting = f"{call} is not done. It is waiting to be sent{because}.{so_far}"
            return f"{waiting} The gateway will send it when its turn comes. {_NO_REPEAT}"
        case State.BLOCKED:
            return f"{call} is not done. It is blocked{because}.{so_far}"
        case State.IN_FLIGHT if operation.question and operation.question.unanswered:
            return f"{call} has been sent, and is waiting for input from its caller. {_NO_REPEAT}"
        case State.IN_FLIGHT:
            return f"{call} has been sent, and the target has not answered yet. {_NO_REPEAT}"
        case State.OUTCOME_UNKNOWN:
            cause = operation.steps[operation.open_index].unknown_attempts[-1].detail
            return f"{call} may or may not have taken effect ({cause}). {_NO_REPEAT}"
        case State.APPLIED_UNVERIFIED:
            return f"{unverified} {_NO_REPEAT}"
        case State.VALIDATION_FAILED:
            return (
                f"{call} was reported as applied, but a check shows that the result is "
                f"wrong{because}. {_NO_REPEAT}"
            )
        case State.FAILED:
            return f"{call} failed{because}. {_after_no_effect(operation, warning)}"
        case State.CANCELLED:
            return f"{call} was cancelled{because}. {_after_no_effect(operation, warning)}"
        case State.DENIED if operation.owner is None:
            outcome = _after_no_effect(operation, warning) if warning else "Nothing was sent."
            return f"{call} was denied{because}. {outcome}"
        case State.DENIED:
            return f"{call} was denied{because}. {_after_no_effect(operation, warning)}"
