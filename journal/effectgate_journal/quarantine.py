"""What is known of the latest time the journal was put back, and how far it is trusted since."""

from effectgate_journal.operation import Reason, Value

QUARANTINE_SETTING = "quarantine"
BACKUP_SETTING = "backup"
"""Present in a backup, so that one which is put to use by any route is known for what it is."""


class Release(Value, frozen=True):
    by: str
    evidence: str
    at_ms: int
    caution_until_ms: int


class Quarantine(Value, frozen=True):
    cause: str
    forgotten_from_ms: int
    """The time of the last event that survived; 0 if none did."""
    at_ms: int
    """When it was imposed, which ends the forgotten interval."""
    release: Release | None = None

    def is_cautious_of(self, admitted_ms: int) -> bool:
        """An operation admitted in the period stays under it, however long it then waits."""
        release = self.release
        return release is not None and release.at_ms <= admitted_ms < release.caution_until_ms

    @property
    def as_reason(self) -> Reason:
        return Reason(
            "quarantined",
            f"the journal is in quarantine, since {self.cause}. No mutation is sent until an "
            "operator runs `effectgate journal release`",
        )
