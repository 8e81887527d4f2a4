"""Keeping each service's groupings in step with its limits, and recounting for a new one."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from effectgate_journal.commands.command import Command
from effectgate_journal.model import events
from effectgate_journal.model.groupings import Grouping, Spending
from effectgate_journal.model.holds import resource_keys
from effectgate_journal.model.limits import micros
from effectgate_journal.model.operation import Operation
from effectgate_journal.storage.transaction import Transaction


def regroup(tx: Transaction) -> None:
    """A grouping is kept only if it already holds all that its windows need."""
    key_id = tx.cache.digests_key
    for service, (_, limits) in tx.cache.limits.items():
        wanted = dict.fromkeys(each.by for each in limits.windows if each.by)
        known = {each.by: each for each in tx.cache.groupings.get(service, ()) if each.by in wanted}
        for by in wanted:
            windows = [each for each in limits.windows if each.by == by]
            span_ms = max(each.per_ms for each in windows)
            has_resources = any(each.measure == "resources" for each in windows)
            held = known.get(by)
            if (
                held
                and held.key_id == key_id
                and held.span_ms >= span_ms
                and held.has_resources >= has_resources
            ):
                known[by] = replace(held, span_ms=span_ms, has_resources=has_resources)
                continue
            number = tx.cache.seq + 1
            has_past = tx.changed or tx.has_stored_operations(service) or tx.last_pruning()
            recounted = 0 if has_past else number
            from_ms = max(tx.now_ms - span_ms, 0)
            known[by] = Grouping(number, by, key_id, span_ms, has_resources, from_ms, recounted)
            tx.set_groupings(service, tuple(known.values()))
        tx.set_groupings(service, tuple(known.values()))


class Recount(Command[Grouping | None]):
    """Count one page of earlier operations. Returns None if another replica got there first."""

    service: str
    grouping: Grouping
    operations: Sequence[Operation]
    """As they were read. Only those that were unsettled can have changed what they count for."""
    values: Mapping[str, str]
    """The digest of each one's value, by its id."""
    through: int

    def run(self, tx: Transaction) -> Grouping | None:
        place = self.grouping.number, self.grouping.name, self.grouping.recounted
        known = tx.cache.groupings.get(self.service, ())
        grouping = next((e for e in known if (e.number, e.name, e.recounted) == place), None)
        if grouping is None:
            return None
        spendings: defaultdict[str, list[Spending]] = defaultdict(list)
        for seen in self.operations:
            is_current = seen.ending and seen.id not in tx.cache.unsettled
            operation, value = (
                seen if is_current else tx.find(seen.id) or seen,
                self.values[seen.id],
            )
            if (
                operation.id in tx.cache.unsettled
                and operation.by_values.get(grouping.name) != value
            ):
                operation = tx.record(operation, events.Grouped({grouping.name: value}))
            is_valueless = value == grouping.valueless(operation.tenant)
            if is_valueless and (operation.may_have_effect or not operation.ending):
                grouping = replace(grouping, has_valueless=True)
            # One that was reopened is not charged when it settles again.
            if operation.reopened or (operation.ending and operation.may_have_effect):
                at_ms = operation.settled_ms or tx.now_ms
                spent = Spending(at_ms, micros(operation.cost), resource_keys(operation))
                spendings[value].append(spent)
                if is_valueless and at_ms > grouping.valueless_ms:
                    grouping = replace(grouping, valueless_ms=at_ms)
        for value, earlier in spendings.items():
            tx.spent_on(grouping, value).add_earlier(earlier)
        pruning = tx.last_pruning()
        pruned_ms = max(grouping.pruned_ms, pruning.before_ms if pruning else 0)
        grouping = replace(grouping, recounted=self.through, pruned_ms=pruned_ms)
        tx.update_grouping(self.service, grouping)
        return grouping
