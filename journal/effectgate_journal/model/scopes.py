"""A scope is what the gateway remembers about a caller: its labels, and the values that it trusts.

A task token's scope is its task, and any other token's is its subject. A scope changes only when
`apply` applies an event to it, and each event gives it the next version. `labelling` and
`vouching` say which event, if any, a scope needs.

A scope is bounded, and overflow fails closed. A value that does not fit is not trusted. If a label
does not fit, the scope gets `EVERY_LABEL`.
"""

from collections.abc import Iterable
from typing import Literal, NamedTuple, Self, TypeAlias, assert_never

from msgspec.json import encode
from msgspec.structs import replace

from effectgate_journal.model.operation import NO_SKEW, Actor, Moment, Skew, Value

Trusted: TypeAlias = str | int | float

EVERY_LABEL = "*"
MOST_LABELS = 64
MOST_VALUES = 5000
MOST_VALUE_BYTES = 128 * 2**10
"""Of all of a scope's values together, as JSON."""
LONGEST_VALUE_BYTES = 2048
_SPARE_LIFETIME = 10
"""A label is given this fraction of its lifetime to spare, so that few answers must renew it."""


class ScopeKey(Value, frozen=True):
    kind: Literal["subject", "task"]
    tenant: str
    id: str

    @classmethod
    def of(cls, actor: Actor, tenant: str) -> Self:
        """The actor's scope when it acts in this tenant."""
        if actor.task_id:
            return cls("task", tenant, actor.task_id)
        return cls("subject", tenant, actor.subject)

    @property
    def name(self) -> str:
        """What it is stored under."""
        return encode((self.tenant, self.kind, self.id)).decode()


class Label(Value, frozen=True):
    name: str
    expires_ms: int | None = None
    skew: Skew = NO_SKEW

    def lasts_until(self, moment: Moment) -> bool:
        """No jump of the clock ends a label early."""
        expires_ms = self.expires_ms
        return expires_ms is None or moment.ms < moment.skew.latest(expires_ms, self.skew)


class Loss(Value, frozen=True):
    """A restore after which nobody can tell which labels the journal has forgotten."""

    seq: int
    at_ms: int
    skew: Skew = NO_SKEW


class Scope(Value, frozen=True):
    key: ScopeKey
    version: int = 0
    labels: tuple[Label, ...] = ()
    """Some may have expired."""
    trusted: tuple[Trusted, ...] = ()
    full: bool = False
    """A value has been turned away for lack of room."""
    narrowed: int = 0
    """The latest version that did more than add trusted values."""
    cleared_loss: int = 0
    """The `seq` of the latest `Loss` that came before an operator cleared it."""
    updated_ms: int = 0
    loss: Loss | None = None
    """It may lack labels since then. A read works this out, and it is never stored."""

    def labels_at(self, moment: Moment) -> list[str]:
        return sorted(each.name for each in self.labels if each.lasts_until(moment))


class Labelling(NamedTuple):
    """Labels that a scope must have. With no lifetime, they last until it is cleared."""

    names: tuple[str, ...] = ()
    lifetime_ms: int | None = None


NO_LABELS = Labelling()


class ScopeEvent(Value, frozen=True):
    scope: ScopeKey
    version: int


class Labelled(ScopeEvent, frozen=True, tag="scope_labelled"):
    """Each label is new, or replaces one of its name that would expire sooner."""

    labels: tuple[Label, ...]
    operation_id: str | None = None


class Vouched(ScopeEvent, frozen=True, tag="scope_vouched"):
    values: tuple[Trusted, ...]
    full: bool = False
    operation_id: str | None = None


class Cleared(ScopeEvent, frozen=True, tag="scope_cleared"):
    """It holds the scope's whole new state, so earlier events can be pruned."""

    by: str
    reason: str | None = None
    kept: tuple[Label, ...] = ()
    cleared_loss: int = 0


Change: TypeAlias = Labelled | Vouched | Cleared


def apply(scope: Scope, event: Change, at_ms: int) -> Scope:
    """The only place a scope changes."""
    version = event.version
    scope = replace(scope, version=version, updated_ms=at_ms)
    match event:
        case Labelled():
            labels = {each.name: each for each in (*scope.labels, *event.labels)}
            return replace(scope, labels=tuple(labels.values()), narrowed=version)
        case Vouched():
            trusted = (*scope.trusted, *event.values)
            return replace(scope, trusted=trusted, full=scope.full or event.full)
        case Cleared():
            return Scope(
                scope.key, version, event.kept, (), False, version, event.cleared_loss, at_ms
            )
        case _:
            assert_never(event)


def labelling(scope: Scope, wanted: Labelling, now: Moment) -> Labelled | None:
    """The event that gives the scope these labels for their whole lifetime, if it needs one."""
    lifetime_ms = wanted.lifetime_ms if scope.key.kind == "subject" else None
    if lifetime_ms is None:
        return carrying(scope, map(Label, wanted.names), now.skew)
    end = Moment(now.ms + lifetime_ms, now.skew)
    lasting = {each.name for each in scope.labels if each.lasts_until(end)}
    expires_ms = end.ms + lifetime_ms // _SPARE_LIFETIME + 1
    lacking = (Label(name, expires_ms, now.skew) for name in wanted.names if name not in lasting)
    return carrying(scope, lacking, now.skew)


def carrying(scope: Scope, labels: Iterable[Label], skew: Skew) -> Labelled | None:
    """The event that adds those of these labels which outlast the scope's own, if any do."""
    held, new = {each.name: each for each in scope.labels}, dict[str, Label]()
    for label in labels:
        if label.name not in held and len(held) >= MOST_LABELS:
            label = replace(label, name=EVERY_LABEL)
        former = held.get(label.name)
        if former is None or _end_ms(former, skew) < _end_ms(label, skew):
            held[label.name] = new[label.name] = label
    return Labelled(scope.key, scope.version + 1, tuple(new.values())) if new else None


def _end_ms(label: Label, skew: Skew) -> float:
    return float("inf") if label.expires_ms is None else skew.latest(label.expires_ms, label.skew)


def vouching(scope: Scope, values: Iterable[Trusted]) -> Vouched | None:
    """The event that adds those of these values which are new and fit, if it changes anything."""
    known, new = set(scope.trusted), list[Trusted]()
    room_bytes, is_full = MOST_VALUE_BYTES - len(encode(scope.trusted)), scope.full
    for value in values:
        if value in known or (size_bytes := len(encode(value)) + 1) > LONGEST_VALUE_BYTES:
            continue
        if len(known) >= MOST_VALUES or size_bytes > room_bytes:
            is_full = True
            break
        known.add(value)
        new.append(value)
        room_bytes -= size_bytes
    if not new and is_full == scope.full:
        return None
    return Vouched(scope.key, scope.version + 1, tuple(new), is_full)


def with_labels(
    scope: Scope, names: Iterable[str], now: Moment, lifetime_ms: int | None = None
) -> Scope:
    event = labelling(scope, Labelling(tuple(names), lifetime_ms), now)
    return apply(scope, event, now.ms) if event else scope


def with_values(scope: Scope, values: Iterable[Trusted]) -> Scope:
    event = vouching(scope, values)
    return apply(scope, event, scope.updated_ms) if event else scope
