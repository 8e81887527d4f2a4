"""Whether a new operation fits the windows that its service keeps for each value of a `by`."""

from effectgate_journal.errors import Refused, ValuesNeeded
from effectgate_journal.model.groupings import Grouping
from effectgate_journal.model.holds import as_active
from effectgate_journal.model.limits import Window
from effectgate_journal.model.operation import Operation
from effectgate_journal.rules.view import JournalView, Spent


def check(journal: JournalView, draft: Operation) -> None:
    """Raises `ValuesNeeded`, or `Refused`."""
    groupings = journal.cache.groupings.get(draft.service, ())
    if any(each.name not in draft.by_values for each in groupings):
        raise ValuesNeeded
    for grouping in groupings:
        if grouping.is_recounting:
            message = (
                f"service {draft.service} has a new limit for each {grouping.by}, and is still "
                "counting the earlier calls in its window"
            )
            raise Refused("queue_full", message, retry_after_ms=1000)
        for window in journal.limits(draft.service).windows:
            if window.by == grouping.by:
                _check_window(journal, draft, grouping, window)


def _check_window(
    journal: JournalView, draft: Operation, grouping: Grouping, window: Window
) -> None:
    start_ms, holds = journal.now_ms - window.per_ms, journal.cache.holds[draft.service]
    values, valueless = [draft.by_values[grouping.name]], grouping.valueless(draft.tenant)
    if valueless in holds.by_value or grouping.valueless_ms > start_ms:
        values.append(valueless)
    spent = [journal.spent_on(grouping, each) for each in values]
    held = [holds.by_value[each] for each in values if each in holds.by_value]
    active = as_active(draft)
    if window.measure == "resources":
        in_use = {resource for each in held for resource in each.resources}
        if _has_room_for_resources(window, spent, in_use, set(active.resources), start_ms):
            return
    else:
        wanted = window.charge(1, int(active.cost_micros))
        room = window.capacity - wanted - sum(window.charge(e.count, e.cost_micros) for e in held)
        if (
            wanted == 0
            or sum(window.charge(*each.spent_at_most(start_ms)) for each in spent) <= room
            or sum(window.charge(*each.spent(start_ms)) for each in spent) <= room
        ):
            return
    message = f"this call would exceed service {draft.service}'s limit: {window.description}"
    if valueless in holds.by_value or any(each.oldest_ms(start_ms) for each in spent[1:]):
        message += ". Earlier calls that have no such value count against every value"
    oldest_ms = min(filter(None, (each.oldest_ms(start_ms) for each in spent)), default=None)
    raise Refused("limit_exceeded", message, retry_after_ms=oldest_ms and oldest_ms - start_ms)


def _has_room_for_resources(
    window: Window, spent: list[Spent], in_use: set[str], wanted: set[str], start_ms: int
) -> bool:
    if wanted <= in_use:
        return True
    if sum(each.touched_at_most(start_ms) for each in spent) + len(in_use | wanted) <= window.limit:
        return True
    counted = in_use.union(*(each.touched(start_ms) for each in spent))
    return wanted <= counted or len(counted | wanted) <= window.limit
