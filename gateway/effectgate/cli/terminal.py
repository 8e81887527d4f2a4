"""Writing to a terminal. Every line passes through `printable`, and none is read as markup."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import typer

from effectgate.printable import printable

_STEP = 500
"""Drawing costs more than the work, so a bar hears of it in steps."""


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


def show(data: Any, lines: Iterable[Line], as_json: bool, *, err: bool = False) -> None:
    """JSON always goes to standard output. With `err`, the lines go to standard error."""
    if as_json:
        typer.echo(json.dumps(data, indent=2))
    else:
        say(lines, err=err)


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


class ProgressBar:
    """On standard error, where that is a terminal."""

    def __init__(self) -> None:
        from rich.console import Console
        from rich.progress import Progress

        console = Console(stderr=True)
        self._progress = Progress(
            console=console, transient=True, redirect_stdout=False, disable=not console.is_terminal
        )
        self._task = self._progress.add_task("", visible=False)
        self._untold = 0

    def __enter__(self) -> Self:
        self._progress.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._progress.disable:
            self._progress.stop()

    def begin(self, what: str, total: int | None) -> None:
        self._progress.remove_task(self._task)
        self._task, self._untold = self._progress.add_task(what, total=total), 0

    def advance(self, by: int = 1) -> None:
        self._untold += by
        if self._untold >= _STEP:
            self._progress.advance(self._task, self._untold)
            self._untold = 0
