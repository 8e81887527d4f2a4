"""The commands that act on the whole gateway: `halt`, `unhalt` and `limits apply`."""

from collections.abc import Sequence
from itertools import product
from typing import Annotated, Any

import typer

from effectgate.cli.options import AsJson, argument, duration, option
from effectgate.cli.remote import gateway
from effectgate.cli.status_text import new_halt
from effectgate.cli.terminal import show
from effectgate.durations import format_duration
from effectgate.views.timeline import halt_scope

limits = typer.Typer(help="Change the limits that a fleet shares.", no_args_is_help=True)


def _only(what: str) -> Any:
    return option("NAME", f"Only this {what}. Repeat it for a halt on each.")


def halt(
    reason: Annotated[str, option("TEXT", "Why. Callers see it if the halt is for one tenant.")],
    tenant: Annotated[list[str] | None, _only("tenant")] = None,
    service: Annotated[list[str] | None, _only("service")] = None,
    tool: Annotated[list[str] | None, _only("tool")] = None,
    subject: Annotated[list[str] | None, _only("subject, and its reads too")] = None,
    lasts_ms: Annotated[
        float | None, duration("--for", "Lift it automatically after this long.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Stop mutations. Without options, it stops all that you are allowed to stop."""
    given = {"tenant": tenant, "service": service, "tool": tool, "subject": subject}
    scopes: dict[str, Sequence[str]] = {name: each for name, each in given.items() if each}
    expires_in = None if lasts_ms is None else format_duration(int(lasts_ms))
    with gateway(as_json) as client:
        for names in product(*scopes.values()):
            scope = dict(zip(scopes, names, strict=True))
            made = client.halt(reason, expires_in=expires_in, **scope)
            show(made, new_halt(made), as_json)


def unhalt(
    halt_id: Annotated[str, argument("The halt, as `status` shows it.", "ID")],
    as_json: AsJson = False,
) -> None:
    """Lift a halt. The operations that it blocked continue by themselves."""
    with gateway(as_json) as client:
        lifted = client.unhalt(halt_id)
    show(lifted, [f"Lifted {lifted['id']}, the halt on {halt_scope(lifted)}."], as_json)


@limits.command()
def apply(as_json: AsJson = False) -> None:
    """Apply the limits in this gateway's file to every replica, even if they are looser."""
    with gateway(as_json) as client:
        applied = client.apply_limits()
    lines = [f"The limits of {name} are now those in the file." for name in applied["changed"]]
    show(applied, lines or ["The limits were already those in the file."], as_json)
