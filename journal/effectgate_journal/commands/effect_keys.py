"""Keeping a tool's earlier effects in mind when its configuration changes.

Effects are remembered under the tool's name and the value of its `effect_key`. A tool that takes
the place of one with the same calls and the same effect key shares its effects. Any other change
that could forget effects is refused until the owner acknowledges it. Removing a tool is always
possible.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.json import decode, encode
from sqlalchemy import select

from effectgate_journal.errors import Refused
from effectgate_journal.model import events
from effectgate_journal.storage import queries, schema
from effectgate_journal.storage.transaction import Transaction

_CALLS_SETTING, _SHAPES_SETTING = "tool_calls", "tool_shapes"


@dataclass(frozen=True, slots=True)
class ToolRecord:
    name: str
    revision: str
    document: str

    calls: str
    """A digest of the requests that its steps make."""

    shape: str
    """The same, without the names of its arguments."""

    effect_key: str | None
    effect_key_changed_from: str | None = None


def register_tools(tx: Transaction, tools: Sequence[ToolRecord]) -> None:
    """Raises `Refused` before it has recorded anything."""
    known: dict[str, str | None] = {
        row.name: row.effect_key for row in tx.connection.execute(select(schema.tools))
    }
    calls, shapes = (
        decode(queries.setting(name, tx.connection) or "{}", type=dict[str, str])
        for name in (_CALLS_SETTING, _SHAPES_SETTING)
    )
    present = {tool.name for tool in tools}
    gone = {name: key for name, key in known.items() if key is not None and name not in present}
    rekeyed, renamed = [], []
    for tool in tools:
        if (old := known.get(tool.name)) is not None and old != tool.effect_key:
            _require_acknowledgement(tool, old, f"the effect_key of tool {tool.name} has changed")
            rekeyed.append(events.EffectKeyChanged(tool.name, old, tool.effect_key))
        for former, old in gone.items():
            same_key, same_calls = old == tool.effect_key, calls.get(former) == tool.calls
            is_alike = same_key or same_calls or shapes.get(former) == tool.shape
            if same_key and same_calls:
                renamed.append((tool.name, former))
            elif is_alike and tool.name not in known and _has_run(tx, former):
                cause = (
                    f"tool {tool.name} looks like {former}, renamed and changed at once (a tool "
                    "that is only renamed keeps its effects: make one change after the other)"
                )
                _require_acknowledgement(tool, old, cause)
                rekeyed.append(events.EffectKeyChanged(former, old, tool.effect_key))

    for each in rekeyed:
        tx.announce(each)
    for name, former in renamed:
        _share_effects(tx, name, former)
    tx.put(schema.tools, [(tool.name, tool.effect_key) for tool in tools])
    calls |= {tool.name: tool.calls for tool in tools if tool.effect_key is not None}
    shapes |= {tool.name: tool.shape for tool in tools if tool.effect_key is not None}
    stored = {_CALLS_SETTING: calls, _SHAPES_SETTING: shapes}
    tx.put(schema.settings, [(name, encode(each).decode()) for name, each in stored.items()])


def _require_acknowledgement(tool: ToolRecord, old: str, cause: str) -> None:
    if tool.effect_key_changed_from != old:
        raise Refused(
            "wrong_state",
            f"{cause}, so its earlier effects would no longer be recognised and could be repeated. "
            f"If that is meant, add to the tool: effect_key_changed_from: {encode(old).decode()}",
        )


def _has_run(tx: Transaction, tool: str) -> bool:
    """A pruned operation leaves a tombstone that does not name its tool."""
    operations = select(schema.operations).where(schema.operations.c.tool == tool)
    either = operations.exists() | select(schema.tombstones).exists()
    return bool(tx.connection.scalar(select(either)))


def _share_effects(tx: Transaction, name: str, former: str) -> None:
    """Both ways, since a replica with the former name may still be running."""
    others = tx.cache.renamed_tools
    for each in (former, *others.get(former, ())):
        if each != name and each not in others.get(name, ()):
            others.setdefault(name, []).append(each)
            others.setdefault(each, []).append(name)
            tx.announce(events.ToolRenamed(name, each))
            tx.put(schema.settings, [(queries.RENAMES_SETTING, encode(others).decode())])
