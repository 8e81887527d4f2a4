"""What a send must wait for after a restore, when it might repeat one that was forgotten."""

from typing import Literal, TypeAlias

from effectgate_journal.model import dedup_keys, quarantine
from effectgate_journal.model.operation import Operation, Reason, Step, Wait
from effectgate_journal.storage.transaction import Transaction

Finds: TypeAlias = Literal["nothing", "by_id", "by_content"]
"""How a step's lookup recognises its effect: by the operation's id, or by the arguments."""

_LOOKUPS_BEFORE_ASKING = 3


def needs_approval(
    tx: Transaction, operation: Operation, step: Step, finds: Finds, names_itself: bool
) -> bool:
    """Whether neither the target nor a lookup would recognise a forgotten send of this step.

    A lookup by id and a resend contract recognise only a send that was made under the same
    idempotency key. So they count only if the journal knows every key that was used, and the same
    call was made under no other. Otherwise a lookup can still find the effect, and is tried first.

    It is asked before a resend too: the target's memory of the key runs from the forgotten send.
    """
    latest = tx.cache.quarantine
    if latest is None or not _applies(tx, operation):
        return False
    keyed, forgotten_id = operation.key_digest is not None, _forgotten_twin(tx, operation)
    no_other_id = keyed and latest.knows_every_key and forgotten_id in (None, operation.id)
    if step.resend == "always" and (no_other_id or not names_itself):
        return False
    from_ms = tx.cache.skew.earliest(latest.forgotten_from_ms, latest.skew)
    oldest_ms = tx.now_ms + step.timeout_ms - from_ms
    if no_other_id and oldest_ms < (step.resend_within_ms or 0):
        return False
    if finds == "nothing" or (finds == "by_id" and not keyed):
        return True
    recognises = finds == "by_content" or no_other_id
    lookup = step.last_lookup
    if lookup is None or not step.lookup_answered:
        return step.lookups >= _LOOKUPS_BEFORE_ASKING or (
            bool(step.unknown_attempts) and not recognises
        )
    landed_by_ms = latest.at_ms + step.timeout_ms + (step.absent_after_ms or 0)
    too_early = lookup.began_ms < lookup.skew.latest(landed_by_ms, latest.skew)
    return not recognises or (forgotten_id is not None and too_early)


def may_repeat_forgotten(
    tx: Transaction, draft: Operation, alias: Operation, key: str | None
) -> bool:
    """Whether a send that the journal has forgotten may have made this new call's effect."""
    latest = tx.cache.quarantine
    if latest is None or draft.kind == "read" or not latest.lasts_at(tx.now):
        return False
    holder_id = None if key is None else tx.key_holder(dedup_keys.idempotency_key(draft, key))
    if not latest.knows_every_key or (holder_id and holder_id.startswith(dedup_keys.FORGOTTEN)):
        return True
    return any(_forgotten_twin(tx, each) for each in (draft, alias))


def may_have_been_answered(tx: Transaction, operation: Operation) -> bool:
    """Whether the journal may have forgotten that it ended, and that its caller was told so."""
    latest = tx.cache.quarantine
    if latest is None:
        return False
    return operation.number < latest.first_seq or operation.created_ms < latest.at_ms


def inherit_twin(tx: Transaction, draft: Operation, alias: Operation) -> None:
    """A change to `redact` changes a call's digest, and must not hide its forgotten twin."""
    if tx.cache.quarantine and (twin := tx.key_holder(forgotten_key(dedup_keys.identity(alias)))):
        tx.set_key(forgotten_key(dedup_keys.identity(draft)), twin)


def forgotten_key(identity_key: str) -> str:
    """Names a forgotten call for good. The identity itself passes to the next call admitted."""
    return dedup_keys.digest("forgotten", identity_key)


def _forgotten_twin(tx: Transaction, operation: Operation) -> str | None:
    """The id of the same call, or of one with the same effect key, in the forgotten interval."""
    holders = (
        tx.key_holder(forgotten_key(dedup_keys.identity(operation))),
        operation.earlier_identical,
    )
    found = (each for each in holders if each and each.startswith(dedup_keys.FORGOTTEN))
    return next((each.removeprefix(dedup_keys.FORGOTTEN) for each in found), None)


def wait_for_lookup(tx: Transaction, operation: Operation, step: Step, finds: Finds) -> Wait | None:
    if finds == "nothing" or step.unknown_attempts or not _applies(tx, operation):
        return None
    if step.lookup_answered or step.lookups >= _LOOKUPS_BEFORE_ASKING:
        return None
    message = f"{cause(tx)}, so step {step.name} is looked for before it is sent"
    return Wait("lookup", (Reason("lookup_first", message),))


def only_lost_key(tx: Transaction) -> bool:
    latest = tx.cache.quarantine
    return latest is not None and latest.only_lost_key


def cause(tx: Transaction) -> str:
    return quarantine.what_befell(only_lost_key(tx))


def _applies(tx: Transaction, operation: Operation) -> bool:
    latest = tx.cache.quarantine
    if latest is None or operation.kind == "read":
        return False
    # One that was admitted in the period stays under it, however long it then waits.
    came_after = operation.number > latest.first_seq if latest.first_seq else not operation.restored
    return came_after and latest.is_cautious_of(operation.created_ms, operation.skew)
