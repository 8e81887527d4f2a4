"""Registering tools, so that a change of configuration does not forget their earlier effects.

Effects are remembered under the tool's name and the value of its `effect_key`. A tool that takes
the place of one with the same calls and the same effect key shares its effects. Any other change
that could forget effects is refused until the owner acknowledges it. Removing a tool is always
possible.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.json import encode

from effectgate_journal.errors import Refused
from effectgate_journal.model import events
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
    known = tx.tools()
    calls = tx.setting(_CALLS_SETTING, dict[str, str]) or {}
    shapes = tx.setting(_SHAPES_SETTING, dict[str, str]) or {}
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
            elif is_alike and tool.name not in known and tx.may_have_run(former):
                cause = (
                    f"tool {tool.name} looks like {former}, renamed and changed at once (a tool "
                    "that is only renamed keeps its effects: make one change after the other)"
                )
                _require_acknowledgement(tool, old, cause)
                rekeyed.append(events.EffectKeyChanged(former, old, tool.effect_key))

    for each in rekeyed:
        tx.announce(each)
    others = tx.cache.renamed_tools
    for name, former in renamed:
        for alias in (former, *others.get(former, ())):
            if alias != name and alias not in others.get(name, ()):
                tx.set_renamed(name, alias)
    tx.put_tools({tool.name: tool.effect_key for tool in tools})
    keyed = [tool for tool in tools if tool.effect_key is not None]
    tx.set_setting(_CALLS_SETTING, calls | {tool.name: tool.calls for tool in keyed})
    tx.set_setting(_SHAPES_SETTING, shapes | {tool.name: tool.shape for tool in keyed})


def _require_acknowledgement(tool: ToolRecord, old: str, cause: str) -> None:
    if tool.effect_key_changed_from != old:
        raise Refused(
            "wrong_state",
            f"{cause}, so its earlier effects would no longer be recognised and could be repeated. "
            f"If you intend that, add to the tool: effect_key_changed_from: {encode(old).decode()}",
        )
