"""Loads a configuration file, or raises one error that lists every problem in it.

Sections, and the entries of `targets`, `services` and `tools`, are read one by one, so a fault in
one hides nothing in another. Loading touches no network and starts no process.
"""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from effectgate.config.checks import (
    idle_grants,
    likely_mistakes,
    limit_values,
    outdated,
    proofs,
    service_limits,
)
from effectgate.config.checks.grant_conditions import condition_mistakes
from effectgate.config.compile import connections, imports
from effectgate.config.compile.imports import Entry
from effectgate.config.compile.pack_pins import pack_for
from effectgate.config.compile.resources import sharing_resources
from effectgate.config.compile.targets import build_target
from effectgate.config.compile.tools import build_task_kinds, build_tool, check_compensation
from effectgate.config.errors import ConfigError, Problem, suggestion
from effectgate.config.expressions.templates import leaves
from effectgate.config.plans.compiled import Config, Target, Targets, Tool, Tools
from effectgate.config.schema.grants import Grant
from effectgate.config.schema.services import ServiceSettings
from effectgate.config.schema.settings import ConfigSettings, ImportSettings, TargetSettings
from effectgate.config.schema.task_kinds import TaskKindSettings
from effectgate.config.source.credentials import masked
from effectgate.config.source.environment import Environment
from effectgate.config.source.location import BLANK, Model, SourceLocation
from effectgate.config.source.lock_file import lock_path
from effectgate.config.source.packs import Pack
from effectgate.config.source.variables_file import file_variables, variables_paths
from effectgate.config.source.yaml_file import read_yaml
from effectgate.identity import Directory, InvalidIdentity

_CONNECTIONS = ("listen", "journal", "policy", "notify")
_READ_APART = (*_CONNECTIONS, "targets", "services", "tools", "task_kinds", "tools_from")


def load_config(
    path: Path, env: Mapping[str, str] = os.environ, need_secrets: bool = True
) -> Config:
    """Loads and checks a whole configuration. Raises `ConfigError`.

    With `need_secrets=False`, variables and credential files may be missing. The result then
    serves to judge calls, and not to make them.
    """
    root, data, environment = _read(path, env, need_secrets)
    path = path.absolute()
    listen = connections.read_listen(data.get("listen", {}), root.at("listen"), environment)
    journal = connections.read_journal(data.get("journal", {}), root.at("journal"), environment)
    policy, shadow, shadow_grants = connections.read_policies(
        data.get("policy", {}), root.at("policy"), environment
    )
    targets = {
        name: build_target(name, each, root.at("targets", name), environment) if each else None
        for name, each in _entries(TargetSettings, data, root.at("targets")).items()
    }
    sources = imports.read_imports(data.get("tools_from", []), root.at("tools_from"))
    declared = root.at("tools").named_entries(data.get("tools", {}))
    entries, about_imports = imports.with_imports(sources, declared, targets, root)
    tools = {name: _tool(name, entry, targets) for name, entry in entries.items()}
    for entry in entries.values():
        if entry.settings is not None:
            check_compensation(entry.settings, entry.where, tools)
    root.problems.extend(proofs.retried_successes(entries))
    written_services = _services(data, entries, sources, root)
    about_limits = limit_values.check(written_services, tools, root)
    notify = connections.read_receivers(data.get("notify", {}), root.at("notify"), environment)
    kinds = _entries(TaskKindSettings, data, root.at("task_kinds"))
    task_kinds = build_task_kinds(kinds, root.at("task_kinds"), targets)
    rest = root.parse(ConfigSettings, {key: data[key] for key in data if key not in _READ_APART})
    directory = _directory(rest, env, environment, root) if rest else None

    if root.problems or not (rest and directory and listen and journal and policy):
        raise _error(likely_mistakes.with_likely_variables(root, env), environment)
    services = {
        name: limit_values.trimmed(each.as_limits()) for name, each in written_services.items()
    }
    rules = [file for each in (policy, shadow) if each for file in (each.rego, each.bundle) if file]
    files = {entry.where.file.path for entry in entries.values()} - {root.file.path}
    pack_files = {each.absolute() for each in files if os.path.lexists(each)}
    vouching = tuple(name for name, tool in tools.items() if tool and tool.vouches)
    return Config(
        path=path,
        folder=path.parent,
        deployment=rest.deployment,
        listen=listen,
        journal=journal,
        directory=directory,
        grants=tuple(rest.grants),
        policy=replace(policy, vouching_tools=vouching),
        shadow=shadow and replace(shadow, vouching_tools=vouching),
        shadow_grants=tuple(rest.grants if shadow_grants is None else shadow_grants),
        targets={name: target for name, target in targets.items() if target},
        services=services,
        notify=notify,
        tools=sharing_resources(
            {name: tool for name, tool in tools.items() if tool},
            {name: entry.settings for name, entry in entries.items() if entry.settings},
        ),
        task_kinds=task_kinds,
        input_limits=rest.input_limits,
        mcp=rest.mcp,
        secrets=frozenset(environment.secrets),
        sources=(
            path,
            *rules,
            *([lock_path(path)] if sources else []),
            *sorted(pack_files),
            *variables_paths(root),
        ),
        variables=frozenset(
            environment.names_used().difference(file_variables(root, need_secrets))
            | {each.token_env for each in rest.principals if each.token_env}
        ),
        shutdown_grace_ms=rest.shutdown_grace,
        labels=frozenset(label for tool in tools.values() if tool for label in tool.labels),
        label_lifetime_ms=rest.scopes.label_lifetime,
        uses_scopes=any(tool.labels or tool.vouches for tool in tools.values() if tool)
        or any(grant.reads_scope for grant in rest.grants),
        warnings=(
            *idle_grants.idle_grants(rest, tools, root),
            *condition_mistakes(rest.grants, tools, root.at("grants")),
            *_shadow_mistakes(rest, shadow_grants or (), tools, root.at("policy", "shadow")),
            *idle_grants.ungranted_compensations(rest, entries, root),
            *service_limits.halts_nobody_can_lift(rest, services, root),
            *service_limits.unlikely_numbers(services, root),
            *about_limits,
            *proofs.doubtful_proofs(entries),
            *likely_mistakes.unfilled_variables(root, env),
            *likely_mistakes.tool_mistakes(entries, root),
            *_idle_not_secret(rest, environment, root),
            *about_imports,
            *imports.likely_reads(entries),
            *outdated.errors_taken_as_proof(data, root),
            *outdated.unreviewed_reads(entries, root),
            *outdated.served_configuration(targets, root),
        ),
    )


def load_for_journal(path: Path, env: Mapping[str, str] = os.environ) -> Config:
    """Loads a configuration that needs no secret but the journal's. Raises `ConfigError`."""
    config = load_config(path, env, need_secrets=False)
    root, data, environment = _read(path, env)
    journal = connections.read_journal(data.get("journal", {}), root.at("journal"), environment)
    if root.problems or journal is None:
        raise _error(root.problems, environment)
    return replace(config, journal=journal)


@dataclass(frozen=True, slots=True)
class Imports:
    targets: list[Target]
    """Those that list their tools."""
    packs: dict[str, Pack]
    """As they are installed."""
    packed: frozenset[str]
    """The targets that have a pack."""
    secrets: frozenset[str] = field(repr=False)


def load_imports(path: Path, env: Mapping[str, str] = os.environ) -> Imports:
    """What `tools_from` names. It needs no lock. Raises `ConfigError`."""
    root, data, environment = _read(path, env)
    sources = imports.read_imports(data.get("tools_from", []), root.at("tools_from"))
    packs: dict[str, Pack] = {}
    wanted: dict[str, int] = {}
    for index, source in enumerate(sources):
        if source and source.pack:
            pack = pack_for(source.pack, {}, root.at("tools_from", index), [])
            packs |= {source.pack: pack} if pack else {}
            if not (pack and pack.settings.adapter == "mcp"):
                continue
        if source:
            wanted[source.target] = index
    targets = {
        name: build_target(name, each, root.at("targets", name), environment)
        if each and name in wanted
        else None
        for name, each in _entries(TargetSettings, data, root.at("targets")).items()
    }
    for name, index in wanted.items():
        imports.is_importable(name, targets, root.at("tools_from", index, "target"))
    if root.problems:
        raise _error(root.problems, environment)
    packed = frozenset(each.target for each in sources if each and each.pack)
    listing = [target for target in targets.values() if target]
    return Imports(listing, packs, packed, frozenset(environment.secrets))


def _read(
    path: Path, env: Mapping[str, str], need_secrets: bool = True
) -> tuple[SourceLocation, dict[str, Any], Environment]:
    if not os.path.lexists(path) and os.access(path.parent, os.X_OK):
        advice = "name another with --config, or write one with `effectgate init`"
        raise ConfigError([Problem(path, 1, f"cannot read the file: it does not exist; {advice}")])
    root = SourceLocation(read_yaml(path))
    data = _sections(root)
    # `not_secret` is needed before it is parsed, so any problem in it is reported later.
    written = data.get("not_secret")
    public = [str(name) for name in (written if isinstance(written, list) else [written]) if name]
    # Links stay unresolved: a mounted ConfigMap changes by swapping one.
    folder = path.absolute().parent
    variables = {**env, **file_variables(root, need_secrets)}
    return root, data, Environment(variables, folder, need_secrets, frozenset(public))


def _tool(name: str, entry: Entry, targets: Targets) -> Tool | None:
    tool = build_tool(name, entry.settings, entry.where, targets) if entry.settings else None
    return tool and entry.with_origin(tool)


def _sections(root: SourceLocation) -> dict[str, Any]:
    data = root.file.data
    if not isinstance(data, dict):
        fault = "is empty" if data is None else "is not a mapping"
        raise ConfigError([root.problem(f"the file {fault}; it needs keys such as `tools`")])
    data = {key: value for key, value in data.items() if not key.startswith("x-")}
    if isinstance(data.get("tools_from"), dict):
        data["tools_from"] = [data["tools_from"]]
    for location, value in leaves(data):
        # A section or a service may be empty. Any other blank is likely a value left unwritten,
        # and reading it as absent could lift a limit.
        may_be_empty = len(location) <= (2 if location[0] == "services" else 1)
        if value is None and not may_be_empty and root.file.written(location) == "":
            root.at(*location).report(BLANK)
    return {
        key: value
        for key, value in data.items()
        if value is not None or key not in ConfigSettings.model_fields
    }


def _entries(
    model: type[Model], data: dict[str, Any], where: SourceLocation
) -> dict[str, Model | None]:
    """A section's entries by name. One that is None is broken, and has been reported."""
    entries = where.named_entries(data.get(str(where.location[-1]), {}))
    return {
        name: where.at(name).parse(model, {} if entry is None else entry)
        for name, entry in entries.items()
    }


def _services(
    data: dict[str, Any],
    tools: Mapping[str, Entry],
    sources: list[ImportSettings | None],
    root: SourceLocation,
) -> dict[str, ServiceSettings]:
    declared = _entries(ServiceSettings, data, root.at("services"))
    of_imports = {each.target for each in sources if each and each.service is None}
    implied: dict[str, ServiceSettings | None] = dict.fromkeys(of_imports, ServiceSettings())
    for name, entry in tools.items():
        tool = entry.settings
        if tool and tool.service is None:
            implied[name] = ServiceSettings()
        elif tool and tool.service not in declared and tool.service not in of_imports:
            near = suggestion(tool.service, declared)
            cause = f"`{tool.service}` is not declared under `services`{near}"
            entry.where.at("service").report(cause)
    return {name: each for name, each in (implied | declared).items() if each}


def _directory(
    file: ConfigSettings, env: Mapping[str, str], environment: Environment, root: SourceLocation
) -> Directory | None:
    build = partial(
        Directory,
        env=env,
        folder=environment.folder,
        need_secrets=environment.need_secrets,
        mcp_url=file.mcp.url,
    )
    try:
        return build(file.principals, file.oidc)
    except InvalidIdentity as error:
        root.at(*error.location).report(str(error))
    # That was only the first fault, and several tokens are often missing together.
    for index, principal in enumerate(file.principals):
        try:
            build([principal], [])
        except InvalidIdentity as error:
            root.at("principals", index, *error.location[2:]).report(str(error))
    return None


def _shadow_mistakes(
    file: ConfigSettings, grants: Sequence[Grant], tools: Tools, where: SourceLocation
) -> Iterator[Problem]:
    yield from idle_grants.idle_grants(file.model_copy(update={"grants": grants}), tools, where)
    yield from condition_mistakes(grants, tools, where.at("grants"))


def _idle_not_secret(
    file: ConfigSettings, environment: Environment, root: SourceLocation
) -> Iterator[Problem]:
    used = environment.names_used()
    tokens = {each.token_env for each in file.principals}
    for index, name in enumerate(file.not_secret):
        place = root.at("not_secret", index)
        if name in tokens:
            yield place.problem(f"{name} holds a caller's token, which is always secret")
        elif name in used:
            continue
        elif re.fullmatch(r"[A-Za-z_]\w*", name) and name not in environment.secrets:
            yield place.problem(f"nothing here uses ${{env.{name}}}{suggestion(name, used)}")
        else:
            yield place.problem("this must be a variable's name, such as ACCOUNT_ID, not its value")


def _error(problems: list[Problem], environment: Environment) -> ConfigError:
    """Masks secrets, which a message from a third party's adapter may hold."""
    secrets = environment.secrets
    return ConfigError(replace(each, cause=masked(each.cause, secrets)) for each in problems)
