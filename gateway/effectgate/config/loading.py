"""Loading a configuration file: all of it, or an error that lists all that is wrong with it.

Sections, and the entries of `targets`, `services` and `tools`, are read one by one, so a fault in
one hides nothing in another. Loading touches no network and starts no process.
"""

import os
from collections.abc import Mapping
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any, Literal

from effectgate.config.compiled import Config, InputLimits, RetryBudget, Service, Tool, Window
from effectgate.config.connections import read_journal, read_listen, read_policies
from effectgate.config.credentials import masked
from effectgate.config.environment import Environment
from effectgate.config.errors import ConfigError, Problem, suggestion
from effectgate.config.section import NAME_RULE, is_name
from effectgate.config.settings import FileSettings, ServiceSettings, TargetSettings
from effectgate.config.site import Model, Site
from effectgate.config.targets import build_target
from effectgate.config.templates import leaves
from effectgate.config.tool_settings import ToolSettings
from effectgate.config.tools import build_tool, check_compensation
from effectgate.config.yaml_file import read_yaml
from effectgate.identity import Directory, InvalidIdentity
from effectgate_policies import Grant

_READ_APART = ("listen", "journal", "policy", "targets", "services", "tools")
_MEASURES: tuple[Literal["count", "resources", "cost"], ...] = ("count", "resources", "cost")


def load_config(
    path: Path, env: Mapping[str, str] = os.environ, need_secrets: bool = True
) -> Config:
    """Raises `ConfigError`.

    With `need_secrets=False`, variables and credential files may be missing. The result then
    serves to judge calls, and not to make them.
    """
    root = Site(read_yaml(path))
    data = _sections(root)
    # Links stay unresolved: a mounted ConfigMap changes by swapping one.
    path = path.absolute()
    environment = Environment(env, path.parent, need_secrets=need_secrets)

    listen = read_listen(data.get("listen", {}), root.at("listen"), environment)
    journal = read_journal(data.get("journal", {}), root.at("journal"), environment)
    policy, shadow = read_policies(data.get("policy", {}), root.at("policy"), environment)
    targets = {
        name: build_target(name, each, root.at("targets", name), environment) if each else None
        for name, each in _entries(TargetSettings, data, root.at("targets")).items()
    }
    declared_tools = _entries(ToolSettings, data, root.at("tools"))
    tools = {
        name: build_tool(name, each, root.at("tools", name), targets) if each else None
        for name, each in declared_tools.items()
    }
    for name, settings in declared_tools.items():
        if settings is not None:
            check_compensation(settings, root.at("tools", name), tools)
    services = _services(data, declared_tools, root)
    rest = root.parse(FileSettings, {key: data[key] for key in data if key not in _READ_APART})
    directory = _directory(rest, env, environment, root) if rest else None

    if root.problems or not (rest and directory and listen and journal and policy):
        raise ConfigError(_without_secrets(root.problems, environment.secrets))
    limits = rest.input_limits
    rules = [file for each in (policy, shadow) if each for file in (each.rego, each.bundle) if file]
    return Config(
        path=path,
        folder=path.parent,
        deployment=rest.deployment,
        listen=listen,
        journal=journal,
        directory=directory,
        grants=tuple(rest.grants),
        policy=policy,
        shadow=shadow,
        targets={name: target for name, target in targets.items() if target},
        services=services,
        tools={name: tool for name, tool in tools.items() if tool},
        input_limits=InputLimits(limits.body, limits.nesting, limits.key_length, limits.reply),
        secrets=frozenset(environment.secrets),
        sources=(path, *rules),
        shutdown_grace_ms=rest.shutdown_grace,
        warnings=_idle_grants(rest.grants, tools, root),
    )


def _sections(root: Site) -> dict[str, Any]:
    data = root.file.data
    if not isinstance(data, dict):
        fault = "is empty" if data is None else "is not a mapping"
        raise ConfigError([root.problem(f"the file {fault}; it needs keys such as `tools`")])
    data = {key: value for key, value in data.items() if not key.startswith("x-")}
    for location, value in leaves(data):
        # A section or a service may be empty. Any other blank is likely a value left unwritten,
        # and reading it as absent could lift a limit.
        may_be_empty = len(location) <= (2 if location[0] == "services" else 1)
        if value is None and not may_be_empty and root.file.written(location) == "":
            root.at(*location).report("has no value; give one, write null, or remove the key")
    return {
        key: value
        for key, value in data.items()
        if value is not None or key not in FileSettings.model_fields
    }


def _entries(model: type[Model], data: dict[str, Any], site: Site) -> dict[str, Model | None]:
    """A section's entries by name. One that is None is broken, and has been reported."""
    entries = data.get(str(site.location[-1]), {})
    if not isinstance(entries, dict):
        site.report("must be a mapping, with an entry under each name")
        return {}
    for name in entries:
        if not is_name(name):
            site.at(name).report(f"the name {NAME_RULE}")
    return {
        name: site.at(name).parse(model, {} if entry is None else entry)
        for name, entry in entries.items()
    }


def _services(
    data: dict[str, Any], tools: Mapping[str, ToolSettings | None], root: Site
) -> dict[str, Service]:
    declared = _entries(ServiceSettings, data, root.at("services"))
    implied: dict[str, ServiceSettings | None] = {}
    for name, tool in tools.items():
        if tool and tool.service is None:
            implied[name] = ServiceSettings()
        elif tool and tool.service not in declared:
            near = suggestion(tool.service, declared)
            cause = f"`{tool.service}` is not declared under `services`{near}"
            root.at("tools", name, "service").report(cause)
    return {name: _service(name, each) for name, each in (implied | declared).items() if each}


def _service(name: str, settings: ServiceSettings) -> Service:
    budget = settings.retry_budget
    return Service(
        name=name,
        max_concurrent=settings.max_concurrent,
        max_concurrent_per_tenant=settings.max_concurrent_per_tenant,
        max_queued=settings.max_queued,
        windows=tuple(
            Window(measure, limit, window.per)
            for window in settings.limits
            for measure in _MEASURES
            if (limit := getattr(window, measure)) is not None
        ),
        retry_budget=RetryBudget(float(budget.ratio), budget.minimum, budget.per),
    )


def _directory(
    file: FileSettings, env: Mapping[str, str], environment: Environment, root: Site
) -> Directory | None:
    build = partial(
        Directory, env=env, folder=environment.folder, need_secrets=environment.need_secrets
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


def _idle_grants(
    grants: list[Grant], tools: Mapping[str, Tool | None], root: Site
) -> tuple[Problem, ...]:
    """Not errors, since removing a tool must not be held up by a grant that still names it."""
    return tuple(
        root.at("grants", index, "tools").problem(
            f"`{pattern}` matches no tool{suggestion(pattern, tools)}"
        )
        for index, grant in enumerate(grants)
        for pattern in grant.tools
        if pattern not in tools and not any(fnmatchcase(name, pattern) for name in tools)
    )


def _without_secrets(problems: list[Problem], secrets: set[str]) -> list[Problem]:
    """A last guard, for messages that a third party's adapter wrote."""
    return [replace(problem, cause=masked(problem.cause, secrets)) for problem in problems]
