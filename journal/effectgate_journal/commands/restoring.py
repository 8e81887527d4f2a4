"""After a restore: imposing the quarantine and releasing it.

A restored journal may omit requests that were sent. Its unsettled operations therefore get an
unknown outcome. An operation that it omits altogether can only be recognised at the target, when
the call is made again.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from effectgate_journal.commands import fleet, handoffs
from effectgate_journal.commands.command import Command
from effectgate_journal.commands.controls import refuse_if_revoked
from effectgate_journal.errors import Refused
from effectgate_journal.model import events, quarantine, task_events
from effectgate_journal.model.operation import Actor
from effectgate_journal.model.quarantine import Quarantine, Release
from effectgate_journal.model.scopes import Cleared, Loss
from effectgate_journal.storage.transaction import Transaction
from effectgate_journal.storage.witness import Mark


def quarantine_if_restored(tx: Transaction, mark: Mark | None) -> bool:
    """Returns whether the journal is not the one that the witness last saw."""
    marks = [mark] if mark else []
    if tx.delete_settings(quarantine.BACKUP_SETTING):
        impose(tx, "it was restored from a backup", from_ms=forgotten_from_ms(tx, marks))
        return True
    if mark is None or tx.contains(mark):
        return False
    if not explains(tx.cache.quarantine, mark):
        lacking = f"it lacks event {mark.seq}, which its witness saw"
        cause = lacking if tx.cache.seq else quarantine.EMPTIED
        impose(tx, cause, from_ms=forgotten_from_ms(tx, marks))
    return True


def explains(latest: Quarantine | None, missing: Mark) -> bool:
    """Whether the quarantine came after the missing event, and so accounts for its loss.

    A witness's time never goes back, so a clock that does can only cause one quarantine too many.
    """
    return latest is not None and latest.at_ms > missing.at_ms


def impose(
    tx: Transaction,
    cause: str,
    *,
    from_ms: int,
    knows_every_key: bool = False,
    knows_every_label: bool = False,
) -> None:
    earlier, first_seq = tx.cache.quarantine, tx.cache.seq + 1
    skew = tx.cache.skew
    had_restore = False
    if earlier and earlier.lasts_at(tx.now):
        had_restore = not earlier.only_lost_key
        from_ms = max(min(from_ms, skew.earliest(earlier.forgotten_from_ms, earlier.skew)), 0)
        first_seq = earlier.first_seq
        knows_every_key &= earlier.knows_every_key
    imposed = Quarantine(cause, from_ms, tx.now_ms, None, first_seq, knows_every_key, skew)
    imposed = replace(imposed, only_lost_key=not (had_restore or imposed.is_restore))
    loss = earlier.labels_lost if earlier else None
    if has_lost := imposed.is_restore and not knows_every_label:
        loss = Loss(tx.cache.seq + 1, tx.now_ms, skew)
    tx.set_quarantine(events.Quarantined(replace(imposed, labels_lost=loss)))
    if has_lost:
        _withdraw_trust(tx)
    for replica in tx.replicas():
        tx.remove_replica(replica, lease_expired=False)
    for active in list(tx.cache.unsettled.values()):
        operation = fleet.take_over(tx, tx.operation(active.id), None)
        if not active.read and operation.open_step and not operation.ending:
            restored = events.JournalRestored(from_ms, skew, imposed.only_lost_key)
            handoffs.keep_accepted(tx, tx.record(operation, restored), operation)


def _withdraw_trust(tx: Transaction) -> None:
    """Any task may have ended, and any scope been cleared, in the part that is lost."""
    for task_id in tx.tasks_with_tokens():
        tx.record_of_task(task_events.TokensEnded(task_id))
    for scope in map(tx.scope, tx.scopes_with_values()):
        why, kept = "it may have been cleared since the backup", (scope.labels, scope.cleared_loss)
        tx.record_of_scope(Cleared(scope.key, scope.version + 1, "journal restore", why, *kept))


def forgotten_from_ms(tx: Transaction, marks: Sequence[Mark]) -> int:
    """The time of the last event that survived, less however far the clock has gone back since.

    The journal has forgotten the jumps of its clock too, and only a witness still shows one.
    """
    last_ms = tx.time_of(tx.cache.seq)
    latest_ms = max(tx.now_ms, last_ms, *(each.at_ms for each in marks))
    return max(last_ms - (latest_ms - tx.now_ms), 0)


class ForgetDataKey(Command[None]):
    """Go on without a data key that is lost. No digest made with it is recognised again."""

    key_id: str

    def run(self, tx: Transaction) -> None:
        tx.forget_data_key()
        impose(tx, quarantine.lost_key_cause(self.key_id), from_ms=0)


class ReleaseQuarantine(Command[Quarantine]):
    """End the quarantine. Each unknown outcome still needs a lookup, a resend or a finding."""

    actor: Actor
    evidence: str
    post_restore_ms: int

    def run(self, tx: Transaction) -> Quarantine:
        refuse_if_revoked(tx, self.actor)
        imposed, now_ms = tx.quarantine(), tx.now_ms
        if imposed is None:
            raise Refused("wrong_state", "the journal is not in quarantine")
        until_ms = now_ms + self.post_restore_ms
        release = Release(self.actor.subject, self.evidence, now_ms, until_ms, tx.cache.skew)
        released = replace(imposed, release=release)
        tx.set_quarantine(events.QuarantineReleased(released))
        return released
