"""Puts a `Draft` into an existing configuration, for `effectgate init --add`.

The file keeps its comments, layout, tokens and tool names. Either every file changes or none does.
The lock and the variables are written first, since what is added to them means nothing until the
configuration refers to it. A running gateway can therefore reload at any moment.
"""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

from effectgate.config import Config, ConfigError, load_config
from effectgate.config.source.lock_file import lock_path, lock_text, read_lock
from effectgate.config.source.variables_file import KEY, read_variables
from effectgate.config.source.yaml_file import YamlFile, read_yaml
from effectgate.scaffold.destination import Destination
from effectgate.scaffold.draft import CannotGenerate, Draft, unused
from effectgate.scaffold.generating import (
    Generated,
    reviews_in,
    sections,
    variables_note,
    variables_text,
    would_not_load,
)
from effectgate.scaffold.granting import further_grants
from effectgate.scaffold.imports import Names
from effectgate.scaffold.saving import Saver, all_or_none, new_variables_path
from effectgate.scaffold.summary import summary
from effectgate.scaffold.yaml_editing import edited


def add(draft: Draft, destination: Destination, existing: Config) -> Generated:
    """Raises `CannotGenerate`, `ConfigError`, `OSError`."""
    path = destination.path
    file = read_yaml(path)
    if not draft.pinned:
        _refuse_a_second_copy(draft, file, existing)
        draft = _with_own_variables(_with_own_names(draft, existing), destination.variables)
    grants = further_grants(draft, existing, file)
    additions = {"grants": grants.added} if grants.added else {}
    with all_or_none() as saver:
        private = _save_variables(draft, file, saver)
        named = {KEY: str(private)} if private and not file.data.get(KEY) else {}
        text = edited(destination.text, {**additions, **named, **sections(draft)}, grants.narrowed)
        lock = _save_lock(draft, lock_path(path), saver)
        config = _loaded(text, path)
        if path.read_bytes().decode(errors="replace") != destination.text:
            raise CannotGenerate(f"{path} changed while init was running; try again")
        saver.replace(path, text)
    tools = [n for n, tool in config.tools.items() if not (n in existing.tools or tool.serves)]
    passed = [f"{name}={value}" for name, value in draft.forwarded.items()]
    note = f"If a client starts the gateway, add to its `env`: {', '.join(passed)}"
    host = f"[{config.listen.host}]" if ":" in config.listen.host else config.listen.host
    return Generated(
        files=[str(each) for each in (path, lock, private) if each],
        tools=tools,
        needs_approval=[tool for tool in tools if tool in draft.needs_approval],
        left_out=list(draft.left_out),
        notes=[*draft.notes, *grants.notes, *variables_note(private), *[note] * bool(passed)],
        to_review=reviews_in(text) - reviews_in(destination.text),
        variables=list(draft.variables),
        url=f"{'https' if config.listen.cert_file else 'http'}://{host}:{config.listen.port}",
        summary=summary(config.tools.values()),
        reads=list(draft.reads),
    )


def _refuse_a_second_copy(draft: Draft, file: YamlFile, existing: Config) -> None:
    """Under a new name, a tool would escape the grants and limits that its first copy has."""
    stem = re.sub(r"-\d+$", "", draft.name)
    for name in existing.targets:
        if re.sub(r"-\d+$", "", name) != stem:
            continue
        url = _url(file.value_at(("targets", name)))
        is_same = url == _url(draft.targets[draft.name]) and "${" not in url
        own = {each.name for each in existing.tools.values() if name in each.plan.targets}
        bare = {tool.removeprefix(f"{draft.name.replace('-', '_')}_") for tool in draft.tools}
        if is_same and (again := sorted(own & bare)):
            raise CannotGenerate(
                f"{file.path} already has this server as `{name}`, with {', '.join(again[:5])}. "
                "To add its other tools, name them with --include"
            )


def _url(target: Mapping[Any, Any]) -> str:
    return str(next((each.get("url") for each in target.values() if isinstance(each, dict)), ""))


def _with_own_names(draft: Draft, existing: Config) -> Draft:
    """For the tools that a draft declares. Those that it imports have free names already."""
    uses = Counter([*existing.tools, *draft.tools])
    names = Names.choose(draft.name, draft.tools, uses, uses)
    tools = {names.of(key): each for key, each in draft.tool_sections.get("tools", {}).items()}
    return replace(
        draft,
        tool_sections={**draft.tool_sections, "tools": tools},
        needs_approval=tuple(map(names.of, draft.needs_approval)),
        notes=(*draft.notes, *names.notes),
    )


def _with_own_variables(draft: Draft, taken: set[str]) -> Draft:
    """One API's credential must not be sent to the next because both use the usual name."""
    used = set(re.findall(r"\benv\.(\w+)", str(draft.targets)))
    if taken.isdisjoint(used):
        return draft
    every = taken | used
    stem = re.sub(r"\W", "_", f"_{draft.name}".upper()).lstrip("_0123456789") or "API"
    new = {}
    for name in used:
        ending = name.removeprefix("TARGET_API_").removeprefix(f"{stem}_")
        starts = {each.removesuffix(f"_{ending}") for each in every if each.endswith(f"_{ending}")}
        new[name] = f"{unused(stem, starts)}_{ending}"
    pattern = re.compile(rf"\b(?:{'|'.join(new)})\b")

    def renamed(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: renamed(each) for key, each in value.items()}
        if isinstance(value, list | tuple):
            return type(value)(map(renamed, value))
        return pattern.sub(lambda found: new[found[0]], value) if isinstance(value, str) else value

    return replace(
        draft,
        targets=renamed(draft.targets),
        variables=renamed(draft.variables),
        notes=renamed(draft.notes),
    )


def _save_variables(draft: Draft, file: YamlFile, saver: Saver) -> Path | None:
    if not draft.saved:
        return None
    if not file.data.get(KEY):
        path = new_variables_path(draft.name)
        saver.create(path, variables_text(draft.saved), is_private=True)
        return path
    path = file.path.parent / file.data[KEY]
    present = read_variables(path)
    if path.stat().st_mode & 0o007:
        raise CannotGenerate(f"every user can reach {path}; run `chmod o= {path}` and try again")
    text = edited(path.read_bytes().decode(), draft.saved, {}) if present else None
    saver.replace(path, text or variables_text(draft.saved))
    return Path(path)


def _save_lock(draft: Draft, path: Path, saver: Saver) -> Path | None:
    if not (draft.pinned or draft.packs):
        return None
    lock = read_lock(path)
    for name, pack in draft.packs.items():
        if name in lock.packs and lock.packs[name].text != pack.text:
            raise CannotGenerate(
                f"{path} pins another release of the pack `{name}`; run `effectgate lock` first"
            )
    text = lock_text(
        {**lock.targets, **draft.pinned},
        {**draft.packs, **lock.packs},
        {**lock.servers, **draft.servers},
    )
    (saver.replace if path.exists() else saver.create)(path, text)
    return path


def _loaded(text: str, path: Path) -> Config:
    """From beside the file, so that its relative paths lead where they will."""
    with NamedTemporaryFile(dir=path.parent, prefix=f".{path.name}.") as trial:
        trial.write(text.encode())
        trial.flush()
        try:
            return load_config(Path(trial.name), need_secrets=False)
        except ConfigError as error:
            raise would_not_load(error) from None
