"""The second half of docs/reference/cli.md, made from the commands themselves.

Bring the page up to date with: make generate
"""

from itertools import groupby

from typer.main import get_command

from effectgate.cli import app, bulk, filters
from tests import ROOT

PAGE = ROOT / "docs/reference/cli.md"
MARK = "<!-- The rest is generated: make generate -->\n"
# The first half describes these once.
SHARED = ("--config", "--json")


def current_page():
    written = PAGE.read_text(encoding="utf-8").partition(MARK)[0]
    commands = list(get_command(app).commands.values())
    panels = list(dict.fromkeys(each.rich_help_panel for each in commands))
    commands.sort(key=lambda each: panels.index(each.rich_help_panel))
    blocks = []
    for panel, group in groupby(commands, lambda each: each.rich_help_panel):
        blocks.append(f"## {panel}")
        blocks += [block for each in group for block in _blocks(each, each.name)]
    return written + MARK + "".join(f"\n{block}\n" for block in blocks)


def _blocks(command, name):
    if hasattr(command, "commands"):
        for each in command.commands.values():
            yield from _blocks(each, f"{name} {each.name}")
        return
    shown = [each for each in command.params if not each.hidden]
    needed = [each for each in shown if each.required or each.param_type_name == "argument"]
    shared = [f"[{_form(each)}]" for each in shown if each.opts[0] in SHARED]
    yield f"### {name}"
    yield f"`{' '.join(['effectgate', name, *map(_form, needed), *shared])}`"
    yield command.help.strip()
    in_bulk = any(each.rich_help_panel == bulk.PANEL for each in shown)
    if in_bulk:
        shown = [each for each in shown if each.rich_help_panel not in (bulk.PANEL, filters.PANEL)]
    if items := [_item(each) for each in shown if each.opts[0] not in SHARED and each.help]:
        yield "\n".join(items)
    if in_bulk:
        yield "With filters in place of `ID`, it acts on [many operations](#bulk-actions)."


def _form(parameter):
    if parameter.param_type_name == "argument":
        word = parameter.metavar or parameter.name.upper() + "..." * (parameter.nargs != 1)
        return word if parameter.required or word.startswith("[") else f"[{word}]"
    flags = " / ".join([*parameter.opts, *parameter.secondary_opts])
    if parameter.is_flag:
        return flags
    choices = "|".join(map(str, parameter.type_descriptor.choices or ()))
    return f"{flags} {parameter.metavar or choices or parameter.name.upper()}"


def _item(parameter):
    has_default = not parameter.required and parameter.default not in (None, False, True)
    meaning = parameter.help + (f" Default: `{parameter.default}`." if has_default else "")
    return f"- `{_form(parameter)}`: {meaning}"


if __name__ == "__main__":
    PAGE.write_text(current_page(), encoding="utf-8")
