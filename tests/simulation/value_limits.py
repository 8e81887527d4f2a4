"""Limits with `by`, which reloads add, edit and remove, judged from what the target saw."""

from collections import Counter
from dataclasses import dataclass
from operator import attrgetter

from msgspec.structs import replace

from effectgate.config.schema.services import ServiceSettings
from tests.simulation import configs, holding
from tests.simulation.outages import Weather
from tests.simulation.timeline import NOTHING_APPLIED

_NAME, _SUBJECT = "name ${args.name}", "${operation.subject}"
_VALUES = {
    _NAME: lambda subject, arguments: arguments["name"],
    _SUBJECT: lambda subject, arguments: subject,
}
_BY_NAME = [{"cost": 320, "by": _NAME}, {"count": 2, "by": _NAME}]
_BY_SUBJECT = [{"resources": 2, "by": _SUBJECT}, {"count": 3, "by": _SUBJECT}]
LIMITS = {"base": [], "stricter": _BY_NAME + _BY_SUBJECT, "retooled": _BY_SUBJECT}
"""By variant. The others have `_BY_NAME`."""


@dataclass(frozen=True)
class WithValueLimits(Weather):
    def services(self, variant):
        services = super().services(variant)
        written = [e | {"per": f"{configs.WINDOW_MS}ms"} for e in LIMITS.get(variant, _BY_NAME)]
        added = ServiceSettings.model_validate({"limits": written}).as_limits().windows
        # With the service's own windows and short queue, few calls would reach a value's limit.
        return services | {"bank": replace(services["bank"], windows=added, max_queued=50)}


def _windows_at(story, seq):
    return [e for e in holding.limits_at(story, "bank", seq).get("windows", ()) if "by" in e]


def _sharing(story, window, tenant, subject, arguments):
    value_of = _VALUES[window["by"]]
    return [
        each
        for each in story.lives.values()
        if (each.service, each.tenant) == ("bank", tenant)
        and value_of(each.subject, each.arguments) == value_of(subject, arguments)
    ]


def _use(window, calls):
    """Each call is its tool and its arguments."""
    if window["measure"] == "resources":
        return len({e for tool, args in calls for e in configs.resource_names(tool, args["name"])})
    return sum(args["amount"] if window["measure"] == "cost" else 1 for _, args in calls)


_call = attrgetter("tool", "arguments")


def _sent_ms(life):
    counts = life.effects and (life.end is None or life.end.state not in NOTHING_APPLIED)
    return life.effects[0].request.at_ms if counts else None


def overspent(story):
    """A call that was admitted under a limit fits it, with all calls before it, in any period."""
    for last in (e for e in story.lives.values() if e.service == "bank" and _sent_ms(e)):
        admitted = last.events[0]
        for window in _windows_at(story, admitted.seq):
            sharing = _sharing(story, window, last.tenant, last.subject, last.arguments)
            earlier = [e for e in sharing if e.events[0].seq < admitted.seq and _sent_ms(e)]
            start_ms = admitted.at_ms - window["per_ms"]
            inside = [
                _call(each)
                for each in earlier
                if _sent_ms(each) > start_ms
                and story.is_one_stretch(_sent_ms(each), admitted.at_ms)
            ]
            if _use(window, [*inside, _call(last)]) > max(window["limit"], _use(window, inside)):
                yield f"{last.id} passed the limit {window}"


def refused_without_cause(story, seen: Counter[str]):
    """Only calls with the same value, in the same tenant, can fill a window."""
    for call in story.calls if not (story.jumps_ms or story.past) else ():
        if (call.action, call.refusal) != ("propose", "limit_exceeded") or not call.told:
            continue
        for window in _BY_NAME + _BY_SUBJECT:
            (measure, limit), (_, by) = window.items()
            if f"{measure} {limit} per 2s for each {by}" not in call.told["detail"]:
                continue
            seen[f"refused by {measure}"] += 1
            (subject, tenant), window = call.who, {"measure": measure, "by": by}
            counted = [
                _call(each)
                for each in _sharing(story, window, tenant, subject, call.about.arguments)
                if each.events[0].at_ms <= call.told_ms and _may_count(each, call.at_ms)
            ]
            if _use(window, [*counted, _call(call.about)]) <= limit:
                yield f"{call.id} was refused, though its value had room"


def _may_count(life, at_ms):
    if life.end is None or life.end.at_ms >= at_ms or life.of("reopened"):
        return True
    return life.end.state not in NOTHING_APPLIED and life.end.at_ms >= at_ms - configs.WINDOW_MS
