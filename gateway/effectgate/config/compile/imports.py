"""Turns the packs and MCP servers under `tools_from` into entries of `tools`.

A server's tool with no pack has three layers, each replacing whole keys of the one before: its
definition in the lock, the import's `defaults`, and its own entry under `tools`. A server's
annotations decide nothing here, so a tool is a mutation until the owner or a pack says otherwise.
A tool that the server made unusable is left out with a warning, so that the rest still loads.
A server's resources and prompts come as two more tools, which `server_reads` defines.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Any

from effectgate.config.compile import server_reads
from effectgate.config.compile.pack_pins import pack_for
from effectgate.config.compile.pack_tools import PackImport
from effectgate.config.compile.tools import RESERVED_PREFIX, unfit_keys
from effectgate.config.errors import ConfigError, Problem, suggestion
from effectgate.config.expressions.templates import literal
from effectgate.config.plans.arguments import schema_fault
from effectgate.config.plans.compiled import Offering, Server, Targets, Tool
from effectgate.config.plans.pinned_schemas import input_schema
from effectgate.config.schema.section import NAME_RULE, is_name
from effectgate.config.schema.settings import ImportSettings
from effectgate.config.schema.tools import CallSettings, StepKeys, ToolSettings
from effectgate.config.source.location import SourceLocation
from effectgate.config.source.lock_file import LOCK_AGAIN, Definitions, hints, lock_path, read_lock
from effectgate.config.source.packs import Pack
from effectgate_adapters import Capabilities, Json

_PINNED_KEYS = ("description", "input_schema", "call")


@dataclass(frozen=True, slots=True)
class Entry:
    """A tool to be built. Without settings it is broken, and has been reported."""

    settings: ToolSettings | None
    where: SourceLocation
    imported_from: str | None = None
    definition: Json | None = None
    server: Server | None = None
    serves: Offering | None = None

    def with_origin(self, tool: Tool) -> Tool:
        return replace(
            tool,
            imported_from=self.imported_from,
            definition=self.definition,
            server=self.server,
            serves=self.serves,
        )


@dataclass(frozen=True, slots=True)
class _Offer:
    source: ImportSettings
    where: SourceLocation
    definition: Json
    """None for a pack's tool that no server lists, and for a server's resources or prompts."""
    packed: PackImport | None = None
    server: Server | None = None
    serves: Offering | None = None

    def why_unusable(self, name: str, own: Json) -> str | None:
        has_own_schema = (
            self.definition is None
            or "input_schema" in self.source.defaults.model_fields_set
            or (isinstance(own, dict) and "input_schema" in own)
        )
        if not self.serves and self.server and name in server_reads.offered(*self.server):
            return "the gateway uses its name for the server's resources or prompts"
        return why_unusable(name, self.definition, has_own_schema)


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
        where.report("must be a list of {target, service} or {pack, target}")
        return [None]
    return [_read_import(each, where.at(index)) for index, each in enumerate(written)]


def _read_import(written: Json, where: SourceLocation) -> ImportSettings | None:
    match written:
        case {"pack": str(), "defaults": dict()}:  # these may be parts, so each tool checks them
            written = {**written, "defaults": {}}
    return where.parse(ImportSettings, written)


def is_importable(
    name: str, targets: Targets, where: SourceLocation, pack: Pack | None = None
) -> bool:
    if name not in targets:
        where.report(f"no target is named `{name}`{suggestion(name, targets)}")
    elif (target := targets[name]) is None:
        return False
    elif pack and target.adapter != (needed := pack.settings.adapter):
        where.report(f"the pack is for `{needed}` targets, and `{name}` is `{target.adapter}`")
    elif not pack and not Capabilities.of(target.kind).has_tools:
        where.report(
            f"only an `mcp` target lists its tools, and `{name}` is `{target.adapter}`; "
            "name a `pack` for it"
        )
    else:
        return True
    return False


def with_imports(
    imports: list[ImportSettings | None],
    declared: Mapping[str, Json],
    targets: Targets,
    root: SourceLocation,
) -> tuple[dict[str, Entry], list[Problem]]:
    """Every tool of the file, imported or its own, and the warnings about the imports."""
    problems_before = len(root.problems)
    offers: dict[str, _Offer] = {}
    warnings: list[Problem] = []
    left_out: set[str] = set()
    for name, offer in _offers(imports, targets, root, warnings) if imports else ():
        if why := offer.why_unusable(name, declared.get(name)):
            left_out.add(name)
            warnings.append(offer.where.problem(f"the tool {name[:80]!a} is left out: {why}"))
        elif (first := offers.setdefault(name, offer)) is not offer:
            if first.serves and offer.serves:
                continue  # one server may be imported several times
            offer.where.report(
                f"`{name}` comes from both `{first.source.target}` (line "
                f"{root.file.line_of(first.where.location)}) and `{offer.source.target}`; "
                "give one a `prefix`, or narrow its `include`"
            )
    sources = [each and targets.get(each.target) for each in imports]
    is_whole = len(root.problems) == problems_before and all(sources)
    entries = {
        name: replace(_entry(name, offer, declared, root), server=offer.server, serves=offer.serves)
        for name, offer in offers.items()
    }
    for name, written in declared.items():
        if name in offers or name in left_out:
            continue
        where, keys = root.at("tools", name), {} if written is None else written
        only_adds = imports and isinstance(keys, dict) and not keys.keys() & {"call", "steps"}
        if only_adds and is_whole:
            near = suggestion(name, offers)
            where.report(f"needs `call`, or `steps`: no imported tool has this name{near}")
        is_for_a_pack = only_adds and any(each is None or each.pack for each in imports)
        own = None if is_for_a_pack else where.parse(ToolSettings, keys)
        entries[name] = Entry(None if only_adds else own, where)
    return entries, warnings


def _entry(name: str, offer: _Offer, declared: Mapping[str, Json], root: SourceLocation) -> Entry:
    where = root.at("tools", name) if name in declared else offer.where
    own = {} if declared.get(name) is None else declared[name]
    if offer.packed is None or not isinstance(own, dict):
        settings = where.parse(ToolSettings, own)
        if settings and offer.serves:
            read = server_reads.read_settings(offer.serves, offer.source, settings, where)
            has_service = "service" in settings.model_fields_set
            return Entry(
                read, replace(where, origins={} if has_service else {"service": offer.where})
            )
        return _imported(name, offer, settings, where) if settings else Entry(None, where)
    in_pack = name.removeprefix(offer.source.prefix)
    settings, place = offer.packed.tool(in_pack, offer.definition, own, where)
    return Entry(settings, place, offer.definition and offer.source.target, offer.definition)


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
    imports: list[ImportSettings | None],
    targets: Targets,
    root: SourceLocation,
    warnings: list[Problem],
) -> Iterator[tuple[str, _Offer]]:
    path = lock_path(root.file.path)
    try:
        lock = read_lock(path)
    except ConfigError as error:
        root.problems.extend(error.problems)
        return
    pack_labels: dict[str, list[str]] = {}
    read_offers: list[tuple[str, _Offer]] = []
    for index, source in enumerate(imports):
        if source is None:
            continue
        where, pack = root.at("tools_from", index), None
        if source.pack and not (pack := pack_for(source.pack, lock.packs, where, warnings)):
            continue
        if not is_importable(source.target, targets, where.at("target"), pack):
            continue
        target = targets[source.target]
        lists_tools = target is not None and Capabilities.of(target.kind).has_tools
        pinned = lock.targets.get(source.target) if lists_tools else None
        if lists_tools and pinned is None:
            where.report(f"the tools of `{source.target}` are not in {path.name}; {LOCK_AGAIN}")
            continue
        server = Server(source.target, lock.server(source.target)) if lists_tools else None
        reads = server_reads.offered(*server) if server else {}
        tools = pack.settings.tools if pack else pinned or {}
        missing = "tool of the pack" if pack else f"pinned tool of `{source.target}`"
        chosen = _included(source, [*tools, *reads], missing, where.at("include"))
        names = [name for name in tools if name in chosen]
        if pack:
            for name, offer in _from_pack(source, where, pack, names, pinned, warnings):
                yield name, replace(offer, server=server)
        else:
            for name in names:
                yield source.prefix + name, _Offer(source, where, tools[name], server=server)
        if pack and reads:
            defaults = _labels_of(pack, where)
            pack_labels.setdefault(source.target, []).extend(defaults.labels)
            source = source.model_copy(update={"defaults": defaults})
        for name in (name for name in reads if name in chosen):
            offer = _Offer(source, where, None, server=server, serves=reads[name])
            read_offers.append((name, offer))
    for name, offer in read_offers:
        yield name, _with_labels(offer, pack_labels.get(offer.source.target))


def _with_labels(offer: _Offer, labels: list[str] | None) -> _Offer:
    """An import with no pack may bring the resources of a server that has one, as `init` writes."""
    if not labels or "labels" in offer.source.defaults.model_fields_set:
        return offer
    defaults = offer.source.defaults.model_copy(update={"labels": labels})
    return replace(offer, source=offer.source.model_copy(update={"defaults": defaults}))


def _labels_of(pack: Pack, where: SourceLocation) -> ToolSettings:
    """A server's resources and prompts hold the same text as its tools' answers do."""
    defaults = where.file.value_at(where.location).get("defaults", {})
    tools = [pack.settings.defaults, *pack.settings.tools.values()]
    lists = (each.get("labels") for each in ([defaults] if "labels" in defaults else tools))
    # A faulty label is reported for the pack's own tools.
    labels = [str(label) for each in lists if isinstance(each, list) for label in each]
    return ToolSettings.model_construct(labels=labels)


def _from_pack(
    source: ImportSettings,
    where: SourceLocation,
    pack: Pack,
    names: list[str],
    pinned: Definitions | None,
    warnings: list[Problem],
) -> Iterator[tuple[str, _Offer]]:
    """`pinned` is an MCP server's tools. A tool is offered only if its checks can run there too."""
    for name in list(names) if pinned is not None else ():
        if lacking := sorted(pack.upstreams_called(name).difference(pinned or ())):
            names.remove(name)
            cause = f"the server `{source.target}` has no `{lacking[0]}`"
            warnings.append(where.problem(f"the tool {name!a} is left out: {cause}"))
    written = where.file.value_at(where.location)
    defaults = written.get("defaults", {})
    if defaults.get("validation") == "none":
        cause = "this removes the pack's probes, so none of its tools is verified"
        warnings.append(where.at("defaults", "validation").problem(cause))
    packed = PackImport(source, where, pack, defaults, frozenset(names))
    for name in names:
        definition = pinned[pack.upstream(name)] if pinned else None
        yield source.prefix + name, _Offer(source, where, definition, packed)


def _included(
    source: ImportSettings, names: Collection[str], what: str, where: SourceLocation
) -> set[str]:
    chosen = set()
    for index, pattern in enumerate(source.include):
        matches = {name for name in names if fnmatchcase(name, pattern)}
        if not matches and pattern != "*":
            where.at(index).report(
                f"`{pattern}` matches no {what}{suggestion(pattern, names)}; "
                f"if it is new, {LOCK_AGAIN}"
            )
        chosen |= matches
    return chosen


def _imported(name: str, offer: _Offer, own: ToolSettings, where: SourceLocation) -> Entry:
    source, definition = offer.source, offer.definition
    given, defaults = _given(own), _given(source.defaults)
    tool = literal(definition["name"])
    call = CallSettings.model_validate({"target": source.target, "tool": tool})
    pinned: dict[str, Any] = {
        "description": definition.get("description") or "",
        "input_schema": input_schema(definition),
        "service": source.service or source.target,
    }
    unfit = unfit_keys((defaults | given).get("kind", "mutation"))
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
