"""An operation in words that claim no more than is known."""

from effectgate.payloads.masking import REDACTED
from effectgate_journal.model.operation import Operation, Reason
from effectgate_journal.model.quarantine import what_befell
from effectgate_journal.model.states import State

_NO_REPEAT = "Do not send it again or report it as done."
_NEW_KEY = "Nothing was applied, so it is safe to propose it again under a new key."
_LEAVE_IT = "A person decided this, so do not propose it again unless asked to."
_DECIDED = f"Nothing was applied. {_LEAVE_IT}"
_AFTER_RESTORE = (
    "This operation has had no effect, but {}, and the same call may have "
    "taken effect before that. Check at the target before you make it again."
)
_REPEATED = (
    "This operation has had no effect, but it was repeated as {}, which may have had one. Check "
    "that before you make the call again."
)
_OBJECTIONS = {
    "rejection": "rejected_before",
    "evidence": "unreviewed_evidence",
    "handoff": "finished_by_hand",
}
_MASKED = (
    f"Part of the result is masked as {REDACTED}. That is not the real value: never write it back."
)


def reasons(operation: Operation) -> list[Reason]:
    found = _own_reasons(operation)
    if operation.undone and all(each.code != "compensated" for each in found):
        found.append(Reason("undone", _undoing(operation)))
    return found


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
        found.append(Reason("partially_applied", "earlier steps have applied"))
    if finding := operation.finding:
        message = f"{finding.by} found that it had no effect, and one more lookup comes first"
        found.append(Reason("finding_pending", message))
    if objection := operation.objection:
        code = _OBJECTIONS[objection.kind]
        message = (
            f"a call like it was made before, as {objection.operation_id}: {objection.message}"
        )
        found += [Reason(code, message)] if operation.approvals_required else []
    return found


def _undoing(operation: Operation) -> str:
    if operation.compensated_by:
        return f"it has since been undone by {operation.compensated_by}"
    return f"it may since have been undone by {operation.undone_by}, which is not verified"


def summary(operation: Operation, replayed: bool, masked: bool = False) -> str:
    sentences = [_state(operation)]
    if replayed:
        sentences.insert(0, "This is a replay of an earlier call; no new one was made.")
    applied = [step.name for step in operation.steps if step.applied_by]
    if applied and operation.open_step:
        sentences.append(f"Steps already applied: {', '.join(applied)}.")
    if not operation.ending:
        if operation.stop and operation.stop.ends_as is State.CANCELLED:
            sentences.append("Its sends have been stopped; nothing was undone.")
        if operation.handoff:
            sentences.append("It has been handed to an operator.")
    if operation.undone:
        undoing = _undoing(operation)
        sentences.append(f"I{undoing[1:]}. Do not report it as done.")
    if operation.omitted and operation.hinted_read:
        sentences.append("Its large result went to its caller, and was not kept.")
    elif operation.omitted:
        sentences.append("Its large result was not kept. Make the call again to read it.")
    if masked:
        sentences.append(_MASKED)
    return " ".join(sentences)


def _effect_by_another(operation: Operation) -> str:
    """Why the call may have taken effect even if this operation has applied nothing."""
    unknown_attempts = [_REPEATED.format(operation.repeated_by)] if operation.repeated_by else []
    if operation.may_repeat_forgotten:
        unknown_attempts.append(_AFTER_RESTORE.format(what_befell(operation.after_lost_key)))
    return " ".join(unknown_attempts)


def _state(operation: Operation) -> str:
    tool = operation.tool
    why = "; ".join(reason.message for reason in _own_reasons(operation)).rstrip(".")
    because = f": {why}" if why else ""
    so_far = "" if operation.may_have_effect else " Nothing has been applied."
    ended = _NEW_KEY if operation.kind == "mutation" else "It changed nothing."
    codes = {reason.code for reason in _own_reasons(operation)}
    if codes & {"rejected", "closed"} or (operation.stop and operation.stop.by):
        ended = _DECIDED
    unsent = "Nothing was sent."
    if doubt := _effect_by_another(operation):
        ended = unsent = f"{doubt} {_LEAVE_IT}" if ended == _DECIDED else doubt
        so_far = so_far and f" {doubt}"
    match operation.state:
        case State.OUTCOME_VERIFIED:
            return f"{tool} was applied, and verified by {', '.join(operation.probe_names)}."
        case State.ANSWERED if operation.hinted_read:
            return f"{tool} answered. Its server says that it changes nothing."
        case State.CLOSED_UNVERIFIED if operation.hinted_read:
            return f"{tool} failed{because}. Only its server says that it changes nothing."
        case State.CLOSED_UNVERIFIED if (
            operation.ending and operation.ending.reasons[0].code == "target_error"
        ):
            return (
                f"{tool} did not succeed{because}. An error can follow a completed effect, so the "
                "effect may have happened: check before you make the call again."
            )
        case State.ANSWERED:
            return f"{tool} answered. It is a read, and changed nothing."
        case State.CLOSED_UNVERIFIED if operation.open_step is None and not operation.refuted:
            return f"{tool} was reported as applied, but is not verified{because}."
        case State.CLOSED_UNVERIFIED:
            return f"{tool} was not verified and may have had an effect{because}."
        case State.AWAITING_APPROVAL:
            return f"{tool} is not done: it waits for approval ({why}).{so_far}"
        case State.DISPATCH_PENDING:
            return f"{tool} is not done: it waits to be sent{f' ({why})' * bool(why)}.{so_far}"
        case State.BLOCKED:
            return f"{tool} is not done, and is blocked{because}.{so_far}"
        case State.IN_FLIGHT:
            return f"{tool} has been sent and has no answer yet. {_NO_REPEAT}"
        case State.OUTCOME_UNKNOWN:
            cause = operation.steps[operation.open_index].unknown_attempts[-1].detail
            return f"It is unknown whether {tool} took effect ({cause}). {_NO_REPEAT}"
        case State.APPLIED_UNVERIFIED:
            return f"{tool} was reported as applied, but is not verified{because}. {_NO_REPEAT}"
        case State.VALIDATION_FAILED:
            return (
                f"{tool} was reported as applied, but checking shows that the result is "
                f"wrong{because}. {_NO_REPEAT}"
            )
        case State.FAILED:
            return f"{tool} failed{because}. {ended}"
        case State.CANCELLED:
            return f"{tool} was cancelled{because}. {ended}"
        case State.DENIED if operation.owner is None:
            return f"{tool} was denied{because}. {unsent}"
        case State.DENIED:
            return f"{tool} was denied{because}. {ended}"
