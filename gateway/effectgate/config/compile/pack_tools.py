"""Makes the settings of one tool of a pack, with the changes that the owner asks for.

The pack's `defaults` and the tool's own keys come first. The import's `defaults` and then the
owner's entry under `tools` are merged into those at any depth, so that a change to
`validation.within` keeps the probes.
"""

import re
from dataclasses import dataclass, replace
from typing import Any

from effectgate.config.compile.pack_removals import check_removals
from effectgate.config.compile.tools import unfit_keys
from effectgate.config.expressions.templates import literal
from effectgate.config.plans.pinned_schemas import input_schema
from effectgate.config.schema.packs import PackedToolSettings
from effectgate.config.schema.settings import ImportSettings
from effectgate.config.schema.tools import StepKeys, ToolSettings
from effectgate.config.source.location import SourceLocation
from effectgate.config.source.merge_patch import patched
from effectgate.config.source.packs import Pack, calls_in
from effectgate_adapters import Json, adapter_kind

Keys = dict[str, Any]

_NEEDED_IN = {
    "reconcile": {"call", "applied_when"},
    "validation": {"probes"},
    "compensate": {"tool"},
}


@dataclass(frozen=True, slots=True)
class PackImport:
    """An entry of `tools_from` that names a pack."""

    source: ImportSettings
    where: SourceLocation
    pack: Pack
    defaults: Keys
    included: frozenset[str]

    def tool(
        self, name: str, definition: Json | None, own: Keys, own_place: SourceLocation
    ) -> tuple[ToolSettings | None, SourceLocation]:
        """The settings, or None once their problems are reported, and where each key is written."""
        packed, shared = self._packed(name), self.pack.settings.defaults
        kind = (shared | packed | self.defaults | own).get("kind", "mutation")
        tool = self._undone_here(_under(self._pinned(definition) | packed, _fitting(shared, kind)))
        if definition and "steps" not in tool and isinstance(call := tool.get("call", {}), dict):
            tool["call"] = {"tool": literal(definition["name"]), **call}
        defaults = _fitting(self.defaults, kind)
        self._check_defaults()
        tool = _over(tool, defaults)
        check_removals(own, tool, own_place, self._call_keys)
        tool = patched(tool, own)
        for location, call in list(calls_in(tool)):
            tool = _with(tool, location, {"target": self.source.target, **call})

        about = f" (for the tool `{self.source.prefix}{name}`)"
        in_pack = SourceLocation(self.pack.file, (), self.where.problems)
        origins = {
            **dict.fromkeys(shared.keys() - packed.keys(), in_pack.at("defaults")),
            "service": self.where,
            **dict.fromkeys(defaults, replace(self.where, about=about).at("defaults")),
            **dict.fromkeys(own, own_place),
        }
        place = replace(in_pack.at("tools", name), origins=origins)
        return place.parse(ToolSettings, tool), place

    @property
    def _call_keys(self) -> frozenset[str]:
        return frozenset(adapter_kind(self.pack.settings.adapter).call_keys)

    def _check_defaults(self) -> None:
        """They are for every tool, so one that this tool has no use for is no mistake."""

        def is_in_pack(name: str) -> bool:
            return bool(re.search(rf"(?<![\w-]){re.escape(name)}(?![\w-])", self.pack.text))

        # The names in a server's schemas are not in the pack.
        defaults = {key: each for key, each in self.defaults.items() if key != "input_schema"}
        check_removals(defaults, {}, self.where.at("defaults"), self._call_keys, is_in_pack)

    def _packed(self, name: str) -> Keys:
        written = self.pack.settings.tools[name]
        return {key: written[key] for key in written if key not in PackedToolSettings.model_fields}

    def _undone_here(self, tool: Keys) -> Keys:
        """Its undoing is a tool of this import, and never another's of the same name."""
        match tool.get("compensate"):
            case {"tool": str(undo)} if undo in self.included:
                return dict(_with(tool, ("compensate", "tool"), self.source.prefix + undo))
            case {"tool": str()}:  # the owner has left that tool out
                return {key: tool[key] for key in tool if key != "compensate"}
        return tool

    def _pinned(self, definition: Json | None) -> Keys:
        keys = {"service": self.source.service or self.source.target}
        if definition is None:
            return keys
        description = definition.get("description") or ""
        return {**keys, "description": description, "input_schema": input_schema(definition)}


def _fitting(defaults: Keys, kind: object) -> Keys:
    return {key: defaults[key] for key in defaults if key not in unfit_keys(str(kind))}


def _split(tool: Keys, defaults: Keys) -> tuple[Keys, Keys]:
    """The defaults that are for the tool itself, and those for each of its `steps`."""
    in_steps = StepKeys.model_fields if isinstance(tool.get("steps"), list) else {}
    for_steps = {key: defaults[key] for key in defaults if key in in_steps}
    return {key: defaults[key] for key in defaults if key not in in_steps}, for_steps


def _under(tool: Keys, defaults: Keys) -> Keys:
    own, for_steps = _split(tool, defaults)
    if for_steps:
        steps = [for_steps | each if isinstance(each, dict) else each for each in tool["steps"]]
        return {**own, **tool, "steps": steps}
    return own | tool


def _over(tool: Keys, defaults: Keys) -> Keys:
    """A change to part of a lookup, a validation or an undoing skips the tools that have none."""
    own, for_steps = _split(tool, defaults)
    for key, needed in _NEEDED_IN.items():
        is_partial = isinstance(own.get(key), dict) and not needed <= own[key].keys()
        if is_partial and not isinstance(tool.get(key), dict):
            del own[key]
    if "redact" in tool and own.get("redact") is not None:  # hiding more must not show anything
        own["redact"] = [*_as_list(tool["redact"]), *_as_list(own["redact"])]
    if for_steps:
        steps = [_over(e, for_steps) if isinstance(e, dict) else e for e in tool["steps"]]
        tool = {**tool, "steps": steps}
    return dict(patched(tool, own))


def _as_list(value: Json) -> list[Json]:
    return value if isinstance(value, list) else [value]


def _with(value: Json, location: tuple[str | int, ...], new: Json) -> Json:
    """A copy with one value replaced. The original may be shared through a YAML anchor."""
    if not location:
        return new
    copy = value.copy()
    copy[location[0]] = _with(value[location[0]], location[1:], new)
    return copy
