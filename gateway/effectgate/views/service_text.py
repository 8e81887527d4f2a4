"""Describes a service's outage and its queue in words, for `effectgate status` and the console."""

from collections.abc import Iterator

from effectgate.plurals import counted
from effectgate.wire import Breaker, Service

_CAUSES = {
    "breaker_open": "held by the circuit breaker",
    "retry_budget_exhausted": "waiting for the retry budget",
    "paced": "being sent at a steady pace",
    "resource_busy": "waiting for a resource",
    "slots_busy": "waiting for a slot",
    "tenant_slots_busy": "waiting for a slot of their tenant",
}


def queue(service: Service) -> str:
    """Such as `180 held by the circuit breaker, 2 waiting for a slot`."""
    counts = sorted(service["queued"].items(), key=lambda each: -each[1])
    return ", ".join(f"{count} {_CAUSES.get(code, code)}" for code, count in counts)


def outage(service: Service) -> list[str]:
    """A headline and the sentences that follow it, or nothing if the service is healthy."""
    name, breaker, looking = service["name"], service["breaker"], service["still_looking"]
    told = list(_of_the_breaker(service, breaker)) if breaker else []
    if looking:
        told = told or [f"The lookups or probes of {name} cannot be reached."]
        told.append(
            f"The gateway is still checking {counted(looking, 'handed-off operation')}, and will "
            "carry on by itself once the target answers."
        )
    return told


def _of_the_breaker(service: Service, breaker: Breaker) -> Iterator[str]:
    name, queued = service["name"], service["queued"]
    whose = f" for tenant {breaker['tenant']}" if breaker["tenant"] else ""
    since, due = (f"{each and each[:19]}Z" for each in (breaker["since"], breaker["next_test_at"]))
    if breaker["state"] == "recovering":
        yield f"{name} is recovering{whose}."
        yield f"Its circuit breaker closed at {since}, and its queue is being sent gradually."
    elif breaker["state"] == "open":
        held, slots = queued.get("breaker_open"), service["max_concurrent"]
        if not held:
            yield f"{name} was failing{whose} when it was last called."
            yield f"Its circuit breaker opened at {since}."
            yield f"The first call after {due} will test the target."
            return
        is_full = bool(slots and (service["slots_used"] or 0) >= slots)
        then = "Every slot is in use" if is_full else "Calls will resume by themselves"
        yield f"{name} is failing{whose}. {then}{'' if is_full else ' when it recovers'}."
        yield f"Its circuit breaker opened at {since}, and holds {counted(held, 'call')}."
        if is_full:
            yield "An unknown outcome keeps its slot until a lookup or a person settles it."
        else:
            yield f"The next test of the target is due at {due}."
