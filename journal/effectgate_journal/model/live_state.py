"""Everything that is in force now: unsettled operations, what they hold, halts and limits."""

from collections import defaultdict
from functools import partial

from effectgate_journal.model.groupings import Grouping
from effectgate_journal.model.halts import Halt
from effectgate_journal.model.holds import ActiveOperation, Holds, Resources
from effectgate_journal.model.limits import Limits
from effectgate_journal.model.numbers import ReplicaNumber
from effectgate_journal.model.operation import NO_SKEW
from effectgate_journal.model.quarantine import Quarantine
from effectgate_journal.model.states import State
from effectgate_journal.model.traffic import Traffic


class LiveState:
    def __init__(self) -> None:
        self.unsettled: dict[str, ActiveOperation] = {}
        self.by_owner: dict[ReplicaNumber | None, dict[str, ActiveOperation]] = {}
        """The same, so that taking over a backlog in batches does not read all of it for each."""
        self.resources = Resources()
        self.holds: defaultdict[str, Holds] = defaultdict(partial(Holds, self.resources))
        self.halts: dict[str, Halt] = {}
        self.limits: dict[str, tuple[int, Limits]] = {}
        self.groupings: dict[str, tuple[Grouping, ...]] = {}
        """By service. It is replaced and never changed, since another thread reads it."""
        self.traffic: dict[str, Traffic] = {}
        self.quarantine: Quarantine | None = None
        """The latest, even once it is released."""
        self.skew = NO_SKEW
        self.renamed_tools: dict[str, list[str]] = {}

    def in_flight(self) -> list[ActiveOperation]:
        return [each for each in self.unsettled.values() if each.state is State.IN_FLIGHT]

    def set_active(
        self, operation_id: str, active: ActiveOperation | None
    ) -> ActiveOperation | None:
        """Store or replace its entry, or drop it once settled. Returns the former entry."""
        former = self.unsettled.get(operation_id)
        if former == active:
            return former
        if former and not former.read:
            self.holds[former.service].remove(former)
        if former and (active is None or active.owner != former.owner):
            del self.by_owner[former.owner][operation_id]
            if not self.by_owner[former.owner]:
                del self.by_owner[former.owner]
        if active is None:
            del self.unsettled[operation_id]
        else:
            self.unsettled[operation_id] = active
            self.by_owner.setdefault(active.owner, {})[operation_id] = active
            if not active.read:
                self.holds[active.service].add(active)
        return former
