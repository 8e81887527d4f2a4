"""Runs the Rego tests in a folder, with the built-in pack loaded as it is in the gateway.

Each test runs under `opa test`, which finds them, and then on the embedded engine, which will
enforce the policy. It passes if it holds on both.
"""

import json
import time
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

from effectgate_policies.build.compiler import build_wasm, pack_files
from effectgate_policies.build.sources import read_folder
from effectgate_policies.build.syntax import rules_of
from effectgate_policies.build.workspace import Workspace, workspace
from effectgate_policies.engines.wasm.evaluator import Evaluator, Program
from effectgate_policies.errors import DeadlineExceeded, PolicyUnavailable

_PACKAGE = "effectgate_tests"
_SECONDS = 5  # as `opa test` allows


@dataclass(frozen=True, slots=True)
class TestResult:
    """The result of one Rego test or one YAML test case."""

    name: str
    file: str
    line: int
    result: Literal["passed", "failed", "skipped"]
    detail: str = ""


def run_rego_tests(folder: Path) -> list[TestResult]:
    """Returns the results in file order. Raises `InvalidPolicy` if the Rego does not compile."""
    with workspace(read_folder(folder)) as space:
        pack = pack_files(rules_of(space.parse()))
        space.add(pack)
        finished = space.run("test", "--format=json", "--bundle", ".")
        try:
            reports = json.loads(finished.stdout) or []
        except ValueError:
            raise space.failure(finished) from None
        tests = [_result(space, report) for report in reports]
        if finished.returncode and not any(test.result == "failed" for test in tests):
            raise space.failure(finished)
        passed = {at: reports[at] for at, test in enumerate(tests) if test.result == "passed"}
        for at, detail in _embedded_failures(space, passed, with_pack=bool(pack)).items():
            tests[at] = replace(tests[at], result="failed", detail=detail)
    return sorted(tests, key=lambda test: (test.file, test.line))


def _result(space: Workspace, report: dict[str, Any]) -> TestResult:
    file, line = space.original(report["location"]["file"]), report["location"]["row"]
    result = partial(TestResult, report["name"], file, line)
    if report.get("skip"):
        return result("skipped")
    if error := report.get("error"):
        return result("failed", error.get("message", "it raised an error"))
    if report.get("fail"):
        rows = [name for name, row in report.get("sub_results", {}).items() if row.get("fail")]
        detail = f"it does not hold for {', '.join(rows)}" if rows else "it does not hold"
        return result("failed", detail)
    return result("passed")


def _embedded_failures(
    space: Workspace, reports: dict[int, dict[str, Any]], *, with_pack: bool
) -> dict[int, str]:
    if not reports:
        return {}
    rules = [f"t{at} := {each['package']}.{_own_name(space, each)}" for at, each in reports.items()]
    space.add({f"{_PACKAGE}.rego": "\n".join([f"package {_PACKAGE}", *rules])})
    wasm = build_wasm(space, *(f"{_PACKAGE}/t{at}" for at in reports))
    with (
        closing(Program(wasm, space.data, with_pack=with_pack)) as program,
        closing(Evaluator(program)) as evaluator,
    ):
        details = {at: _failure(evaluator, f"{_PACKAGE}/t{at}", reports[at]) for at in reports}
    return {at: f"it passes `opa test`, but {detail}" for at, detail in details.items() if detail}


def _own_name(space: Workspace, report: dict[str, Any]) -> str:
    """Renames a test that shares its name, since the compiler would merge them into one rule."""
    name, _, number = str(report["name"]).partition("#")
    if not number:
        return name
    file, row = report["location"]["file"].removeprefix("/"), report["location"]["row"] - 1
    lines = (space.folder / file).read_text(encoding="utf-8").split("\n")
    lines[row] = lines[row].replace(name, f"{name}__{number}", 1)
    space.add({file: "\n".join(lines)})
    return f"{name}__{number}"


def _failure(evaluator: Evaluator, entry_point: str, report: dict[str, Any]) -> str:
    try:
        envelope = evaluator.evaluate(entry_point, b"{}", _SECONDS, time.time_ns() // 1_000_000)
    except DeadlineExceeded:
        return f"takes over {_SECONDS} s on the embedded engine"
    except PolicyUnavailable as error:
        return str(error).removeprefix("the policy failed: ")
    holds = _rows_that_hold(envelope.get("result")) == _rows(report)
    return "" if holds else "does not hold on the embedded engine"


def _rows(report: dict[str, Any]) -> int:
    """A test may be a table, whose value is an object with `true` for each row."""
    return sum(map(_rows, (report.get("sub_results") or {}).values())) or 1


def _rows_that_hold(value: object) -> int:
    return sum(map(_rows_that_hold, value.values())) if isinstance(value, dict) else value is True
