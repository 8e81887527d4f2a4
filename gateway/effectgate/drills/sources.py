"""Checks the names in a drill's patterns, since a misspelt one would match nothing and pass."""

from collections.abc import Collection, Mapping
from typing import Any, get_args

from effectgate import wire
from effectgate.config.errors import suggestion
from effectgate_journal.model import events

_AT_A_TARGET = ("service", "tool", "step", "operation", "call", "after", "time")
FIELDS: dict[str, Collection[str]] = {
    "effects": (
        *(*_AT_A_TARGET, "object", "id", "reference", "status"),
        *("charge", "amount", "instance", "bundle", "name", "text", "to", "body", "repeat"),
    ),
    "requests": (
        *(*_AT_A_TARGET, "kind", "method", "path", "fault", "concurrent"),
        *("too_soon", "altered", "running"),
    ),
    "operations": (*wire.Operation.__annotations__, "call"),
    "events": (*wire.Event.__annotations__, "call", "after", "time"),
    "tasks": tuple(wire.Task.__annotations__),
    "answers": ("name", "as", "request", "status", "body", "text", "after", "time"),
    "faults": ("name", "fault", "times"),
    "log": ("replica", "text"),
}
_STATES = get_args(wire.State)
_VALUES: dict[tuple[str, str], Collection[str]] = {
    ("effects", "object"): (
        *("refund", "bundle_apply", "tls_reload", "file_write", "file_delete", "mail_sent"),
        *("mail_received", "tool_offered", "plugin_call", "delivery", "accepted"),
    ),
    ("requests", "kind"): ("send", "lookup", "probe", "read", "other"),
    ("operations", "state"): _STATES,
    ("events", "state"): _STATES,
    ("events", "type"): [each.__struct_config__.tag for each in get_args(events.Event)],
}


def check_pattern(source: str, pattern: Mapping[str, Any]) -> None:
    """Raises `ValueError`."""
    for key in pattern:
        if key not in FIELDS[source]:
            raise ValueError(f"{source} have no `{key}`{suggestion(key, FIELDS[source])}")
        if known := _VALUES.get((source, key)):
            check_values(pattern[key], known, f"{key} of {source}")


def check_values(wanted: Any, known: Collection[str], what: str) -> None:
    """Raises `ValueError` for a name, or one in a list, that is not known and is not a glob."""
    for each in wanted if isinstance(wanted, list) else [wanted]:
        if each is not None and "*" not in str(each) and str(each) not in known:
            raise ValueError(f"`{each}` is not a known {what}{suggestion(each, known)}")
