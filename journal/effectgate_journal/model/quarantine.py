"""The latest quarantine, and the post-restore period that follows its release."""

from msgspec import field

from effectgate_journal.model.operation import NO_SKEW, Moment, Reason, Skew, Value
from effectgate_journal.model.scopes import Loss

QUARANTINE_SETTING = "quarantine"
BACKUP_SETTING = "backup"
"""Present in a backup, so that it is recognised as one however it is put to use."""
EMPTIED = "it was found empty, and its witness saw an earlier journal here"
_LOST_KEY = "its data key"


def lost_key_cause(key_id: str) -> str:
    return f"{_LOST_KEY} {key_id} was lost"


def cause_text(only_lost_key: bool) -> str:
    return "the journal lost its data key" if only_lost_key else "the journal was restored"


class Release(Value, frozen=True):
    by: str
    evidence: str
    at_ms: int
    post_restore_until_ms: int = field(name="caution_until_ms")
    skew: Skew = NO_SKEW


class Quarantine(Value, frozen=True):
    cause: str
    forgotten_from_ms: int
    """The time of the last event that survived; 0 if none did."""
    at_ms: int
    """When it was imposed, which ends the forgotten interval."""
    release: Release | None = None
    first_seq: int = 0
    """Where it began, or where an earlier one did whose post-restore period had not ended. Or 0."""
    knows_every_key: bool = False
    """Every key that was used in the forgotten interval was carried over."""
    skew: Skew = NO_SKEW
    only_lost_key: bool = False
    """No restore is known of. The key may have been lost in one, so the same checks apply."""
    labels_lost: Loss | None = None
    """The latest restore, this one or an earlier one, that could not carry every label over."""

    @property
    def is_restore(self) -> bool:
        """Whether a restore caused this quarantine, whatever caused any earlier one."""
        return not self.cause.startswith(_LOST_KEY)

    def is_post_restore(self, admitted_ms: int, skew: Skew | None = None) -> bool:
        """Whether a call admitted since the release falls in the post-restore period.

        The period has no start, so a clock that is set back lengthens it and never skips it. Given
        the skew at the admission, the period is counted in elapsed time.
        """
        release = self.release
        if release is None or release.post_restore_until_ms == release.at_ms:
            return False
        until_ms = release.post_restore_until_ms
        return admitted_ms < (skew or release.skew).latest(until_ms, release.skew)

    def lasts_at(self, now: Moment) -> bool:
        return self.release is None or self.is_post_restore(now.ms, now.skew)

    @property
    def as_reason(self) -> Reason:
        message = (
            f"the journal is in quarantine, since {self.cause}. No mutation is sent until an "
            "operator runs `effectgate journal release`"
        )
        if self.cause == EMPTIED:
            message += (
                ". To start afresh on purpose, run "
                '`effectgate journal release --evidence "starting afresh" --caution 0s`'
            )
        return Reason("quarantined", message)
