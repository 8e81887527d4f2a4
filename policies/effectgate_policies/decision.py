"""The policy output, and the one place that decides whether an answer is a decision at all."""

from dataclasses import dataclass
from typing import Annotated

import msgspec

from effectgate_policies.errors import PolicyUnavailable

DECISION = "effectgate/decision"
ENTRY_POINT = "data.effectgate.decision"
MAX_REASONS = 20
MAX_MESSAGE_CHARACTERS = 1000

_FAULT = "policy_fault"


@dataclass(frozen=True, slots=True)
class Reason:
    code: str
    message: str


@dataclass(frozen=True, slots=True)
class Decision:
    """`allow` means "may run once `approvals_required` valid approvals exist", in total."""

    allow: bool
    approvals_required: int
    reasons: tuple[Reason, ...]
    revision: str


class _Answer(msgspec.Struct, forbid_unknown_fields=True):
    # Unknown keys are refused, or a misspelt `approvals_required` would mean no approvals.
    allow: bool
    approvals_required: Annotated[float, msgspec.Meta(ge=0, le=2**31 - 1, multiple_of=1)] = 0
    reasons: tuple[Reason, ...] = ()


_UNEXPLAINED = (Reason("denied", f"{ENTRY_POINT} gave no reason; ask the policy's owner"),)


def read_decision(envelope: object, revision: str) -> Decision:
    """Read OPA's `{"result": ...}`. Raises `PolicyUnavailable` unless it is well formed."""
    if not isinstance(envelope, dict) or "result" not in envelope:
        raise PolicyUnavailable(f"the policy gave no answer: {ENTRY_POINT} is undefined")
    try:
        answer = msgspec.convert(envelope["result"], _Answer)
        # A lone surrogate could not be journaled, and an unrecorded decision permits nothing.
        msgspec.json.encode((answer, revision))
    except (msgspec.ValidationError, UnicodeError) as error:
        raise PolicyUnavailable(
            f"the policy's answer is not a decision: {_clipped(str(error))}; "
            "it must be {allow: true or false, approvals_required?, reasons?: [{code, message}]}"
        ) from None
    for reason in answer.reasons:
        if reason.code == _FAULT:
            raise PolicyUnavailable(f"the policy is faulty: {_clipped(reason.message)}")
    reasons = [
        Reason(_clipped(each.code), _clipped(each.message or each.code))
        for each in answer.reasons[:MAX_REASONS]
    ]
    if not answer.allow:
        return Decision(False, 0, tuple(reasons) or _UNEXPLAINED, revision)
    return Decision(True, int(answer.approvals_required), tuple(reasons), revision)


def _clipped(text: str) -> str:
    return text if len(text) <= MAX_MESSAGE_CHARACTERS else text[: MAX_MESSAGE_CHARACTERS - 1] + "…"
