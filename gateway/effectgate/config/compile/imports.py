"""Turns the pinned tools of the MCP servers under `tools_from` into entries of `tools`.

An imported tool has three layers, each replacing whole keys of the one before: its definition in
the lock, the import's `defaults`, and its own entry under `tools`. A server's annotations decide
nothing here, so a tool is a mutation until the owner says otherwise. A tool that the server made
unusable is left out with a warning, so that the rest of the file still loads.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Any

from effectgate.config.compile.tools import FOR_MUTATIONS, RESERVED_PREFIX
from effectgate.config.errors import ConfigError, Problem, suggestion
from effectgate.config.expressions.templates import literal
from effectgate.config.plans.arguments import schema_fault
from effectgate.config.plans.compiled import Targets
from effectgate.config.plans.pinned_schemas import input_schema
from effectgate.config.schema.section import NAME_RULE, is_name
from effectgate.config.schema.settings import ImportSettings
from effectgate.config.schema.tools import CallSettings, StepKeys, ToolSettings
from effectgate.config.source.location import SourceLocation
from effectgate.config.source.lock_file import LOCK_AGAIN, Definitions, hints, lock_path, read_lock
from effectgate_adapters import Capabilities, Json

_NOT_FOR_READS = {*FOR_MUTATIONS, "validation", "reconcile", "resource"}
_UNFIT = {"mutation": set(), "read": _NOT_FOR_READS, "hinted_read": {*_NOT_FOR_READS, "resend"}}
_PINNED_KEYS = ("description", "input_schema", "call")


@dataclass(frozen=True, slots=True)
class Entry:
    """A tool to be built. Without settings it is broken, and has been reported."""

    settings: ToolSettings | None
    where: SourceLocation
    imported_from: str | None = None
    definition: Json | None = None


@dataclass(frozen=True, slots=True)
class _Offer:
    source: ImportSettings
    where: SourceLocation
    definition: Json


def why_unusable(name: str, definition: Json, has_own_schema: bool = False) -> str | None:
    """Why a server's tool cannot be offered under this name."""
    if not is_name(name):
        return f"its name {NAME_RULE}"
    if name.startswith(RESERVED_PREFIX):
        return f"its name starts with {RESERVED_PREFIX}, so it needs a `prefix`"
    fault = None if has_own_schema else schema_fault(input_schema(definition), "inputSchema")
    return fault and f"{fault}; to offer it, give it an `input_schema` under `tools`"


def read_imports(written: Json, where: SourceLocation) -> list[ImportSettings | None]:
    """The entries of `tools_from`, with None for each whose problems were reported."""
    if not isinstance(written, list):
        where.report("must be a list of {target, service}")
        return [None]
    return [where.at(index).parse(ImportSettings, each) for index, each in enumerate(written)]


def is_importable(name: str, targets: Targets, where: SourceLocation) -> bool:
    if name not in targets:
        where.report(f"no target is named `{name}`{suggestion(name, targets)}")
    elif (target := targets[name]) and not Capabilities.of(target.kind).has_tools:
        where.report(f"only an `mcp` target lists its tools, and `{name}` is `{target.adapter}`")
    else:
        return target is not None
    return False


def with_imports(
    imports: list[ImportSettings | None],
    declared: Mapping[str, ToolSettings | None],
    targets: Targets,
    root: SourceLocation,
) -> tuple[dict[str, Entry], list[Problem]]:
    """Every tool of the file, imported or its own, and a warning for each that is left out."""
    problems_before = len(root.problems)
    offers: dict[str, _Offer] = {}
    left_out: dict[str, Problem] = {}
    for name, offer in _offers(imports, targets, root) if imports else ():
        layers = (offer.source.defaults, declared.get(name))
        has_own_schema = any(each and "input_schema" in each.model_fields_set for each in layers)
        if why := why_unusable(name, offer.definition, has_own_schema):
            left_out[name] = offer.where.problem(f"the tool {name[:80]!a} is left out: {why}")
        elif (first := offers.setdefault(name, offer)) is not offer:
            offer.where.report(
                f"`{name}` comes from both `{first.source.target}` (line "
                f"{root.file.line_of(first.where.location)}) and `{offer.source.target}`; "
                "give one a `prefix`, or narrow its `include`"
            )
    sources = [each and targets.get(each.target) for each in imports]
    is_whole = len(root.problems) == problems_before and all(sources)
    entries = {}
    for name, offer in offers.items():
        own = declared.get(name, ToolSettings())
        where = root.at("tools", name) if name in declared else offer.where
        entries[name] = _imported(name, offer, own, where) if own else Entry(None, where)
    for name, own in declared.items():
        if name in offers or name in left_out:
            continue
        where = root.at("tools", name)
        only_adds = bool(imports and own and own.call is None and own.steps is None)
        if only_adds and is_whole:
            near = suggestion(name, offers)
            where.report(f"needs `call`, or `steps`: no imported tool has this name{near}")
        entries[name] = Entry(None if only_adds else own, where)
    return entries, list(left_out.values())


def likely_reads(entries: Mapping[str, Entry]) -> Iterator[Problem]:
    """Warns of reads that are taken for mutations, and so may be answered with an old result."""
    for name, entry in entries.items():
        is_unsaid = entry.settings and "kind" not in entry.settings.model_fields_set
        if is_unsaid and entry.definition and hints(entry.definition, "readOnlyHint"):
            yield replace(entry.where, about="").problem(
                f"the server calls `{name}` read-only, but it is a mutation until you give it "
                "`kind: hinted_read` under `tools`, or `kind: read` if you have checked that"
            )


def _offers(
    imports: list[ImportSettings | None], targets: Targets, root: SourceLocation
) -> Iterator[tuple[str, _Offer]]:
    path = lock_path(root.file.path)
    try:
        lock = read_lock(path)
    except ConfigError as error:
        root.problems.extend(error.problems)
        return
    for index, source in enumerate(imports):
        where = root.at("tools_from", index)
        if source is None or not is_importable(source.target, targets, where.at("target")):
            continue
        if source.target not in lock:
            where.report(f"the tools of `{source.target}` are not in {path.name}; {LOCK_AGAIN}")
            continue
        for definition in _included(source, lock[source.target], where.at("include")):
            yield source.prefix + definition["name"], _Offer(source, where, definition)


def _included(source: ImportSettings, pinned: Definitions, where: SourceLocation) -> list[Json]:
    chosen = set()
    for index, pattern in enumerate(source.include):
        matches = {name for name in pinned if fnmatchcase(name, pattern)}
        if not matches and pattern != "*":
            where.at(index).report(
                f"`{pattern}` matches no pinned tool of `{source.target}`"
                f"{suggestion(pattern, pinned)}; if it is new, {LOCK_AGAIN}"
            )
        chosen |= matches
    return [definition for name, definition in pinned.items() if name in chosen]


def _imported(name: str, offer: _Offer, own: ToolSettings, where: SourceLocation) -> Entry:
    source, definition = offer.source, offer.definition
    given, defaults = _given(own), _given(source.defaults)
    tool = literal(definition["name"])
    call = CallSettings.model_validate({"target": source.target, "tool": tool})
    pinned: dict[str, Any] = {
        "description": definition.get("description") or "",
        "input_schema": input_schema(definition),
        "service": source.service,
    }
    unfit = _UNFIT[(defaults | given).get("kind", "mutation")]
    if "steps" in defaults | given:
        unfit = {*unfit, "call", *StepKeys.model_fields}
    else:
        pinned["call"] = call
    keys = pinned | {key: defaults[key] for key in defaults.keys() - unfit} | given
    if (chosen := keys.get("call")) and chosen.target == source.target:
        keys["call"] = call.model_copy(update=chosen.model_extra)

    about = f" (for the tool `{name}`)"
    imported = replace(offer.where, about=about)
    origins = {
        **dict.fromkeys(_PINNED_KEYS, replace(imported, about=f"{about[:-1]}, as it is pinned)")),
        "service": offer.where,
        **dict.fromkeys(defaults, imported.at("defaults")),
        **dict.fromkeys(given, where),
    }
    place = replace(imported if where is offer.where else where, origins=origins)
    settings = ToolSettings().model_copy(update=keys)
    if settings.kind == "mutation" and settings.validation is None:
        offer.where.report(
            "imported tools are mutations, which must declare `validation`: add "
            "`defaults: {validation: none}`, or give each one probes or `kind: read` under `tools`"
        )
        return Entry(None, place)
    return Entry(settings, place, source.target, definition)


def _given(settings: ToolSettings) -> dict[str, Any]:
    return {key: getattr(settings, key) for key in settings.model_fields_set}
