"""Finding the unsettled operations that cannot go on until a person does something."""

from dataclasses import dataclass
from functools import partial
from typing import Literal, TypeAlias

from msgspec.json import Decoder
from sqlalchemy import Connection, select

from effectgate_journal.model.operation import Handoff, Value, Wait
from effectgate_journal.model.states import State
from effectgate_journal.storage import schema

Kind: TypeAlias = Literal["handoff", "still_looking", "accepted_handoff", "approval", "blocked"]

_operations = schema.operations.c
_MOVING = (State.DISPATCH_PENDING.value, State.IN_FLIGHT.value)


@dataclass(frozen=True, slots=True)
class Need:
    operation_id: str
    service: str
    kind: Kind
    since_ms: int
    tool: str
    size_bytes: int
    """Roughly, of the stored operation."""
    code: str | None = None
    """Of a handoff's reason."""


class _Excerpt(Value, frozen=True):
    """The few fields of a stored operation that are needed. The decoder skips the rest."""

    id: str
    tool: str
    service: str
    created_ms: int = 0
    updated_ms: int = 0
    wait: Wait | None = None
    handoff: Handoff | None = None


_EXCERPT = Decoder(_Excerpt)


def needs(tenant: str | None, connection: Connection) -> list[Need]:
    """The longest waiting first."""
    query = select(_operations.document).where(
        _operations.seat.is_not(None), _operations.state.not_in(_MOVING)
    )
    if tenant is not None:
        query = query.where(_operations.tenant == tenant)
    documents = connection.scalars(query.order_by(_operations.number))
    found = filter(None, map(_need, documents))
    return sorted(found, key=lambda need: need.since_ms)


def _need(document: str) -> Need | None:
    seen = _EXCERPT.decode(document)
    need = partial(Need, seen.id, seen.service, tool=seen.tool, size_bytes=len(document))
    if handoff := seen.handoff:
        kind: Kind = "still_looking" if handoff.unreachable else "handoff"
        kind = "accepted_handoff" if handoff.accepted_by else kind
        return need(kind, handoff.at_ms, code=handoff.reason.code)
    if seen.wait and seen.wait.on == "approval":
        return need("approval", seen.created_ms)
    if seen.wait and seen.wait.on == "blocked":
        return need("blocked", seen.updated_ms)
    return None
