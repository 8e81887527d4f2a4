"""The options that pick operations. `ops` and every bulk action take the same ones."""

from collections.abc import Callable
from inspect import Parameter, signature
from typing import Annotated, Any

import typer

PANEL = "Filters"


def _text(name: str, help: str, metavar: str = "NAME") -> Any:
    """It is read as a list, because otherwise a second value would silently replace the first."""
    option = typer.Option(name, metavar=metavar, help=help, rich_help_panel=PANEL, callback=_once)
    return Annotated[list[str] | None, option]


def _once(values: list[str] | None) -> list[str] | None:
    if values and len(values) > 1:
        raise typer.BadParameter("give it only once")
    return values


def _flag(name: str, help: str) -> Any:
    return Annotated[bool, typer.Option(name, help=help, rich_help_panel=PANEL)]


_FLAGS = {
    "unresolved": _flag("--unresolved", "Only those that have not ended."),
    "handed_off": _flag("--handed-off", "Only those that have a handoff."),
}
_TEXTS = {
    "state": _text("--state", "Only in this state."),
    "reason_code": _text("--reason-code", "Only with this reason, such as `halted`.", "CODE"),
    "tool": _text("--tool", "Only of this tool."),
    "service": _text("--service", "Only of this service."),
    "task_id": _text("--task", "Only of this task.", "ID"),
    "subject": _text("--subject", "Only those that this subject proposed."),
    "tenant": _text("--tenant", "Only of this tenant."),
    "accepted_by": _text("--accepted-by", "Only handoffs that this operator has accepted."),
}

PARAMETERS = [
    Parameter(name, Parameter.KEYWORD_ONLY, annotation=annotation, default=default)
    for options, default in ((_FLAGS, False), (_TEXTS, None))
    for name, annotation in options.items()
]
"""Each is named as the client names it."""


def with_filters(command: Callable[..., None]) -> Callable[..., None]:
    """Give the filters to a command, in place of its `**` parameter."""
    own = signature(command)
    named = [each for each in own.parameters.values() if each.kind is not each.VAR_KEYWORD]
    vars(command)["__signature__"] = own.replace(parameters=[*named, *PARAMETERS])
    return command


def take_filters(given: dict[str, Any]) -> dict[str, Any]:
    """Remove the filters from a command's arguments, and return those that were used."""
    taken = ((each.name, given.pop(each.name)) for each in PARAMETERS)
    return {name: value[0] if name in _TEXTS else value for name, value in taken if value}
