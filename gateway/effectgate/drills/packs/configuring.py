"""Builds the configuration of the gateway that a pack is drilled in.

Only targets are taken from the user's file. The drill has its own journal, keys, principals and
grants, all in a scratch folder.
"""

import json
import os
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from effectgate.config import Config, ConfigError, Problem, Target, load_config
from effectgate.config.compile.targets import build_target
from effectgate.config.errors import suggestion
from effectgate.config.expressions.templates import literal
from effectgate.config.schema.settings import TargetSettings
from effectgate.config.source.environment import Environment
from effectgate.config.source.location import SourceLocation
from effectgate.config.source.lock_file import Definitions, lock_path, lock_text
from effectgate.config.source.merge_patch import patched
from effectgate.config.source.packs import NoSuchPack, Pack, read_pack
from effectgate.config.source.variables_file import file_variables
from effectgate.config.source.yaml_file import read_yaml
from effectgate.drills.errors import CannotRun
from effectgate.scaffold.asking import ask_server
from effectgate_adapters import Capabilities, Json, ToolsUnavailable

AGENT, OPERATOR = "agent", "operator"

_NAME = "drill"
_UNLIMITED = {"breaker": "none", "retry_budget": {"minimum": 1_000_000}}
"""The faults are deliberate, so the gateway must not take them for an outage."""


def configure(
    reference: str, config_file: Path, names: Sequence[str], scratch: Path
) -> tuple[Pack, Config]:
    """The pack, and a configuration that offers it on the first target.

    Raises `ConfigError`, `CannotRun`.
    """
    try:
        pack = read_pack(reference, Path.cwd())
    except NoSuchPack as error:
        raise CannotRun(str(error)) from None
    reference = os.fspath(pack.folder.absolute())
    root, folder = SourceLocation(read_yaml(config_file)), config_file.absolute().parent
    if not isinstance(written := root.file.data, dict):
        raise ConfigError([root.problem("the file must be a mapping with the key `targets`")])
    variables = {**os.environ, **file_variables(root, need_secrets=True)}
    not_secret = written.get("not_secret") or []
    not_secret = not_secret if isinstance(not_secret, list) else [not_secret]
    environment = Environment(variables, folder, True, frozenset(map(str, not_secret)))
    declared = root.at("targets").named_entries(written.get("targets", {}))
    targets = _targets(names, declared, root.at("targets"), environment)
    own = targets[0]
    if own.adapter != pack.settings.adapter:
        cause = f"the pack needs a target of kind `{pack.settings.adapter}`, not `{own.adapter}`"
        raise ConfigError([root.at("targets", own.name).problem(cause)])

    path = scratch / "effectgate.yaml"
    settings = {
        "journal": {
            "url": "sqlite:///journal.db",
            "witness_file": "witness",
            "signing_key_file": "signing-key",
            "data_key_file": "data-key",
        },
        "principals": [
            {"subject": each, "tenant": _NAME, "roles": [each], "token_sha256": _no_token()}
            for each in (AGENT, OPERATOR)
        ],
        "grants": [{"subjects": [AGENT], "tenant": _NAME, "tools": ["*"]}],
        "policy": {"timeout": "1m"},
        "not_secret": not_secret,
        "targets": {each.name: _anchored(declared[each.name], each, folder) for each in targets},
        "services": {_NAME: _UNLIMITED},
        "tools_from": [{"pack": reference, "target": own.name, "service": _NAME}],
    }
    path.write_text(json.dumps(settings, indent=1, ensure_ascii=False), encoding="utf-8")
    lock_path(path).write_text(lock_text(_listed(own, config_file), packs={reference: pack}))
    return pack, replace(load_config(path, variables), folder=folder)


def _targets(
    names: Sequence[str],
    declared: Mapping[str, Json],
    where: SourceLocation,
    environment: Environment,
) -> list[Target]:
    targets = []
    for name in names:
        if name not in declared:
            where.report(f"no target is named `{name}`{suggestion(name, declared)}")
        elif settings := where.at(name).parse(TargetSettings, declared[name]):
            targets.append(build_target(name, settings, where.at(name), environment))
    if where.problems:
        raise ConfigError(where.problems)
    return [each for each in targets if each]


def _anchored(written: Json, target: Target, folder: Path) -> Json:
    """The drill's file is in another folder, so the target's files get absolute paths."""
    files = {
        key: literal(os.fspath(folder / value))
        for key, value in target.settings
        if key.endswith("_file") and value
    }
    return patched(written, {target.adapter: files})


def _listed(target: Target, config_file: Path) -> dict[str, Definitions]:
    if not Capabilities.of(target.kind).has_tools:
        return {}
    try:
        folder = config_file.absolute().parent
        return {target.name: ask_server(target.kind, target.settings, folder).tools}
    except ToolsUnavailable as error:
        cause = f"`{target.name}` did not list its tools: {error}"
        raise ConfigError([Problem(config_file, target.line, cause)]) from None


def _no_token() -> str:
    """The hash of a token that nobody has. The drill calls the engine without signing in."""
    return secrets.token_hex(32)
