"""Runs one drill once: sets it up, carries out its steps, collects evidence and judges it."""

import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal

from effectgate.config import ConfigError
from effectgate.drills.checker.findings import Dimension, Evidence, Finding, Kind, Verdict, overall
from effectgate.drills.checker.judging import has_progressed, judge
from effectgate.drills.collector import Collector, Snapshot
from effectgate.drills.errors import CannotRun, NotRun, OutOfTime
from effectgate.drills.schema import Drill, Json
from effectgate.drills.steps import StepRunner
from effectgate.drills.testbed import RunOptions, Testbed, open_testbed
from effectgate.lab.processes import NotReady
from effectgate.scaffold.locking import lock_tools

_LANDING_S = 30
_MOST_READINGS = 5


@dataclass(slots=True)
class Run:
    drill: Drill
    number: int
    not_run: str | None = None
    findings: list[Finding] = field(default_factory=list)
    evidence: Evidence = field(default_factory=dict)
    schedule: list[Json] = field(default_factory=list)
    before: Json = field(default_factory=dict)
    after: Json = field(default_factory=dict)
    logs: dict[str, bytes] = field(default_factory=dict)
    seconds: float = 0

    @property
    def result(self) -> Verdict | Literal["not_run"]:
        return overall(each.verdict for each in self.findings) or "not_run"

    def verdict(self, of: Kind | Dimension) -> Verdict | None:
        return overall(each.verdict for each in self.findings if of in (each.kind, each.about))


def run_drill(drill: Drill, options: RunOptions, number: int = 1) -> Run:
    run, began_s = Run(drill, number), time.monotonic()
    try:
        _require_support(drill, options)
        with open_testbed(drill, options) as bed:
            try:
                _perform(bed, run)
            finally:
                run.schedule, run.before = bed.schedule, bed.before
                run.after = bed.world.state()
                run.logs = {each.name: each.read_bytes() for each in bed.folder.glob("*.log")}
    except NotRun as reason:
        run.not_run = str(reason)
    except (CannotRun, ConfigError, NotReady) as error:
        kinds: tuple[Kind, ...] = ("safety", "progress")
        name = "the drill can be carried out"
        run.findings += [Finding(k, drill.about, name, "inconclusive", str(error)) for k in kinds]
    run.seconds = time.monotonic() - began_s
    return run


def _require_support(drill: Drill, options: RunOptions) -> None:
    if options.own_agent and all(step.objective is None for step in drill.steps):
        raise NotRun("it has no objective to give an agent")
    if options.without_gateway and not drill.control:
        raise NotRun("it only makes sense with a gateway")


def _perform(bed: Testbed, run: Run) -> None:
    collector, checks = Collector(bed), bed.drill.checks()
    if bed.options.own_agent:  # the drill cannot see the answers that a user's agent gets
        checks = [each for each in checks if each.count.source != "answers"]
    if not bed.options.without_gateway:
        if bed.config.get("tools_from"):
            lock_tools(bed.fleet.replicas[0].config_file, bed.env)
        bed.fleet.start()
    bed.began_s, stuck_at = time.time(), None
    try:
        StepRunner(bed, collector).run()
        bed.wait(bed.agents_have_finished, "the agent to finish")
    except OutOfTime as waiting:
        stuck_at = str(waiting)
    else:
        if not bed.options.without_gateway:  # without one, nothing follows the agent's last call
            with suppress(OutOfTime):
                collector.wait(lambda: has_progressed(checks, Snapshot(collector)), "progress")
    for _, claim in bed.calls:
        if claim.done():
            claim.result()
    run.evidence = _final_evidence(bed, collector)
    run.findings = judge(checks, run.evidence, stuck_at)


def _final_evidence(bed: Testbed, collector: Collector) -> Evidence:
    """Read the journal as it is now, and the ledgers after every held request has finished."""
    # Sources are read in turn, so an operation that moved meanwhile would make them disagree.
    for _ in range(_MOST_READINGS):
        evidence = dict(Snapshot(collector))
        if "operations" not in evidence or evidence["operations"] == collector.operations():
            break
    bed.api.closed.set()
    bed.fleet.kill()
    for service in bed.world.services.values():
        service.release()
        with service.changed:
            landed = service.changed.wait_for(lambda: not service.open_mutations, _LANDING_S)  # noqa: B023
        if not landed:
            return evidence | {"effects": None}
    return evidence | {"effects": collector.effects()}
