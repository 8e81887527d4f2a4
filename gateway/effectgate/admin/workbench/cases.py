"""Runs policy tests that are written in YAML, as calls with the decision that each should get."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from effectgate.admin.workbench.bench import Bench, WorkbenchError, verdict
from effectgate.admin.workbench.calls import Caller, Time
from effectgate.admin.workbench.scene import Scene
from effectgate.admin.workbench.steps import Case, Clear, Step, Wait, decide_alone, take
from effectgate.config import ConfigError, Problem
from effectgate.config.schema.section import Section, Text
from effectgate.config.source.location import SourceLocation
from effectgate.config.source.yaml_file import read_yaml
from effectgate_policies import Decision, PolicyUnavailable
from effectgate_policies.build.sources import case_files
from effectgate_policies.rego_tests import TestResult, run_rego_tests

_MOST_STEPS = 1000


class CaseFile(Section):
    cases: Annotated[list[dict[str, Any]], Field(min_length=1)]


class Steps(Caller):
    """A case that is a sequence. Its caller is that of each step which does not name another."""

    name: Text | None = None
    at: Time | None = None
    steps: Annotated[list[dict[str, Any]], Field(min_length=1, max_length=_MOST_STEPS)]


async def run_tests(bench: Bench, paths: Sequence[Path]) -> list[TestResult]:
    """The cases in `paths`; with none, those in the usual places and the Rego tests.

    Raises `ConfigError`, `InvalidPolicy`, `WorkbenchError`.
    """
    files = [file for path in paths for file in _files_at(path)]
    rego = None if paths else bench.source.rego
    if not paths:
        files = case_files(bench.folder, nested=False) + (case_files(rego) if rego else [])
    problems: list[Problem] = []
    cases: list[TestResult] = []
    for file in {file.resolve(): file for file in files}.values():
        cases += await _run_file(bench, file, problems)
    if problems:
        raise ConfigError(problems)
    tests = [*(run_rego_tests(rego) if rego else []), *cases]
    if all(test.result == "skipped" for test in tests):
        raise WorkbenchError(
            "no tests ran; put cases in a file named like grants_test.yaml, "
            "beside the configuration or in the Rego folder"
        )
    return tests


def _files_at(path: Path) -> list[Path]:
    files = case_files(path) if path.is_dir() else [path]
    if not files:
        raise WorkbenchError(f"{path}: no file here is named like grants_test.yaml")
    return files


async def _run_file(bench: Bench, file: Path, problems: list[Problem]) -> list[TestResult]:
    try:
        root = SourceLocation(read_yaml(file), problems=problems)
    except ConfigError as error:
        problems += error.problems
        return []
    data = root.file.data
    if not isinstance(data, dict):
        root.report("the file needs a list of calls under the key `cases`")
        return []
    parsed = root.parse(CaseFile, {k: v for k, v in data.items() if not k.startswith("x-")})
    results = []
    for index, written in enumerate(parsed.cases if parsed else ()):
        run = _run_steps if "steps" in written else _run_call
        if found := await run(bench, written, root.at("cases", index)):
            name, where, shortfall = found
            result: Literal["passed", "failed"] = "failed" if shortfall else "passed"
            line = root.file.line_of(where.location)
            results.append(TestResult(name, str(file), line, result, shortfall))
    return results


_Found = tuple[str, SourceLocation, str] | None
"""A case's name, the place to report, and how it fell short. None if it has a mistake."""


async def _run_call(bench: Bench, written: dict[str, Any], where: SourceLocation) -> _Found:
    if (case := where.parse(Case, written)) is None:
        return None
    try:
        shortfall = _shortfall(case, (await decide_alone(bench, Scene(bench, case.at), case))[0])
    except PolicyUnavailable as error:
        shortfall = str(error)
    except WorkbenchError as error:
        where.report(str(error))
        return None
    return case.name or f"{case.subject} calls {case.tool}", where, shortfall


async def _run_steps(bench: Bench, written: dict[str, Any], where: SourceLocation) -> _Found:
    """It stops at the first step that falls short, since the later ones build on it."""
    if (case := where.parse(Steps, written)) is None:
        return None
    caller = {key: value for key, value in written.items() if key in Caller.model_fields}
    steps = [_step(caller, each, where.at("steps", at)) for at, each in enumerate(case.steps)]
    if None in steps:
        return None
    if not (calls := [each for each in steps if isinstance(each, Step)]):
        where.at("steps").report("no step is a call, so this tests nothing")
        return None
    name = case.name or f"{case.subject} calls {', then '.join(each.tool for each in calls)}"
    scene = Scene(bench, case.at or calls[0].at)
    for index, step in enumerate(steps):
        place, shortfall = where.at("steps", index), ""
        try:
            match step:
                case Wait():
                    scene.wait(step.wait)
                case Clear():
                    scene.clear(step)
                case Step():
                    shortfall = _shortfall(step, await take(bench, scene, step))
        except PolicyUnavailable as error:
            shortfall = str(error)
        except WorkbenchError as error:
            place.report(str(error))
            return None
        if shortfall and isinstance(step, Step):
            return name, place, f"step {index + 1} ({step.name or step.tool}): {shortfall}"
    return name, where, ""


def _step(
    caller: dict[str, Any], written: dict[str, Any], where: SourceLocation
) -> Step | Wait | Clear | None:
    if "wait" in written:
        return where.parse(Wait, written)
    if written.get("subject", caller["subject"]) != caller["subject"]:
        # Another subject has roles and claims of its own, but works on the same task.
        caller = {key: value for key, value in caller.items() if key in ("tenant", "task")}
    if "clear" in written:
        return where.parse(Clear, caller | written)
    return where.parse(Step, caller | written)


def _shortfall(case: Case, decision: Decision) -> str:
    expected = verdict(case.expect == "allow", case.approvals)
    got = verdict(decision.allow, decision.approvals_required)
    because = "; ".join(reason.message for reason in decision.reasons) or "no reason"
    if got != expected:
        return f"expected {expected}, got {got}: {because}"
    if case.reason and not any(
        case.reason == reason.code or case.reason in reason.message for reason in decision.reasons
    ):
        return f"expected the reason `{case.reason}`, got: {because}"
    return ""
