"""Writes the evidence of one run, as files that can be read without effectgate."""

import json
import platform
import sqlite3
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any, get_args

from effectgate.drills.checker.findings import Dimension
from effectgate.drills.running import Run
from effectgate.drills.schema import Json

_TRACED = ("answers", "requests", "effects", "events")
_FINAL = ("operations", "tasks", "claims")


def versions() -> dict[str, str]:
    return {
        "effectgate": version("effectgate"),
        "python": platform.python_version(),
        "sqlite": sqlite3.sqlite_version,
        "platform": platform.platform(),
    }


def run_report(run: Run, replay: str) -> Json:
    """Return the run's entry in the reports."""
    violations = sorted({f"{f.kind}/{f.about}" for f in run.findings if f.verdict == "fail"})
    _, requests, effects, events = (run.evidence.get(each) or () for each in _TRACED)
    decisions = [each["data"]["ruling"] for each in events if each["type"] == "decided"]
    return {
        "name": run.drill.name,
        "run": run.number,
        "description": run.drill.description.strip(),
        "result": run.result,
        "reason": run.not_run,
        "safety": run.verdict("safety"),
        "progress": run.verdict("progress"),
        "dimensions": {each: run.verdict(each) for each in get_args(Dimension)},
        "injected": sorted({each.fault for each in run.drill.every_fault}),
        "failure_class": violations,
        "checks": [asdict(each) for each in run.findings],
        "sends": sum(each["kind"] == "send" for each in requests),
        "effects": sum(bool(each["tool"]) for each in effects),
        "seconds": round(run.seconds, 2),
        "policy_revisions": sorted({each["policy_revision"] for each in decisions}),
        "replay": replay,
        "evidence": None if run.not_run else f"{run.drill.name}/{run.number}",
    }


def write_bundle(run: Run, told: Json, out: Path) -> None:
    """Raises `OSError`."""
    folder = out / told["evidence"]
    folder.mkdir(parents=True, exist_ok=True)
    evidence = run.evidence
    trace = [{"source": name, **each} for name in _TRACED for each in evidence.get(name) or ()]
    trace.sort(key=lambda each: each["time"])
    documents: dict[str, Any] = {
        "run": {**told, "versions": versions()},
        "drill": run.drill.model_dump(by_alias=True, exclude_unset=True),
        "schedule": {
            "steps": run.schedule,
            "faults": evidence.get("faults"),
            "deliveries": [each for each in trace if each["source"] == "requests"],
        },
        "world-before": run.before,
        "world-after": run.after,
        "outcome": {name: evidence.get(name) for name in _FINAL},
    }
    files = {f"{name}.json": json.dumps(each, indent=2) + "\n" for name, each in documents.items()}
    files["trace.jsonl"] = "".join(f"{json.dumps(each)}\n" for each in trace)
    for name, text in files.items():
        (folder / name).write_text(text, encoding="utf-8")
    for name, content in run.logs.items():
        (folder / name).write_bytes(content)
