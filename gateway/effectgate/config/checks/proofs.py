"""Tries each step's `retry_when` and `rejected_when` on plain replies.

Both say that nothing was applied, so a slip such as `!=` for `==` would repeat an effect. The
replies have no body, so a condition that depends on the body gives no verdict here.
"""

from collections.abc import Iterator, Mapping

from effectgate.config.compile.imports import Entry
from effectgate.config.errors import ExpressionError, Problem
from effectgate.config.expressions.cel import (
    Expression,
    InvalidExpression,
    compile_expression,
)
from effectgate.config.source.location import SourceLocation

_PROXY_ERRORS = (502, 504)


def retried_successes(entries: Mapping[str, Entry]) -> Iterator[Problem]:
    for condition, where in _conditions(entries, "retry_when"):
        if _holds(condition, 200):
            yield where.problem(
                "this holds for a plain success, so the gateway would repeat a call that worked. "
                "Match only the replies that prove that nothing was applied"
            )


def doubtful_proofs(entries: Mapping[str, Entry]) -> Iterator[Problem]:
    for condition, where in _conditions(entries, "rejected_when"):
        if _holds(condition, 200) and _holds(condition, 201):
            yield where.problem(
                "this holds for a plain success, so an agent would be told that it is safe to "
                "repeat a call that worked"
            )
    for condition, where in _conditions(entries, "retry_when"):
        reads_only_status = set(condition.syntax.references) == {("response", "status")}
        if status := next((each for each in _PROXY_ERRORS if _holds(condition, each)), None):
            yield where.problem(
                f"this holds for any {status}, which a proxy can send while the target carries "
                "on. A retry could then take effect twice"
            )
        elif reads_only_status and not any(_holds(condition, e) for e in range(200, 600)):
            yield where.problem("this holds for no HTTP status; write a number, without quotes")


def _conditions(
    entries: Mapping[str, Entry], key: str
) -> Iterator[tuple[Expression, SourceLocation]]:
    for entry in entries.values():
        tool = entry.settings
        for index, step in enumerate(tool.steps or [tool]) if tool else ():
            where = entry.where if step is tool else entry.where.at("steps", index)
            try:
                if source := getattr(step, key):
                    yield compile_expression(source), where.at(key)
            except InvalidExpression:
                continue  # building the tool has reported it


def _holds(condition: Expression, status: int) -> bool:
    succeeded = {"exit_code": 0, "is_error": False} if status < 300 else {}
    try:
        return condition.value({"response": {"status": status, **succeeded}}) is True
    except ExpressionError:
        return False
