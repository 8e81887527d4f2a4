"""Applies a drill's checks to the evidence of one run."""

from collections.abc import Iterator, Sequence

from effectgate.drills.checker.findings import Evidence, Finding
from effectgate.drills.checker.patterns import Check, fits
from effectgate.drills.checker.standing import SETTLED, STANDING


def has_progressed(checks: Sequence[Check], evidence: Evidence) -> bool:
    """Whether there is nothing left to wait for."""
    settled = SETTLED.finding(evidence)
    return (settled is None or settled.verdict == "pass") and all(
        each.count.holds(evidence) or each.count.has_too_many(evidence)
        for each in checks
        if each.kind == "progress" and each.count.source in evidence
    )


def judge(checks: Sequence[Check], evidence: Evidence, stuck_at: str | None) -> list[Finding]:
    """`stuck_at` says where the drill's steps ran out of time, if they did."""
    own = [
        Finding(c.kind, c.about, c.name, *c.count.judge(evidence, finished=stuck_at is None))
        for c in checks
        if c.count.source in evidence
    ]
    standing = filter(None, (each.finding(evidence) for each in STANDING))
    about_the_run = [*_deadline_and_faults(evidence, stuck_at), *_invalid_calls(checks, evidence)]
    return [*own, *standing, *about_the_run]


def _invalid_calls(checks: Sequence[Check], evidence: Evidence) -> Iterator[Finding]:
    """Flag calls refused as invalid, which pass by doing nothing, unless answers are checked."""
    if any(each.count.source == "answers" for each in checks):
        return
    refused = {
        each["name"]: each["body"].get("detail", "")
        for each in evidence.get("answers") or ()
        if fits({"code": ["invalid_arguments", "malformed_request"]}, each["body"])
    }
    for name, detail in refused.items():
        yield Finding("safety", "recovery", f"{name} is well formed", "inconclusive", detail)


def _deadline_and_faults(evidence: Evidence, stuck_at: str | None) -> Iterator[Finding]:
    if stuck_at is not None:
        yield Finding("progress", "recovery", "the drill ends by its deadline", "fail", stuck_at)
    for fault in evidence["faults"] or ():
        if not fault["times"]:
            name = f"the fault {fault['name']} strikes"
            detail = "the fault never happened, so this run did not test it"
            yield Finding("safety", "recovery", name, "inconclusive", detail)
