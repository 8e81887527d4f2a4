"""Keeps thresholds out of what an agent is told, under `policy.hide_thresholds`.

The journal holds every reason in full, and overseers see it so. For an agent, a reason keeps its
code and gets a fixed message. A custom policy can use any code and quote anything, so wherever a
policy's reason can appear, every code is hidden but those that are known to be harmless.
"""

import re
from collections.abc import Iterable
from typing import TypeVar

from msgspec.structs import replace

from effectgate.config import Config
from effectgate.identity import Principal
from effectgate.payloads.redaction import OVERSEERS
from effectgate_journal.errors import Refused
from effectgate_journal.model import events
from effectgate_journal.model.operation import Ending, Operation, Reason, Stop, Wait
from effectgate_journal.model.states import State
from effectgate_journal.rules.authority import CUSTOM_APPROVAL, EASIER_GRANT_NOT_MET, OUTAGES

_Cause = TypeVar("_Cause", Wait, Stop, Ending)

_LIMIT_EXCEEDED = "limit_exceeded"
_NOT_ALLOWED = "the policy does not allow this call; an operator can see why"
_MESSAGES = {
    EASIER_GRANT_NOT_MET: "no grant with fewer approvals matches this call",
    CUSTOM_APPROVAL: "a rule of the policy asks for approval",
    _LIMIT_EXCEEDED: "this call would exceed a limit; an operator can see which",
}
_QUOTED_REQUIREMENT = re.compile(r"\A(pre-read [^`]*)`.*`", re.DOTALL)
_HARMLESS = OUTAGES | {
    *("no_grant", "missing_role", "wrong_tenant", "not_proposer", "self_approval"),
    *("manifest_mismatch", "proposer_unknown", "rejected", "cancelled", "superseded"),
    *("halted", "quarantined", "stale_evidence", "budget_exhausted", "invalid_call"),
    *("credential_expired", "credential_refused", "user_token_needed"),
    *("timed_out", "withdrawn", "withheld", "shutting_down", "no_answer", "attempt_lost"),
}


def are_hidden_from(config: Config, viewer: Principal) -> bool:
    return config.policy.hides_thresholds and OVERSEERS.isdisjoint(viewer.roles)


def of_denial(reasons: Iterable[Reason]) -> tuple[Reason, ...]:
    """Reasons that may be a policy's. Even how many grants came near is not told."""
    hidden = (
        e if e.code in _HARMLESS else Reason(e.code, _MESSAGES.get(e.code, _NOT_ALLOWED))
        for e in reasons
    )
    return tuple(dict.fromkeys(hidden))


def _of_gateway(reason: Reason) -> Reason:
    if reason.code in ("precondition_failed", "precondition_unknown"):  # a `message` is kept
        return Reason(reason.code, _QUOTED_REQUIREMENT.sub(r"\1its condition", reason.message))
    return Reason(reason.code, _MESSAGES.get(reason.code, reason.message))


def of_decision(decision: events.Decision) -> events.Decision:
    """An allowing reason names its grant, and a name such as `under-500` is a threshold too."""
    if not decision.allow:
        return replace(decision, reasons=of_denial(decision.reasons))
    allowed = f"the policy allows this call{' with approval' * bool(decision.approvals_required)}"
    reasons = (Reason(each.code, _MESSAGES.get(each.code, allowed)) for each in decision.reasons)
    return replace(decision, reasons=tuple(dict.fromkeys(reasons)))


def _of_cause(cause: _Cause) -> _Cause:
    if isinstance(cause, Wait):
        may_be_denial = cause.on == "blocked"  # a call that may have had an effect is never denied
    else:
        may_be_denial = (cause.ends_as if isinstance(cause, Stop) else cause.state) is State.DENIED
    reasons = of_denial(cause.reasons) if may_be_denial else tuple(map(_of_gateway, cause.reasons))
    return replace(cause, reasons=reasons)


def in_text(text: str, quoted: Iterable[Reason]) -> str:
    """Text that may quote the reasons of a denial."""
    for each in sorted(quoted, key=lambda reason: -len(reason.message)):
        text = text.replace(each.message, of_denial([each])[0].message)
    return text


def _of_handoff(reason: Reason, op: Operation | None) -> Reason:
    stop = op.stop if op else None
    if stop and stop.ends_as is State.DENIED:
        return Reason(reason.code, in_text(reason.message, stop.reasons))
    text = reason.message
    for each in stop.reasons if stop else ():
        text = text.replace(each.message, _of_gateway(each).message)
    return Reason(reason.code, text)


def of_operation(op: Operation) -> Operation:
    return replace(
        op,
        wait=op.wait and _of_cause(op.wait),
        stop=op.stop and _of_cause(op.stop),
        ending=op.ending and _of_cause(op.ending),
        handoff=op.handoff and replace(op.handoff, reason=_of_handoff(op.handoff.reason, op)),
    )


def of_event(event: events.Event, op: Operation | None) -> events.Event:
    match event:
        case events.Decided():
            return replace(event, decision=of_decision(event.decision))
        case events.ShadowDisagreed():
            return replace(event, live=of_decision(event.live), shadow=of_decision(event.shadow))
        case events.Waiting():
            return replace(event, wait=_of_cause(event.wait), demand=None)
        case events.Stopped():
            return replace(event, stop=_of_cause(event.stop))
        case events.HandedOff():
            return replace(event, reason=_of_handoff(event.reason, op))
        case events.InputDropped() if event.reason.code != "approval_required":
            return replace(event, reason=of_denial([event.reason])[0])
        case events.RequestRefused():
            return replace(event, reason=_of_gateway(event.reason))
    return event


def hide_in(refusal: Refused) -> None:
    """Call it once the refusal has been journaled, so that operators can read all of it."""
    if refusal.code == _LIMIT_EXCEEDED:
        refusal.args, refusal.details = (_MESSAGES[_LIMIT_EXCEEDED],), {}
