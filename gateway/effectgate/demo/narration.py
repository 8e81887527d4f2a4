"""Prints the demo's lines, with the speaker on the left and their words beside it."""

import shutil
import textwrap

import typer

from effectgate.printable import printable

_MARGIN = " " * 13
_COLOURS = {"ledger": "cyan", "outcome_verified": "green", "awaiting_approval": "yellow"}


def title(text: str) -> None:
    typer.secho(f"\n{text}", bold=True)


def tell(who: str, text: str, *, heading: str | None = None) -> None:
    lines = _wrapped(text)
    if heading:
        lines.insert(0, typer.style(heading, fg=_COLOURS.get(heading, "red"), bold=True))
    said = f"   {who}".ljust(len(_MARGIN)) + f"\n{_MARGIN}".join(lines)
    typer.secho(said, fg=_COLOURS.get(who))


def note(text: str) -> None:
    typer.secho("\n".join(_MARGIN + line for line in _wrapped(f"[{text}]")), fg="magenta")


def _wrapped(text: str) -> list[str]:
    width = min(max(shutil.get_terminal_size().columns, 50), 100)
    return textwrap.wrap(printable(text), width - len(_MARGIN), break_on_hyphens=False)
