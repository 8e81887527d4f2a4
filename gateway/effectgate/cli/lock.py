"""The `lock` command. It exits 1 if a server cannot be asked, or the result would not load."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from effectgate.cli.finding import found_config
from effectgate.cli.options import DEFAULT_CONFIG, AsJson, ConfigFile, flag
from effectgate.cli.refusing import refusing
from effectgate.cli.terminal import indented, say, show

if TYPE_CHECKING:
    from effectgate.scaffold.locking import Change


def lock(
    context: typer.Context,
    config: ConfigFile = DEFAULT_CONFIG,
    check: Annotated[bool, flag("--check", "Write nothing. Exit 1 if anything differs.")] = False,
    as_json: AsJson = False,
) -> None:
    """Pin the packs and MCP servers in tools_from, as they are now, in effectgate.lock."""
    from effectgate.config import ConfigError, load_config
    from effectgate.config.source.lock_file import lock_path
    from effectgate.scaffold.locking import lock_imports
    from effectgate.scaffold.next_steps import next_steps

    with refusing(as_json):
        config = found_config(context, config, starts_servers=True)
        locked = lock_imports(config, only_check=check)
    is_behind = check and locked.is_stale
    problems, warnings, notes = [], [], []
    try:
        if not is_behind:
            loaded = load_config(config, need_secrets=False)
            warnings = [str(each) for each in loaded.warnings]
            notes = list(next_steps(loaded, locked.changes))
    except ConfigError as error:
        problems = [str(each) for each in error.problems]
    lines = [line for each in locked.changes for line in _lines(each)]
    lines += [*(f"Left out {each}" for each in locked.left_out), *notes]
    lines += [f"warning: {each}" for each in warnings]
    if is_behind:
        lines.append(f"{lock_path(config)} is out of date. To accept this, lock without --check.")
    elif locked.changes:
        lines.append(f"{lock_path(config)} is up to date. Agents read what it holds, so review it.")
    else:
        lines.append(f"{lock_path(config)} is up to date. Nothing has changed.")
    data = {
        "ok": not (problems or is_behind),
        "changes": list(map(asdict, locked.changes)),
        "problems": problems,
        "warnings": warnings,
        "left_out": locked.left_out,
        "notes": notes,
    }
    show(data, lines, as_json)
    if problems and not as_json:
        say(["With it, the configuration does not load:", *problems], err=True)
    if not data["ok"]:
        raise typer.Exit(1)


def _lines(change: "Change") -> Iterator[str]:
    names = {"instructions": "its instructions", "capability": f"the capability {change.tool}"}
    parts = f" ({', '.join(change.parts)})" if change.parts else ""
    yield f"{change.change:8} {change.target}: {names.get(change.kind, change.tool)}{parts}"
    yield from indented(change.difference)
