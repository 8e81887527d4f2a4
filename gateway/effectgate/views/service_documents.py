"""Builds the JSON that shows a service. A tenant sees nothing of another tenant's use of it."""

from collections import Counter
from collections.abc import Iterator

from effectgate import wire
from effectgate.durations import format_duration
from effectgate.engine import access
from effectgate.identity import Principal
from effectgate.identity.principal import EVERY_TENANT
from effectgate.views import documents
from effectgate_journal.commands.status import ServiceUse
from effectgate_journal.model.holds import ActiveOperation
from effectgate_journal.model.limits import Breaker, Limits, Rate, Window
from effectgate_journal.model.traffic import Traffic

_HOLDERS_SHOWN = 100


def service(
    use: ServiceUse, configured: Limits | None, caller: Principal, now_ms: int
) -> wire.Service:
    limits, sees_all = use.limits, access.oversees_fleet(caller)
    unsettled = [each for each in use.unsettled if sees_all or _is_theirs(each, caller)]
    holding = [each for each in unsettled if each.holds_resource]
    pace, halt_after, seen = limits.pace, limits.halt_after, use.traffic if sees_all else None
    return {
        "name": use.name,
        "version": use.version,
        "max_concurrent": limits.max_concurrent,
        "max_concurrent_per_tenant": limits.max_concurrent_per_tenant,
        "max_queued": limits.max_queued,
        "slots_used": use.slots_used if sees_all else None,
        "limits": [
            _window(use, window, used, sees_all, now_ms)
            for window, used in zip(limits.windows, use.windows_used, strict=True)
        ],
        "retry_budgets": [
            {
                "ratio": budget.ratio,
                "minimum": budget.minimum,
                "per": format_duration(budget.per_ms),
                "used": used if sees_all else None,
                "allowed": allowed if sees_all else None,
            }
            for budget, (used, allowed) in zip(limits.retry_budgets, use.retries, strict=True)
        ],
        "breaker": breaker(limits.breaker, use.traffic, caller.tenant) if limits.breaker else None,
        "pace": {"count": pace.count, "per": format_duration(pace.per_ms)} if pace else None,
        "halt_after": _halt_after(halt_after, seen, now_ms) if halt_after else None,
        "queued": dict(Counter(use.queue[each.id] for each in unsettled if each.id in use.queue)),
        "still_looking": sum(each.keeps_looking for each in unsettled),
        "differs_from_file": limits != configured,
        "holding": [documents.holder(each) for each in holding[:_HOLDERS_SHOWN]],
        "waiting": [documents.holder(each) for each in unsettled if each.queued][:_HOLDERS_SHOWN],
    }


def _window(
    use: ServiceUse, window: Window, used: float | None, sees_all: bool, now_ms: int
) -> wire.Window:
    shown: wire.Window = {
        "measure": window.measure,
        "limit": window.limit,
        "per": format_duration(window.per_ms),
        "used": used if sees_all else None,
    }
    if window.by:
        shown["by"] = window.by
        shown["warnings"] = list(inexact(use, window, now_ms)) if sees_all else []
    return shown


def inexact(use: ServiceUse, window: Window, now_ms: int) -> Iterator[str]:
    """Why a limit with `by` does not hold exactly each value's calls, since it was added."""
    start_ms = now_ms - window.per_ms
    for grouping in (each for each in use.groupings if each.by == window.by):
        if grouping.is_recounting:
            yield "earlier calls are still being counted, and new ones get queue_full meanwhile"
        waiting = sum(grouping.valueless(each.tenant) in each.by_values for each in use.unsettled)
        if waiting or grouping.valueless_ms > start_ms:
            left = documents.timestamp(grouping.valueless_ms + window.per_ms)
            until = f"; {waiting} of them are unsettled" if waiting else f" until {left}"
            yield f"earlier calls that have no value count against every value in a tenant{until}"
        if grouping.pruned_ms > start_ms:
            pruned = documents.timestamp(grouping.pruned_ms)
            yield f"calls before {pruned} may not be counted, because the journal was pruned"


def breaker(settings: Breaker, traffic: Traffic, viewers_tenant: str) -> wire.Breaker:
    shown: wire.Breaker = {
        "failures": settings.failures,
        "pause": format_duration(settings.pause_ms),
        "state": "closed",
        "since": None,
        "next_test_at": None,
        "tenant": None,
    }
    tenant = traffic.tenant if traffic.breaker else traffic.recovered_tenant
    if tenant is not None and viewers_tenant not in (EVERY_TENANT, tenant):
        return shown
    if opened := traffic.breaker:
        since, due = map(documents.timestamp, (opened.since_ms, opened.trial_due_ms))
        return {**shown, "state": "open", "since": since, "next_test_at": due, "tenant": tenant}
    if traffic.recovered_ms is not None:
        since = documents.timestamp(traffic.recovered_ms)
        return {**shown, "state": "recovering", "since": since, "tenant": tenant}
    return shown


def _halt_after(most: Rate, traffic: Traffic | None, now_ms: int) -> wire.HaltAfter:
    used = sum(each > now_ms - most.per_ms for each in traffic.refuted_ms) if traffic else None
    return {"validation_failures": most.count, "per": format_duration(most.per_ms), "used": used}


def _is_theirs(active: ActiveOperation, caller: Principal) -> bool:
    own = access.oversees(caller) or active.subject == caller.subject
    return own and active.tenant == caller.tenant and caller.task_id in (None, active.task_id)
