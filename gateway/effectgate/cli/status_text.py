"""The quarantine, halts, limits and the report as lines of text."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime

from effectgate.cli import journal_text, operation_text
from effectgate.cli.terminal import Line, Styled, columns, indented
from effectgate.views import service_text
from effectgate.views.timeline import halt_scope
from effectgate.wire import Halt, Journal, NewHalt, Report, Seat, Service, Spread

_MOST_LISTED = 10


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


def status(halts: Sequence[Halt], services: Sequence[Service]) -> Iterator[Line]:
    if not halts:
        yield "No halt is in force."
    for halt in halts:
        yield from _halt(halt)
    for headline, *details in filter(None, map(service_text.outage, services)):
        yield from ("", Styled(headline, "yellow"))
        yield from indented(details)
    for service in services:
        yield from ("", Styled(service["name"]))
        yield from indented(columns(_limits(service)))
        if service["differs_from_file"]:
            yield "  This gateway's file says otherwise. To use it: effectgate limits apply"
        holding, waiting = service["holding"], service["waiting"]
        yield from _operations("Holding a slot or a resource", holding[:_MOST_LISTED])
        yield from _operations("Waiting, next in line first", waiting[:_MOST_LISTED])
        if max(len(holding), len(waiting)) > _MOST_LISTED:
            yield f"  For the rest: effectgate ops --service {service['name']} --unresolved"


def new_halt(halt: NewHalt) -> Iterator[Line]:
    yield from _halt(halt)
    yield from (f"  Warning: {each}" for each in halt["warnings"])
    if not halt["in_flight"]:
        yield "  Nothing was in flight."
    yield from _operations("Already in flight, and may still take effect", halt["in_flight"])


def _halt(halt: Halt) -> Iterator[Line]:
    yield Styled(f"Halted: {halt_scope(halt)}", "red")
    yield f"  By {halt['by']} at {halt['at'][:19]}Z: {halt['reason']}"
    if expires_at := halt.get("expires_at"):  # an older gateway can be halted too
        yield f"  It lifts itself at {expires_at[:19]}Z."
    yield f"  To lift it: effectgate unhalt {halt['id']}"


def _limits(service: Service) -> Iterator[tuple[str, str]]:
    yield "slots", _use(service["slots_used"], service["max_concurrent"])
    if service["max_concurrent_per_tenant"] is not None:
        yield "slots per tenant", _use(None, service["max_concurrent_per_tenant"])
    queued = service_text.queue(service)
    yield "queue", _use(None, service["max_queued"]) + (f"; now {queued}" if queued else "")
    for window in service["limits"]:
        use = _use(window["used"], window["limit"])
        if "by" in window:
            use = "; ".join([f"{use} for each {window['by']}", *window.get("warnings", ())])
        yield f"{window['measure']} per {window['per']}", use
    for budget in service["retry_budgets"]:
        rule = f"at most {budget['minimum']}, or {budget['ratio']:.4g} of first attempts if more"
        use = rule if budget["used"] is None else _use(budget["used"], budget["allowed"])
        yield f"retries per {budget['per']}", use
    if pace := service["pace"]:
        yield "pace", f"{pace['count']} per {pace['per']}"
    if breaker := service["breaker"]:
        rule = f"opens after {breaker['failures']} failures in a row, for {breaker['pause']}"
        yield "circuit breaker", f"{breaker['state']}; {rule} at first"
    else:
        yield "circuit breaker", "none"
    if halt_after := service["halt_after"]:
        so_far = "" if halt_after["used"] is None else f"; {halt_after['used']} so far"
        rule = f"{halt_after['validation_failures']} failed validations in {halt_after['per']}"
        yield "halts after", rule + so_far


def _use(used: float | None, limit: float | None) -> str:
    if limit is None:
        return "no limit" if used is None else f"{used:.15g} used, no limit"
    if used is None:
        return f"at most {limit:.15g}"
    return f"{used:.15g} of {limit:.15g}{', FULL' if used >= limit else ''}"


def _operations(title: str, operations: Sequence[Seat]) -> list[str]:
    rows = columns(map(operation_text.in_brief, operations))
    return indented([f"{title}:", *indented(rows)]) if operations else []


def report(made: Report) -> list[str]:
    return [f"From {made['since']} to {made['until']}", *columns(_measures(made))]


def _measures(made: Report) -> Iterator[tuple[str, str, str]]:
    work, tasks, evidence, cost = made["operations"], made["tasks"], made["evidence"], made["cost"]
    failures = made["intake_failures"]
    yield "operations verified", _share(work["verified"], work["registered"]), _of(work["by_state"])
    yield "handed off", str(work["handed_off"]), ""
    yield "tasks accepted", _share(tasks["accepted"], tasks["registered"]), _of(tasks["by_state"])
    yield "intake failures", str(failures["count"]), _of(failures["by_code"])
    yield "evidence complete", _share(evidence["complete"], evidence["operations"]), ""
    yield "age of unresolved", *_spread(made["unresolved_age"])
    yield "time to verdict", *_spread(made["time_to_verdict"])
    yield "  less approval waits", *_spread(made["time_to_verdict_without_approval_waits"])
    yield "cost per verified", _figure(cost["per_verified"]), f"total {_figure(cost['total'])}"
    tokens, spend = cost["tokens_per_accepted_task"], cost["spend_per_accepted_task"]
    yield "tokens per accepted", _figure(tokens), f"total {cost['tokens']}"
    yield "spend per accepted", _figure(spend), f"total {cost['spend']}"


def _share(part: int, whole: int) -> str:
    return f"{part} of {whole} ({part * 1000 // whole / 10}%)" if whole else "0 of 0"


def _of(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{name} {count}" for name, count in sorted(counts.items()))


def _figure(value: float | None) -> str:
    return "undefined" if value is None else f"{value:.12g}"


def _spread(times: Spread) -> tuple[str, str]:
    if not times["count"]:
        return "none", ""
    tail = f"p95 {times['p95_s']}s, max {times['max_s']}s, of {times['count']}"
    return f"median {times['p50_s']}s", tail
