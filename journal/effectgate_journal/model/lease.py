"""A replica's right to drive its operations, which runs out unless the replica renews it."""

from dataclasses import dataclass

from effectgate_journal.model.numbers import ReplicaNumber
from effectgate_journal.model.operation import NO_SKEW, Moment, Skew


@dataclass(frozen=True, slots=True)
class Lease:
    replica: ReplicaNumber
    expires_ms: int | None
    """None where the journal has a single process, whose file lock is its lease."""

    skew: Skew = NO_SKEW

    def held(self, now: Moment) -> bool:
        return self.expires_ms is None or now.ms < now.skew.earliest(self.expires_ms, self.skew)
