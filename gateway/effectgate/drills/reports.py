"""Writes each run's evidence as plain files, and the results as JSON, JUnit, Markdown and HTML."""

import json
import platform
import re
import sqlite3
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any, get_args
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from jinja2 import StrictUndefined, Template

from effectgate.drills.checker.findings import Dimension, Kind
from effectgate.drills.running import Run
from effectgate.drills.schema import Json
from effectgate.printable import printable

_TRACED = ("answers", "requests", "effects", "events")
_FINAL = ("operations", "tasks", "claims")
_WORDS = {"pass": "passed", "fail": "failed", "inconclusive": "inconclusive", "not_run": "not run"}
_PAGE = Path(__file__).with_name("report.html")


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


def campaign_report(runs: Sequence[Json], command: str) -> Json:
    results = Counter(each["result"] for each in runs)
    return {
        "passed": results["pass"] > 0 and not results["fail"] + results["inconclusive"],
        "command": command,
        "versions": versions(),
        "totals": {each: results[each] for each in _WORDS},
        "runs": list(runs),
    }


def totals(report: Json) -> str:
    return ", ".join(f"{report['totals'][result]} {word}" for result, word in _WORDS.items())


def troubles(run: Json, kind: str | None = None) -> list[str]:
    return [
        f"{each['kind']} {each['verdict']}: {each['name']} ({each['detail']})"
        for each in run["checks"]
        if each["verdict"] != "pass" and kind in (None, each["kind"])
    ]


def write_reports(report: Json, out: Path) -> None:
    """Raises `OSError`."""
    page = Template(_PAGE.read_text(encoding="utf-8"), autoescape=True, undefined=StrictUndefined)
    files = {
        "report.json": json.dumps(report, indent=2) + "\n",
        "junit.xml": _junit(report),
        "report.md": "\n".join(_markdown(report)) + "\n",
        "report.html": page.render(report, summary=totals(report), dimensions=get_args(Dimension)),
    }
    for name, text in files.items():
        (out / name).write_text(text, encoding="utf-8", errors="backslashreplace")


def _junit(report: Json) -> str:
    """Safety and progress are a test case each. Inconclusive is JUnit's `error`."""
    root = Element("testsuites")
    suite = SubElement(root, "testsuite", name="effectgate drills")
    for run in report["runs"]:
        for kind in get_args(Kind):
            if run[kind] is None and not run["reason"]:
                continue
            name, seconds = f"{kind} (run {run['run']})", str(run["seconds"] / 2)
            case = SubElement(suite, "testcase", classname=run["name"], name=name, time=seconds)
            if run["reason"]:
                SubElement(case, "skipped", message=printable(run["reason"]))
            elif run[kind] != "pass":
                lines = [printable(each) for each in (*troubles(run, kind), run["replay"])]
                tag = "failure" if run[kind] == "fail" else "error"
                SubElement(case, tag, message=lines[0]).text = "\n".join(lines)
    counted = {"tests": ".", "failures": "failure", "errors": "error", "skipped": "skipped"}
    for attribute, tag in counted.items():
        suite.set(attribute, str(len(suite.findall(f"testcase/{tag}"))))
    indent(root)
    return tostring(root, encoding="unicode", xml_declaration=False) + "\n"


def _markdown(report: Json) -> Iterator[str]:
    yield from ("# Drill results", "", f"{totals(report)}.", "")
    yield from (f"    {printable(report['command'])}", "")
    aspects = [each.replace("_", " ").capitalize() for each in get_args(Dimension)]
    yield _row(["Drill", "Run", "Safety", "Progress", *aspects])
    yield "|---" * (len(aspects) + 4) + "|"
    for run in report["runs"]:
        verdicts = [run["safety"], run["progress"], *run["dimensions"].values()]
        nothing = "not run" if run["reason"] else "n/a"
        yield _row([run["name"], str(run["run"]), *(each or nothing for each in verdicts)])
    for run in report["runs"]:
        if notes := [f"not run: {run['reason']}"] if run["reason"] else troubles(run):
            yield from ("", f"## {_literal(run['name'])}, run {run['run']}", "")
            yield from (f"- {_literal(each)}" for each in notes)
            yield from ("", f"To run it again:\n\n    {printable(run['replay'])}")


def _row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(map(_literal, cells))} |"


def _literal(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&#~!$]", r"\\\g<0>", printable(text))
