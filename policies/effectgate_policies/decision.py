"""The policy output."""

from dataclasses import dataclass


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
