"""The commands that change nothing: `ops`, `explain`, `status` and `report`."""

from contextlib import suppress
from typing import Annotated, Any

import typer

from effectgate.actions import next_commands
from effectgate.cli import operation_text, status_text
from effectgate.cli.filters import take_filters, with_filters
from effectgate.cli.options import AsJson, OperationId, option
from effectgate.cli.remote import gateway
from effectgate.cli.terminal import show
from effectgate.views.timeline import sentence


@with_filters
def ops(
    limit: Annotated[int, typer.Option(min=1, metavar="N", help="How many to list.")] = 50,
    as_json: AsJson = False,
    **given: Any,
) -> None:
    """List operations, newest first."""
    with gateway(as_json) as client:
        page = client.operations(**take_filters(given), limit=limit)
    show(page, operation_text.listing(page), as_json)


def explain(operation_id: OperationId, as_json: AsJson = False) -> None:
    """Show what happened to an operation, and what can be done next."""
    with gateway(as_json) as client:
        operation, events = client.operation(operation_id), client.events(operation_id)
    told = [{**each, "sentence": sentence(each)} for each in events]
    data = {"operation": operation, "events": told, "next": next_commands(operation)}
    show(data, operation_text.explanation(operation, events), as_json)


def status(as_json: AsJson = False) -> None:
    """Show halts, outages, each service's limits, and any quarantine or failed reload."""
    from effectgate.client import NoAnswer, Refused

    with gateway(as_json) as client:
        halts, services, journal = client.halts(), client.services(), client.journal()
        reload_failed = None
        with suppress(NoAnswer, Refused):  # a proxy may pass on only /v1
            reload_failed = client.health()["reload_failed"]
    data = {"halts": halts, "services": services, "journal": journal}
    lines = [*status_text.troubles(journal, reload_failed), *status_text.status(halts, services)]
    show({**data, "reload_failed": reload_failed}, lines, as_json)


def _moment(default: str) -> Any:
    return option("WHEN", f"A time, or a duration ago. Default: {default}.")


def report(
    since: Annotated[str | None, _moment("7d")] = None,
    until: Annotated[str | None, _moment("now")] = None,
    service: Annotated[str | None, option("NAME", "Only this service.")] = None,
    tenant: Annotated[str | None, option("NAME", "Only this tenant.")] = None,
    as_json: AsJson = False,
) -> None:
    """Measure how the work that began in a period has gone."""
    with gateway(as_json) as client:
        made = client.report(since=since, until=until, service=service, tenant=tenant)
    show(made, status_text.report(made), as_json)
