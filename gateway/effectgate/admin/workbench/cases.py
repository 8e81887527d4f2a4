"""Runs policy tests that are written in YAML, as calls with the decision that each should get."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from effectgate.admin.workbench.bench import Bench, WorkbenchError, verdict
from effectgate.admin.workbench.calls import Call, input_of
from effectgate.config import Config, ConfigError, Problem
from effectgate.config.schema.section import Count, Section, Text
from effectgate.config.source.location import SourceLocation
from effectgate.config.source.yaml_file import read_yaml
from effectgate_policies import Decision, Policy, PolicyInput, PolicyUnavailable
from effectgate_policies.build.sources import case_files
from effectgate_policies.rego_tests import TestResult, run_rego_tests


class Case(Call):
    name: Text | None = None
    expect: Literal["allow", "deny"]
    approvals: Count = 0
    reason: Text | None = None

    @model_validator(mode="after")
    def _can_hold(self) -> Self:
        if self.expect == "deny" and self.approvals:
            raise ValueError("a denial takes no approvals; write `expect: allow` with them")
        return self


class CaseFile(Section):
    cases: Annotated[list[Case], Field(min_length=1)]


@dataclass(frozen=True, slots=True)
class _Prepared:
    case: Case
    policy_input: PolicyInput
    file: Path
    line: int


async def run_tests(bench: Bench, paths: Sequence[Path]) -> list[TestResult]:
    """The cases in `paths`; with none, those in the usual places and the Rego tests.

    Raises `ConfigError`, `InvalidPolicy`, `WorkbenchError`.
    """
    files = [file for path in paths for file in _files_at(path)]
    rego = None if paths else bench.source.rego
    if not paths:
        files = case_files(bench.folder, nested=False) + (case_files(rego) if rego else [])
    cases = _prepare(bench.config, list({file.resolve(): file for file in files}.values()))
    tests = run_rego_tests(rego) if rego else []
    tests += [await _try(bench.policy, case) for case in cases]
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


def _prepare(config: Config, files: Sequence[Path]) -> list[_Prepared]:
    prepared: list[_Prepared] = []
    problems: list[Problem] = []
    for file in files:
        try:
            root = SourceLocation(read_yaml(file), problems=problems)
        except ConfigError as error:
            problems += error.problems
            continue
        data = root.file.data
        if not isinstance(data, dict):
            root.report("the file needs a list of calls under the key `cases`")
            continue
        parsed = root.parse(CaseFile, {k: v for k, v in data.items() if not k.startswith("x-")})
        for index, case in enumerate(parsed.cases if parsed else ()):
            where = root.at("cases", index)
            try:
                line = root.file.line_of(where.location)
                prepared.append(_Prepared(case, input_of(config, case), file, line))
            except WorkbenchError as error:
                where.report(str(error))
    if problems:
        raise ConfigError(problems)
    return prepared


async def _try(policy: Policy, prepared: _Prepared) -> TestResult:
    case = prepared.case
    try:
        shortfall = _shortfall(case, await policy.decide(prepared.policy_input))
    except PolicyUnavailable as error:
        shortfall = str(error)
    name = case.name or f"{case.subject} calls {case.tool}"
    result: Literal["passed", "failed"] = "failed" if shortfall else "passed"
    return TestResult(name, str(prepared.file), prepared.line, result, shortfall)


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
