"""The queries for reports that need events: how long operations took, and what was refused."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass

from msgspec.json import decode
from sqlalchemy import Connection, select

from effectgate_journal.model import events
from effectgate_journal.model.states import TERMINAL, State
from effectgate_journal.storage import schema

_events = schema.events.c
_VERDICTS = TERMINAL | {State.VALIDATION_FAILED}
_STRIDE = 20_000


@dataclass(slots=True)
class Course:
    verdict_ms: int | None = None
    """When it first settled, or its probes first found it wrong."""
    approval_wait_ms: int = 0
    handed_off: bool = False
    waiting_since_ms: int | None = None


def courses(numbers: Collection[int], connection: Connection) -> dict[int, Course]:
    found: defaultdict[int, Course] = defaultdict(Course)
    query = select(_events.operation_number, _events.at_ms, _events.type, _events.state)
    query = query.where(_events.operation_number.in_(numbers))
    rows = connection.execute(query.order_by(_events.operation_number, _events.seq))
    for number, at_ms, event_type, state in rows:
        course = found[number]
        course.handed_off |= event_type == "handed_off"
        if course.verdict_ms is None:
            if course.waiting_since_ms is not None:
                course.approval_wait_ms += at_ms - course.waiting_since_ms
            course.waiting_since_ms = at_ms if state == State.AWAITING_APPROVAL else None
            course.verdict_ms = at_ms if state in _VERDICTS else None
    return found


def refusals(
    tenant: str | None, since_ms: int, until_ms: int, below: int, connection: Connection
) -> tuple[list[events.RequestRefused], int | None]:
    """Those in one stride of events before `below`, and where to go on if the period does."""
    latest = select(_events.seq, _events.at_ms).where(_events.seq < below)
    top = connection.execute(latest.order_by(_events.seq.desc()).limit(1)).first()
    if top is None or top.at_ms < since_ms:
        return [], None
    query = select(_events.data).where(
        _events.seq.between(top.seq - _STRIDE, top.seq),
        _events.at_ms.between(since_ms, until_ms),
        _events.type == "refused",
        *([] if tenant is None else [_events.tenant == tenant]),
    )
    found = [decode(each, type=events.RequestRefused) for each in connection.scalars(query)]
    return found, top.seq - _STRIDE
