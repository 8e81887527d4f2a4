"""After a restore: the quarantine, its release, and the caution that follows.

A restored journal has forgotten sends. What it still knows as unsettled is put in doubt, and what
it has forgotten altogether can only be recognised at the target, when it is asked for again.
"""

from dataclasses import dataclass

from msgspec.json import encode
from msgspec.structs import replace
from sqlalchemy import delete, select

from effectgate_journal import facts, quarantine, schema
from effectgate_journal.commands import fleet
from effectgate_journal.commands.command import Command
from effectgate_journal.commands.controls import refuse_if_revoked
from effectgate_journal.errors import Refused
from effectgate_journal.ledger import Ledger
from effectgate_journal.operation import Actor
from effectgate_journal.quarantine import Quarantine, Release
from effectgate_journal.witness import Mark


def quarantine_if_restored(ledger: Ledger, mark: Mark | None) -> bool:
    """Returns whether the journal is not the one that the witness last saw."""
    is_backup = delete(schema.settings).where(schema.settings.c.name == quarantine.BACKUP_SETTING)
    if ledger.connection.execute(is_backup).rowcount:
        impose(ledger, "it was restored from a backup")
        return True
    if mark is None or mark.is_in(ledger.connection):
        return False
    if not explains(ledger.mirror.quarantine, mark):
        impose(ledger, f"it lacks event {mark.seq}, which its witness saw")
    return True


def explains(latest: Quarantine | None, missing: Mark) -> bool:
    """A quarantine that came after the missing event has accounted for its loss."""
    return latest is not None and latest.at_ms > missing.at_ms


def impose(ledger: Ledger, cause: str) -> None:
    events, earlier = schema.events.c, ledger.mirror.quarantine
    from_ms = ledger.connection.scalar(select(events.at_ms).where(events.seq == ledger.mirror.seq))
    if earlier and (earlier.release is None or earlier.is_cautious_of(ledger.now_ms)):
        from_ms = earlier.forgotten_from_ms
    imposed = Quarantine(cause, from_ms or 0, ledger.now_ms)
    _keep(ledger, imposed, facts.Quarantined(imposed))
    for replica in ledger.connection.scalars(select(schema.replicas.c.number)).all():
        fleet.remove(ledger, replica, lease_expired=False)
    for seat in list(ledger.mirror.seats.values()):
        operation = fleet.take_over(ledger, ledger.operation(seat.id), None)
        if not seat.read and operation.open_step and not operation.ending:
            ledger.record(operation, facts.Doubted(from_ms or 0))


@dataclass(frozen=True, slots=True)
class ReleaseQuarantine(Command[Quarantine]):
    """It resolves nothing: each doubt still takes a lookup, a resend contract or a finding."""

    actor: Actor
    evidence: str
    caution_ms: int

    def run(self, ledger: Ledger) -> Quarantine:
        refuse_if_revoked(ledger, self.actor)
        imposed, now_ms = ledger.quarantine(), ledger.now_ms
        if imposed is None:
            raise Refused("wrong_state", "the journal is not in quarantine")
        release = Release(self.actor.subject, self.evidence, now_ms, now_ms + self.caution_ms)
        released = replace(imposed, release=release)
        _keep(ledger, released, facts.QuarantineReleased(released))
        return released


def _keep(ledger: Ledger, latest: Quarantine, note: facts.Note) -> None:
    ledger.put(schema.settings, [(quarantine.QUARANTINE_SETTING, encode(latest).decode())])
    ledger.mirror.quarantine = latest
    ledger.announce(note)
    ledger.controls_moved = True
