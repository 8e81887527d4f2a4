"""Telling whether an operation has changed in a way that matters since a person looked at it.

An operation's version will not do, because every lookup and probe raises it. A fingerprint covers
only the facts that a decision rests on. It has a short hash of each fact, so a refusal can say
which one changed. It is computed from the operation alone, so any replica can check it.

A fingerprint grants nothing, and covers no text that a caller may not be shown.
"""

from hashlib import sha256

from msgspec.json import encode

from effectgate_journal.errors import Refused
from effectgate_journal.model.operation import Operation

_DIGITS = 8


class Changed(Refused):
    """The operation no longer has the fingerprint that its caller saw."""

    def __init__(self, operation: Operation, change: str) -> None:
        super().__init__("wrong_state", change, operation_id=operation.id)
        self.state = operation.state


def fingerprint(operation: Operation) -> str:
    return "".join(_hash(fact) for fact, _ in _facts(operation))


def refuse_if_changed(operation: Operation, seen: str | None) -> None:
    """Raises `Changed`, unless `seen` is None or is still the operation's fingerprint."""
    if seen is None:
        return
    for index, (fact, change) in enumerate(_facts(operation)):
        if _hash(fact) != seen[index * _DIGITS : (index + 1) * _DIGITS]:
            raise Changed(operation, f"since the preview, {change}" if index else change)


def _facts(op: Operation) -> list[tuple[object, str]]:
    """Each fact, and what to say if it is the first that differs."""
    step, stop, run, by = op.open_step, op.stop, op.validation, op.accepted_by
    sent = [each.id for each in step.attempts if each.outcome != "not_sent"] if step else []
    stopped = stop and (stop.by, [each.code for each in stop.reasons])
    restarted = step.renewed_ms if step else run and run.started_ms
    return [
        ((op.id, op.created_ms), "the fingerprint is not from a preview of this operation"),
        (op.settled_ms, "it has ended" if op.ending else "it has been reopened"),
        (op.open_index, "its open step has applied"),
        (sent[-1:], "it has been sent"),
        (restarted, "it has been resumed" if step else "its probes have started again"),
        (
            (step and step.ruled_out, op.finding and op.finding.by),
            "a person or a lookup has found that its request had no effect",
        ),
        (stopped, f"{stop.by} has stopped it" if stop and stop.by else "it has been stopped"),
        (by, f"{by} has accepted it" if by else "its accepted handoff has ended"),
        ((op.repeated_by, op.compensation), "a repeat or compensation of it has been admitted"),
    ]


def _hash(fact: object) -> str:
    return sha256(encode(fact)).hexdigest()[:_DIGITS]
