"""Stage 1: may this call become an operation?

`admit` first recognises a call that was made before. A new call must then pass `ADMISSION_CHECKS`.
Each check raises `Refused`, which leaves no operation and uses up no key.
"""

from collections.abc import Callable
from dataclasses import dataclass

from msgspec.structs import replace

from effectgate_journal.errors import Refused
from effectgate_journal.model import dedup_keys
from effectgate_journal.model.halts import Halt
from effectgate_journal.model.holds import as_active, locks_of
from effectgate_journal.model.lease import Lease
from effectgate_journal.model.operation import Operation, Reason
from effectgate_journal.rules import (
    breaker,
    duplicates,
    follow_ups,
    objections,
    pace,
    picking_up,
    post_restore,
    value_windows,
)
from effectgate_journal.rules.attempt import approval_wait, least_approvals
from effectgate_journal.rules.view import JournalView

MOST_WAITING = 10_000
"""Of one service's operations that wait outside its queue, for example for an approval."""


class BudgetExhausted(Refused):
    def __init__(self, reason: Reason) -> None:
        super().__init__(reason.code, f"{reason.message}. It has been handed to an operator")
        self.reason = reason


@dataclass(frozen=True, slots=True)
class Proposal:
    call: duplicates.Candidate
    lease: Lease
    is_authorized: bool
    """The policy allows its first attempt now."""
    fits_in_memory: bool
    """False if the gateway can hold no more large arguments."""
    why_approval: tuple[Reason, ...] = ()


@dataclass(frozen=True, slots=True)
class NewCall:
    proposal: Proposal
    draft: Operation
    """The operation as it will be recorded."""
    predecessor: Operation | None
    """The operation that it repeats or compensates."""


def admit(journal: JournalView, proposal: Proposal) -> duplicates.Same | NewCall:
    """The earlier operation that answers this call, or else the new one. Raises `Refused`."""
    call = proposal.call
    if halt := journal.revocation(call.draft.proposer, call.draft):  # not even a replay, then
        raise _halted(journal, halt)
    found: duplicates.Same | duplicates.New = duplicates.New()
    if call.draft.kind == "mutation":
        found = duplicates.by_key(journal, call) or duplicates.by_content(journal, call)
    if isinstance(found, duplicates.Same):
        return found
    if same := picking_up.unheard_read(journal, call):
        return same
    new = NewCall(proposal, _linked_to_earlier_calls(journal, proposal, found), found.predecessor)
    for check in ADMISSION_CHECKS:
        check(journal, new)
    return new


def is_not_halted(journal: JournalView, new: NewCall) -> None:
    if halt := journal.halt_on(new.draft):
        raise _halted(journal, halt)


def _halted(journal: JournalView, halt: Halt) -> Refused:
    ends_ms = halt.ends_ms(journal.cache.skew)
    left_ms = None if ends_ms is None else max(ends_ms - journal.now_ms, 0)
    return Refused("halted", halt.as_reason.message, retry_after_ms=left_ms)


def journal_is_not_quarantined(journal: JournalView, new: NewCall) -> None:
    if new.draft.kind == "mutation" and (quarantine := journal.quarantine()):
        raise Refused("quarantined", quarantine.as_reason.message)


def lease_is_held(journal: JournalView, new: NewCall) -> None:
    journal.require_lease(new.proposal.lease)


def predecessor_can_be_followed(journal: JournalView, new: NewCall) -> None:
    draft, original = new.draft, new.predecessor
    if original is None:
        return
    if not original.may_have_effect:
        message = f"operation {original.id} is {original.state} and has no effect on record"
        raise Refused("wrong_state", message, operation_id=original.id)
    follow_ups.refuse_if_accepted(original, draft.proposer)
    if draft.compensates and not draft.forced:
        follow_ups.refuse_if_it_may_land(journal, original)
        if overtaken := follow_ups.overtaken(journal, draft, original):
            raise Refused("wrong_state", overtaken.message, operation_id=original.id)
    if not original.ending and (rivals := follow_ups.unsettled_follow_ups(journal, original)):
        message = f"operation {rivals[-1].id} has taken over from {original.id} and is not settled"
        raise Refused("wrong_state", message, operation_id=rivals[-1].id)


def task_has_budget(journal: JournalView, new: NewCall) -> None:
    task = journal.task(new.draft.task_id) if new.draft.task_id else None
    if task is None or follow_ups.is_exempt_from_budget(journal, new.draft):
        return
    if task.state in ("cancelled", "accepted"):
        raise Refused("wrong_state", f"task {task.id} is {task.state}, and accepts no new calls")
    if lack := task.lacks_for_operation(new.draft.cost, journal.now_ms):
        raise BudgetExhausted(lack)


def resource_is_not_held_under_another_digest(journal: JournalView, new: NewCall) -> None:
    """A change to `redact` can change a resource's digest, and with it the lock that it takes."""
    locks = locks_of(new.proposal.call.alias) if new.draft.kind == "mutation" else ()
    if any(journal.cache.resources.holders(lock) for lock in locks):
        message = "an operation from before `redact` was changed still holds this resource"
        raise Refused("wrong_state", message, retry_after_ms=1000)


def fits_the_service_limits(journal: JournalView, new: NewCall) -> None:
    service = new.draft.service
    if new.draft.kind == "read" or not (windows := journal.limits(service).windows):
        return
    active = as_active(new.draft)
    for window in windows:
        if window.by is None and not journal.fits_window(window, active):
            raise Refused(
                "limit_exceeded",
                f"this call would exceed service {service}'s limit: {window.description}",
                retry_after_ms=journal.window_frees_in_ms(service, window),
            )
    if service in journal.cache.groupings:
        value_windows.check(journal, new.draft)


def has_a_place_to_wait(journal: JournalView, new: NewCall) -> None:
    """An operation that may be sent waits in the queue. Any other waits outside it."""
    draft = new.draft
    is_outside = not new.proposal.is_authorized or draft.wait is not None
    if draft.kind == "read":
        reads = (
            e for e in journal.cache.unsettled.values() if e.read and e.service == draft.service
        )
        is_full = is_outside and sum(1 for _ in reads) >= MOST_WAITING
    else:
        limits, holds = journal.limits(draft.service), journal.cache.holds[draft.service]
        is_full = is_outside and holds.count - holds.holding - len(holds.queue) >= MOST_WAITING
        if not draft.wait and len(holds.queue) >= limits.max_queued:
            traffic = journal.traffic(draft.service)
            is_full |= holds.obstacle(as_active(draft), limits) is not None
            if traffic.holds(draft.tenant):  # with no trial, the breaker would never close
                is_full |= not breaker.lacks_a_trial(journal, draft.service)
            is_full |= not pace.may_send(traffic, limits, draft, journal.now_ms)
    if is_full:
        message = f"too many operations are already waiting for service {draft.service}"
        raise Refused("queue_full", message, retry_after_ms=1000)


def arguments_fit_in_memory(journal: JournalView, new: NewCall) -> None:
    if not new.proposal.fits_in_memory:
        message = "too many operations with large arguments are not settled yet"
        raise Refused("queue_full", message, retry_after_ms=1000)


ADMISSION_CHECKS: tuple[Callable[[JournalView, NewCall], None], ...] = (
    is_not_halted,
    journal_is_not_quarantined,
    lease_is_held,
    predecessor_can_be_followed,
    task_has_budget,
    resource_is_not_held_under_another_digest,
    fits_the_service_limits,
    has_a_place_to_wait,
    arguments_fit_in_memory,
)


def _linked_to_earlier_calls(
    journal: JournalView, proposal: Proposal, found: duplicates.New
) -> Operation:
    """The draft with what it inherits: objections, shared holds and any need for an approval."""
    call, original = proposal.call, found.predecessor
    draft = objections.after_work_by_hand(objections.inherited(journal, call.draft), original)
    draft = replace(
        draft,
        owner=proposal.lease.replica,
        repeat_of=draft.repeat_of if original else None,
        effect_key=None if found.outside_effect_key else draft.effect_key,
        key_digest=None if call.key is None else dedup_keys.idempotency_key(draft, call.key),
        earlier_identical=found.earlier_identical,
        hold_group=original.group if original and not original.ending else None,
    )
    draft = post_restore.marked_if_it_may_repeat(journal, draft, call.alias, call.key)
    required = max(draft.approvals_required, least_approvals(draft))
    if not required:
        return draft
    wait = approval_wait(0, required, why=proposal.why_approval)
    is_owed = draft.known_by_content or (draft.only_reads and call.key is None)
    return replace(draft, approvals_required=required, wait=wait, answer_owed=is_owed)
