"""What a send must wait for after a restore, when it might repeat one that was forgotten."""

from typing import Literal, TypeAlias

from effectgate_journal.holds import resource_key
from effectgate_journal.ledger import Ledger
from effectgate_journal.operation import Operation, Reason, Step, Wait
from effectgate_journal.states import State

Finds: TypeAlias = Literal["nothing", "by_id", "by_content"]
"""How a step's lookup recognises its effect: by the operation's id, or by the arguments."""

_LOOKUPS_BEFORE_ASKING = 3


def needs_approval(ledger: Ledger, operation: Operation, step: Step, finds: Finds) -> bool:
    """Whether neither the target nor a lookup would recognise a forgotten send of this step.

    It is asked before a resend too: the target's memory of the key runs from the forgotten send.
    """
    latest = ledger.mirror.quarantine
    if latest is None or not _applies(ledger, operation) or step.resend == "always":
        return False
    same_id = operation.key_claim is not None  # only a key gives the id that it had before
    oldest_ms = ledger.now_ms + step.timeout_ms - latest.forgotten_from_ms
    if same_id and oldest_ms < (step.resend_within_ms or 0):
        return False
    blind = not step.lookup_answered and step.lookups >= _LOOKUPS_BEFORE_ASKING
    return blind or finds == "nothing" or (finds == "by_id" and not same_id)


def wait_for_lookup(ledger: Ledger, operation: Operation, step: Step, finds: Finds) -> Wait | None:
    if finds == "nothing" or step.doubts or not _applies(ledger, operation):
        return None
    if step.lookup_answered or step.lookups >= _LOOKUPS_BEFORE_ASKING:
        return None
    message = f"the journal was restored, so step {step.name} is looked for before it is sent"
    return Wait("lookup", (Reason("lookup_first", message),))


def _applies(ledger: Ledger, operation: Operation) -> bool:
    latest = ledger.mirror.quarantine
    if latest is None or operation.kind == "read":
        return False
    return latest.is_cautious_of(operation.created_ms)


def wait_among_doubted(ledger: Ledger, operation: Operation) -> Wait | None:
    """A restore made holders of all that were queued. They must still take turns at the target."""
    if not operation.doubted:
        return None
    service, group = operation.service, operation.group
    rivals = ledger.mirror.holds[service].on_resource.get(resource_key(operation) or "", {})
    if any(
        each.holds_resource and each.group != group and each.number < operation.number
        for each in rivals.values()
    ):
        reason = Reason("resource_busy", "an earlier unsettled operation holds its resource")
        return Wait("predecessor", (reason,))
    limits, seats = ledger.limits(service), ledger.mirror.seats.values()
    flying = [each for each in seats if each.service == service and each.state is State.IN_FLIGHT]
    counts = (
        (limits.max_concurrent, len(flying)),
        (limits.max_concurrent_per_tenant, sum(each.tenant == operation.tenant for each in flying)),
    )
    if any(most is not None and count >= most for most, count in counts):
        return Wait("predecessor", (Reason("slots_busy", "every slot that it may use is in use"),))
    return None
