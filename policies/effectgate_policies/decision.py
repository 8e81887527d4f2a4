"""Defines a `Decision`, and validates the result that either engine gets from a policy."""

from dataclasses import dataclass
from typing import Annotated

import msgspec

from effectgate_policies.errors import PolicyUnavailable

ENTRY_POINT = "effectgate/decision"
SHAPE = "{allow: true or false, approvals_required?, reasons?: [{code, message}]}"
MAX_REASONS = 20
MAX_MESSAGE_CHARACTERS = 1000

_RULE = "data.effectgate.decision"
_FAULT = "policy_fault"


@dataclass(frozen=True, slots=True)
class Reason:
    code: str
    message: str
    quotes_no_pre_read: bool = False
    """Only then may an agent be told the message of a decision that saw `input.before`."""


@dataclass(frozen=True, slots=True)
class Decision:
    """`allow` means "may run once `approvals_required` valid approvals exist", in total."""

    allow: bool
    approvals_required: int
    reasons: tuple[Reason, ...]
    revision: str


class _Result(msgspec.Struct, forbid_unknown_fields=True):
    # Unknown keys are refused, or a misspelt `approvals_required` would mean no approvals.
    allow: bool
    approvals_required: Annotated[float, msgspec.Meta(ge=0, le=2**31 - 1, multiple_of=1)] = 0
    reasons: tuple[Reason, ...] = ()


_UNEXPLAINED = (Reason("denied", f"{_RULE} gave no reason; ask the policy's owner", True),)


def read_decision(envelope: object, revision: str) -> Decision:
    """Read OPA's `{"result": ...}`. Raises `PolicyUnavailable` unless it is well formed."""
    if not isinstance(envelope, dict) or "result" not in envelope:
        raise PolicyUnavailable(f"the policy made no decision, because {_RULE} is undefined")
    try:
        result = msgspec.convert(envelope["result"], _Result)
        # The journal must record every decision, and it cannot store an unpaired surrogate.
        msgspec.json.encode((result, revision))
    except (msgspec.ValidationError, UnicodeError) as error:
        raise PolicyUnavailable(
            f"the policy's result is not a decision: {_clipped(str(error))}; it must be {SHAPE}"
        ) from None
    for reason in result.reasons:
        if reason.code == _FAULT:
            raise PolicyUnavailable(f"the policy is faulty: {_clipped(reason.message)}")
    reasons = [
        Reason(_clipped(each.code), _clipped(each.message or each.code), each.quotes_no_pre_read)
        for each in result.reasons[:MAX_REASONS]
    ]
    if not result.allow:
        return Decision(False, 0, tuple(reasons) or _UNEXPLAINED, revision)
    return Decision(True, int(result.approvals_required), tuple(reasons), revision)


def _clipped(text: str) -> str:
    return text if len(text) <= MAX_MESSAGE_CHARACTERS else text[: MAX_MESSAGE_CHARACTERS - 1] + "…"
