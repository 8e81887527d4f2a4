"""`effectgate report`."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any

from effectgate import wire
from effectgate.cli.options import AsJson, option
from effectgate.cli.remote import gateway
from effectgate.cli.terminal import columns, show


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
    show(made, [f"From {made['since']} to {made['until']}", *columns(_rows(made))], as_json)


def _rows(made: wire.Report) -> Iterator[tuple[str, str, str]]:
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
    yield (
        "tokens per accepted",
        _figure(cost["tokens_per_accepted_task"]),
        f"total {cost['tokens']}",
    )
    yield "spend per accepted", _figure(cost["spend_per_accepted_task"]), f"total {cost['spend']}"


def _share(part: int, whole: int) -> str:
    return f"{part} of {whole} ({part * 1000 // whole / 10}%)" if whole else "0 of 0"


def _of(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{name} {count}" for name, count in sorted(counts.items()))


def _figure(value: float | None) -> str:
    return "undefined" if value is None else f"{value:.12g}"


def _spread(times: wire.Spread) -> tuple[str, str]:
    if not times["count"]:
        return "none", ""
    return (
        f"median {times['p50_s']}s",
        f"p95 {times['p95_s']}s, max {times['max_s']}s, of {times['count']}",
    )
