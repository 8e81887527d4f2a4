"""Runs a team's Rego tests with the built-in pack beside them, as it is in the gateway."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from effectgate_policies.compiler import custom_rules, pack_beside
from effectgate_policies.sources import read_folder
from effectgate_policies.workspace import Workspace, workspace


@dataclass(frozen=True, slots=True)
class Trial:
    """How one test went."""

    name: str
    file: str
    line: int
    result: Literal["passed", "failed", "skipped"]
    detail: str = ""


def run_rego_tests(folder: Path) -> list[Trial]:
    """Raises `InvalidPolicy`."""
    with workspace(read_folder(folder)) as space:
        space.add(pack_beside(custom_rules(space)))
        finished = space.run("test", "--format=json", "--bundle", ".")
        try:
            reports = json.loads(finished.stdout) or []
        except ValueError:
            raise space.failure(finished) from None
        trials = [_trial(space, report) for report in reports]
        if finished.returncode and not any(trial.result == "failed" for trial in trials):
            raise space.failure(finished)
    return sorted(trials, key=lambda trial: (trial.file, trial.line))


def _trial(space: Workspace, report: dict[str, Any]) -> Trial:
    file, line = space.original(report["location"]["file"]), report["location"]["row"]
    if report.get("skip"):
        return Trial(report["name"], file, line, "skipped")
    if error := report.get("error"):
        return Trial(report["name"], file, line, "failed", error.get("message", "it raised"))
    if report.get("fail"):
        rows = [name for name, row in report.get("sub_results", {}).items() if row.get("fail")]
        detail = f"it does not hold for {', '.join(rows)}" if rows else "it does not hold"
        return Trial(report["name"], file, line, "failed", detail)
    return Trial(report["name"], file, line, "passed")
