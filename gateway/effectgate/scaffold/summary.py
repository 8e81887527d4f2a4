"""Counts what a configuration guarantees for its tools, for the table that ends `init`."""

from collections.abc import Iterable
from dataclasses import dataclass

from effectgate.config.plans.compiled import Tool
from effectgate.config.plans.plan import Plan


@dataclass(frozen=True, slots=True)
class Summary:
    """A mutation can be both verified and recoverable. A hinted read counts as a read."""

    mutations: int
    verified: int
    recoverable: int
    neither: int
    reads: int


def summary(tools: Iterable[Tool]) -> Summary:
    plans = [tool.plan for tool in tools if not tool.serves]
    mutations = [plan for plan in plans if plan.kind == "mutation" and not plan.hinted_read]
    return Summary(
        mutations=len(mutations),
        verified=sum(bool(plan.probes) for plan in mutations),
        recoverable=sum(map(_is_recoverable, mutations)),
        neither=sum(not (plan.probes or _is_recoverable(plan)) for plan in mutations),
        reads=len(plans) - len(mutations),
    )


def _is_recoverable(plan: Plan) -> bool:
    return all(step.reconcile is not None or step.resend != "never" for step in plan.steps)
