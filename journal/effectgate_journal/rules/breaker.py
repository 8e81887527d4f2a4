"""The circuit breaker: when a failing service's calls are held, and which one tests its recovery.

Each function takes the service's `Traffic` and gives it back as it should be afterwards.
"""

from collections.abc import Iterable, Iterator
from heapq import nsmallest
from operator import attrgetter

from msgspec.structs import replace

from effectgate_journal.model.holds import ActiveOperation, Lock
from effectgate_journal.model.limits import Breaker
from effectgate_journal.model.operation import Fault, Operation, Reason, Step, Wait
from effectgate_journal.model.states import State
from effectgate_journal.model.traffic import OpenBreaker, Traffic
from effectgate_journal.rules import resending
from effectgate_journal.rules.view import JournalView

_MOST_REMEMBERED = 32
_MOST_CANDIDATES = 32
_LONGEST_PAUSE_MS = 300_000
_TRIAL_PATIENCE_MS = 60_000
"""How long a chosen operation may take to send, before another is chosen."""
_MOST_EXCUSED: dict[Fault, int] = {"down": 50, "failing": 3}
"""A call that itself makes the target fail must run out of attempts, and soon."""


def wait(service: str) -> Wait:
    message = (
        f"service {service} has been failing, so its circuit breaker holds calls in a queue. "
        "They go out by themselves once it has recovered"
    )
    return Wait("queue", (Reason("breaker_open", message),))


def after_failure(
    traffic: Traffic, limits: Breaker, op: Operation, fault: Fault, now_ms: int
) -> Traffic:
    is_first, opened = not traffic.failures, traffic.breaker
    is_one_tenants = fault == "failing" and (is_first or traffic.tenant == op.tenant)
    spreads = traffic.tenant is not None and not is_one_tenants
    traffic = replace(traffic, tenant=op.tenant if is_one_tenants else None)
    if opened and spreads:  # the others neither inherit its long pause nor learn when it began
        afresh = OpenBreaker(now_ms, now_ms + limits.pause_ms)
        afresh = replace(afresh, trial=opened.trial, trial_tenant=opened.trial_tenant)
        return replace(traffic, breaker=afresh)
    if opened:
        if opened.trial != op.id:
            return traffic
        return replace(traffic, breaker=_with_next_trial(opened, limits, now_ms))
    failed = (*(each for each in traffic.failed if each != op.id), op.id)[-_MOST_REMEMBERED:]
    traffic = replace(traffic, failures=traffic.failures + 1, failed=failed)
    if traffic.failures < limits.failures:
        return traffic
    opened = OpenBreaker(now_ms, now_ms + limits.pause_ms)
    traffic = replace(traffic, burst_held_ms=None, burst_let_out_ms=None)
    return replace(traffic, breaker=opened, recovered_ms=None, recovered_tenant=None)


def after_answer(traffic: Traffic, op: Operation, now_ms: int) -> Traffic:
    """Only a trial closes it, since an answer to an earlier call may be older than the outage."""
    if traffic.breaker and traffic.breaker.trial != op.id:
        return traffic
    return closed(traffic, now_ms)


def closed(traffic: Traffic, now_ms: int) -> Traffic:
    if traffic.breaker:
        traffic = replace(traffic, recovered_ms=now_ms, recovered_tenant=traffic.tenant)
    return replace(traffic, failures=0, failed=(), tenant=None, breaker=None)


def after_trial_sent(traffic: Traffic, limits: Breaker, now_ms: int) -> Traffic:
    """Put the next trial off now, so that it stays put off if this one's reply is lost."""
    assert traffic.breaker
    opened = traffic.breaker
    trials = opened.trials + (not is_call_overdue(opened, now_ms))  # or reads would slow too
    opened = replace(opened, trials=trials, sent_after_ms=now_ms - opened.since_ms)
    return replace(traffic, breaker=_with_next_trial(opened, limits, now_ms))


def _with_next_trial(opened: OpenBreaker, limits: Breaker, now_ms: int) -> OpenBreaker:
    """Each real call may be lost, so they grow rarer. A short outage still ends promptly."""
    longest_ms = min(max(5 * limits.pause_ms, (now_ms - opened.since_ms) // 5), _LONGEST_PAUSE_MS)
    pause_ms = max(min(limits.pause_ms << min(opened.trials, 32), longest_ms), limits.pause_ms)
    return replace(opened, trial_due_ms=now_ms + pause_ms)


def is_trial(traffic: Traffic, op: Operation) -> bool:
    return op.on_trial and traffic.breaker is not None and traffic.breaker.trial == op.id


def is_call_overdue(opened: OpenBreaker, now_ms: int) -> bool:
    """A read may fail just because the call has not been made, so reads cannot hold it for good."""
    since_sent_ms = now_ms - opened.since_ms - opened.sent_after_ms
    return since_sent_ms >= max(opened.sent_after_ms, _LONGEST_PAUSE_MS)


def lacks_a_trial(journal: JournalView, service: str) -> bool:
    """Whether the target is due to be tested, and nothing in the queue can do it."""
    opened = journal.traffic(service).breaker
    if opened is None or not is_trial_due(journal, opened):
        return False
    return choose_trial(journal, service, journal.spare_retries(service) != 0) is None


def is_trial_due(journal: JournalView, opened: OpenBreaker) -> bool:
    if journal.now_ms < opened.trial_due_ms:
        return False
    active = journal.cache.unsettled.get(opened.trial or "")
    if active is None or active.queued:
        return True
    last = journal.operation(active.id)
    is_about_to = last.on_trial and not last.stop and last.open_step is not None
    is_prompt = abs(journal.now_ms - (last.turn_ms or 0)) < _TRIAL_PATIENCE_MS
    return not (active.state is State.IN_FLIGHT or (is_about_to and is_prompt))


def is_recoverable(op: Operation) -> bool:
    """Whether the gateway could go on by itself if the open step's request were lost."""
    step = op.steps[op.open_index]
    return op.hinted_read or step.resend != "never" or step.absent_after_ms is not None


def choose_trial(journal: JournalView, service: str, has_spare_retry: bool) -> Operation | None:
    """Tenants and calls take turns, so that no bad call stands for the service for good."""
    traffic, holds = journal.traffic(service), journal.cache.holds[service]
    opened, limits = traffic.breaker, journal.limits(service)
    assert opened
    # By then, any safe call that could get past its pre-reads would have been sent.
    takes_risks = is_call_overdue(opened, journal.now_ms - _TRIAL_PATIENCE_MS)
    # If arguments may be the cause, the oldest calls are likely the same as those that failed.
    newest_first = traffic.tenant is not None and opened.trials % 2 == 0

    def preference(op: Operation) -> tuple[bool, bool, bool, int, int, int]:
        step = op.steps[op.open_index]
        is_risky = not is_recoverable(op) or any(each.fault == "failing" for each in step.attempts)
        place = -op.number if newest_first else op.number
        again = op.tenant == opened.trial_tenant, op.id == opened.trial
        return *again, is_risky and not takes_risks, op.trials, len(step.attempts), place

    def may_send(op: Operation) -> bool:
        step = op.steps[op.open_index]
        return resending.may_send(step, journal.now, step.timeout_ms)

    ready = (
        each
        for each in sorted(holds.queue.values(), key=attrgetter("number"))
        if traffic.holds(each.tenant) and (has_spare_retry or not each.needs_retry_budget)
        if holds.has_room_for(each, limits)
    )
    firsts, last_tenant = list(_first_for_each_resource(ready)), opened.trial_tenant
    oldest = nsmallest(_MOST_CANDIDATES, firsts, key=lambda e: e.tenant == last_tenant)
    least_tried = nsmallest(_MOST_CANDIDATES, firsts, key=attrgetter("trials"))
    ids = dict.fromkeys(each.id for each in (*oldest, *least_tried, *firsts[-1:]))
    few = map(journal.operation, ids)
    return min(filter(may_send, few), key=preference, default=None)


def _first_for_each_resource(ready: Iterable[ActiveOperation]) -> Iterator[ActiveOperation]:
    taken: set[Lock] = set()
    for active in ready:
        if taken.isdisjoint(active.locks):
            yield active
        taken.update(active.locks)


def attempts_to_excuse(step: Step) -> tuple[str, ...]:
    excused = sum(each.excused for each in step.tried)
    ids: list[str] = []
    for each in step.tried:
        if each.fault and not each.excused and excused + len(ids) < _MOST_EXCUSED[each.fault]:
            ids.append(each.id)
    return tuple(ids)
