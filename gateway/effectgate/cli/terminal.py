"""Writing to a terminal. Every line passes through `printable`, and none is read as markup."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import typer

from effectgate.printable import printable


@dataclass(frozen=True, slots=True)
class Styled:
    """A line that stands out where there is colour."""

    text: str
    colour: str | None = None


Line = str | Styled


def say(lines: Iterable[Line], *, err: bool = False) -> None:
    for line in lines:
        if isinstance(line, Styled):
            typer.secho(printable(line.text), fg=line.colour, bold=True, err=err)
        else:
            typer.echo(printable(line), err=err)


def show(data: Any, lines: Iterable[Line], as_json: bool) -> None:
    if as_json:
        typer.echo(json.dumps(data, indent=2))
    else:
        say(lines)


def json_lines(value: Any) -> list[str]:
    return indented(json.dumps(value, indent=2, ensure_ascii=False).split("\n"))


def indented(lines: Iterable[str]) -> list[str]:
    return [f"  {line}" for line in lines]


def columns(rows: Iterable[Sequence[str]]) -> Iterator[str]:
    """Aligned, and never cut or wrapped, so that an id can be copied and a row can be grepped."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        yield "  ".join(map(str.ljust, row, widths)).rstrip()
