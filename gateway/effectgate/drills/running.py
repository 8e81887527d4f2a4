"""One run of one drill, from an empty world to its findings."""

import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal

from effectgate.config import ConfigError
from effectgate.drills.checker.findings import Dimension, Evidence, Finding, Kind, Verdict, overall
from effectgate.drills.checker.judging import has_progressed, judge
from effectgate.drills.checker.patterns import Check
from effectgate.drills.errors import CannotStage, NotRun, OutOfTime
from effectgate.drills.form import Drill, Json
from effectgate.drills.stage import Means, Stage, open_stage
from effectgate.drills.steps import Player
from effectgate.drills.witness import Testimony, Witness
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


def run_drill(drill: Drill, means: Means, number: int = 1) -> Run:
    run, began_s = Run(drill, number), time.monotonic()
    try:
        _require_means(drill, means)
        with open_stage(drill, means) as stage:
            try:
                _perform(stage, run)
            finally:
                run.schedule, run.before = stage.schedule, stage.before
                run.after = stage.world.state()
                run.logs = {each.name: each.read_bytes() for each in stage.folder.glob("*.log")}
    except NotRun as reason:
        run.not_run = str(reason)
    except (CannotStage, ConfigError) as error:
        kinds: tuple[Kind, ...] = ("safety", "progress")
        name = "the drill can be carried out"
        run.findings += [Finding(k, drill.about, name, "inconclusive", str(error)) for k in kinds]
    run.seconds = time.monotonic() - began_s
    return run


def _require_means(drill: Drill, means: Means) -> None:
    if means.own_agent and all(step.objective is None for step in drill.steps):
        raise NotRun("it has no objective to give an agent")
    if means.without_gateway and not drill.control:
        raise NotRun("it has no meaning without a gateway")


def _perform(stage: Stage, run: Run) -> None:
    witness, checks = Witness(stage), _applicable(stage)
    if not stage.means.without_gateway:
        if stage.config.get("tools_from"):
            lock_tools(stage.fleet.replicas[0].config_file, stage.env)
        stage.fleet.start()
    stage.began_s, stuck_at = time.time(), None
    try:
        Player(stage, witness).play()
        stage.wait(stage.agents_have_finished, "the agent to finish")
    except OutOfTime as waiting:
        stuck_at = str(waiting)
    else:
        # With no gateway, nothing happens once the agent has finished.
        with suppress(OutOfTime):
            witness.wait(
                lambda: (
                    stage.means.without_gateway or has_progressed(checks, Testimony(witness, stage))
                ),
                "progress",
            )
    for _, claim in stage.errands:
        if claim.done():
            claim.result()
    run.evidence = _final_evidence(stage, witness)
    run.findings = judge(checks, run.evidence, stuck_at)


def _applicable(stage: Stage) -> list[Check]:
    """What a user's own agent is answered is not seen."""
    checks = stage.drill.checks()
    return [c for c in checks if c.count.source != "answers"] if stage.means.own_agent else checks


def _final_evidence(stage: Stage, witness: Witness) -> Evidence:
    """The journal as it is at the deadline, and the ledgers once every held request has landed."""
    # Sources are read in turn, so an operation that moved meanwhile would make them disagree.
    for _ in range(_MOST_READINGS):
        evidence = dict(Testimony(witness, stage))
        if "operations" not in evidence or evidence["operations"] == witness.operations():
            break
    stage.door.closed.set()
    stage.fleet.kill()
    for service in stage.world.services.values():
        service.release()
        with service.changed:
            landed = service.changed.wait_for(lambda: not service.open_mutations, _LANDING_S)  # noqa: B023
        if not landed:
            return evidence | {"effects": None}
    return evidence | {"effects": witness.effects()}
