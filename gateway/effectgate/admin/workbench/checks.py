"""What can stop a made-up call besides the policy: a limit, or a pre-read's `require`."""

from collections.abc import Mapping, Sequence

from effectgate.admin.workbench.bench import WorkbenchError
from effectgate.config import Config, ExpressionError, Tool
from effectgate.config.expressions.cel import at
from effectgate.payloads.manifests import scope_of
from effectgate.runtime.limit_values import value_of
from effectgate_journal.model.holds import resource_keys
from effectgate_journal.model.limits import Window, micros
from effectgate_journal.model.operation import Json, Operation
from effectgate_journal.model.states import NOTHING_APPLIED
from effectgate_policies import Reason


def exceeded_limit(
    config: Config, draft: Operation, admitted: Sequence[Operation], now_ms: int
) -> Reason | None:
    """A window holds every unsettled mutation, and those that settled with an effect inside it."""
    if draft.kind == "read":
        return None
    own = (each for each in admitted if each.service == draft.service and each.kind == "mutation")
    counted = [each for each in own if each.state not in NOTHING_APPLIED]
    for window in config.services[draft.service].windows:
        start_ms, group = now_ms - window.per_ms, _group(window, draft)
        recent = (e for e in counted if e.settled_ms is None or e.settled_ms > start_ms)
        if not _fits(window, draft, [each for each in recent if _group(window, each) == group]):
            limit = f"service {draft.service}'s limit: {window.description}"
            return Reason("limit_exceeded", f"this call would exceed {limit}")
    return None


def _group(window: Window, op: Operation) -> tuple[str, str] | None:
    try:
        return (op.tenant, value_of(window.by, op, None)) if window.by else None
    except ExpressionError as error:
        limit = f"service {op.service} has a limit for each {window.by}"
        raise WorkbenchError(f"{limit}, and this call has none: {error}") from None


def _fits(window: Window, draft: Operation, held: Sequence[Operation]) -> bool:
    if window.measure == "resources":
        touched = {key for each in held for key in resource_keys(each)}
        return len(touched.union(resource_keys(draft))) <= window.limit
    return sum(window.charge(1, micros(each.cost)) for each in (*held, draft)) <= window.capacity


def unmet_requirement(
    tool: Tool, draft: Operation, before: Mapping[str, Json], now_ms: int
) -> Reason | None:
    scope = at({**scope_of(draft, None), "before": before}, now_ms)
    for each in tool.plan.before:
        try:
            if each.require and not each.require.holds({**scope, "response": before[each.name]}):
                unmet = f"pre-read {each.name} does not meet `{each.require.source}`"
                return Reason("precondition_failed", each.message or unmet)
        except ExpressionError as error:
            # As a denial, a mistyped response would pass any case that expects one.
            cause = f"the `require` of pre-read {each.name} cannot use this response: {error}"
            raise WorkbenchError(cause) from None
    return None
