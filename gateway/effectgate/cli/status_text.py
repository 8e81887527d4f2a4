"""The quarantine, halts and limits as lines of text."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime

from effectgate.cli import journal_text
from effectgate.cli.terminal import Line, Styled, columns, indented
from effectgate.views.timeline import halt_scope
from effectgate.wire import Halt, Journal, NewHalt, Seat, Service


def troubles(journal: Journal, reload_failed: bool | None) -> Iterator[Line]:
    latest = journal["quarantine"]
    until = latest["caution_until"] if latest else None
    if journal["quarantined"]:
        yield Styled("Every mutation is refused.", "red")
    if journal["quarantined"] or (until and datetime.fromisoformat(until) > datetime.now(UTC)):
        yield from (*journal_text.quarantine(journal), "")
    if reload_failed:
        yield Styled("The last reload failed, so an older configuration is in force.", "red")
        yield from ("The gateway's log says why. `effectgate check` finds a fault in a file.", "")
    elif reload_failed is None:
        yield from ("It is not known whether the last reload failed: /healthz gave no answer.", "")


def status(halts: Sequence[Halt], services: Iterable[Service]) -> Iterator[Line]:
    if not halts:
        yield "No halt is in force."
    for halt in halts:
        yield from _halt(halt)
    for service in services:
        yield from ("", Styled(service["name"]))
        yield from indented(columns(_limits(service)))
        if service["differs_from_file"]:
            yield "  This gateway's file says otherwise. To use it: effectgate limits apply"
        yield from indented(_operations("Holding a slot or a resource", service["holding"]))
        yield from indented(_operations("Waiting, next in line first", service["waiting"]))


def new_halt(halt: NewHalt) -> Iterator[Line]:
    yield from _halt(halt)
    yield from (f"  Warning: {each}" for each in halt["warnings"])
    if not halt["in_flight"]:
        yield "  Nothing was in flight."
    yield from indented(
        _operations("Already in flight, and may still take effect", halt["in_flight"])
    )


def _halt(halt: Halt) -> Iterator[Line]:
    yield Styled(f"Halted: {halt_scope(halt)}", "red")
    yield f"  By {halt['by']} at {halt['at'][:19]}Z: {halt['reason']}"
    yield f"  To lift it: effectgate unhalt {halt['id']}"


def _limits(service: Service) -> Iterator[tuple[str, str]]:
    yield "slots", _use(service["slots_used"], service["max_concurrent"])
    if service["max_concurrent_per_tenant"] is not None:
        yield "slots per tenant", _use(None, service["max_concurrent_per_tenant"])
    yield "queue", _use(None, service["max_queued"])
    for window in service["limits"]:
        yield f"{window['measure']} per {window['per']}", _use(window["used"], window["limit"])
    for budget in service["retry_budgets"]:
        rule = f"at most {budget['minimum']}, or {budget['ratio']:.4g} of first attempts if more"
        use = rule if budget["used"] is None else _use(budget["used"], budget["allowed"])
        yield f"retries per {budget['per']}", use


def _use(used: float | None, limit: float | None) -> str:
    if limit is None:
        return "no limit" if used is None else f"{used:.15g}, no limit"
    if used is None:
        return f"at most {limit:.15g}"
    return f"{used:.15g} of {limit:.15g}{', FULL' if used >= limit else ''}"


def _operations(title: str, operations: Sequence[Seat]) -> Iterator[str]:
    if operations:
        yield f"{title}:"
    yield from indented(
        columns(
            (each["id"], each["state"], each["tool"], f"{each['tenant']}/{each['subject']}")
            for each in operations
        )
    )
