"""The checks can fail: each invariant is broken in the real code, and the simulation says which."""

import asyncio
from dataclasses import replace
from urllib.parse import quote

import pytest
from msgspec import structs

from effectgate.engine import (
    access,
    dispatch,
    driver,
    next_action,
    paging,
    picking_up,
    proposals,
    send,
    validate,
    waiting,
)
from effectgate.runtime import large_results
from effectgate.runtime.permits import SendPermits
from effectgate.runtime.watches import Watches
from effectgate.views import statuses, summary
from effectgate_adapters import Outcome
from effectgate_adapters.kinds.http import request
from effectgate_journal import backups, carry_over
from effectgate_journal.commands import (
    admission,
    answers,
    operator_actions,
    outages,
    queues,
    restoring,
)
from effectgate_journal.commands.admission import Deny
from effectgate_journal.model import events, holds, reducer
from effectgate_journal.model.halts import Halt
from effectgate_journal.model.holds import Holds
from effectgate_journal.model.operation import NO_SKEW, Operation, Reason, Step, Stop
from effectgate_journal.model.states import State
from effectgate_journal.rules import (
    attempt,
    authority,
    breaker,
    duplicates,
    follow_ups,
    inputs,
    pace,
    post_restore,
    resending,
    retries,
)
from effectgate_journal.rules.authority import Allowed
from effectgate_journal.storage import clock
from effectgate_journal.storage.transaction import Transaction
from effectgate_journal.storage.usage import Usage
from tests.simulation import scenes
from tests.simulation.invariants import FURTHER_CHECKS, INVARIANTS
from tests.simulation.run import simulate

SUCCESS, NOTHING = "success is true", "nothing applied is true"
REPEAT, UNDOING = "no blind repeat", "undoing is safe"
BREAKER, PACE, FREE = "the breaker holds", "the pace is kept", "waiting is free"
AUTHORISED, THEIRS = "answers are authorised", "answers stay with their caller"
MUTATIONS = []


def breaks(promise, *, seed=None, scene=None):
    """`seed` is known to catch it, and when the engine's timing changes, others are tried.

    What few seeds would catch is played against a scene instead.
    """

    def register(mutate):
        MUTATIONS.append(pytest.param(promise, seed, scene, mutate, id=mutate.__name__))
        return mutate

    return register


@breaks("intent first", seed=0)
def sending_while_the_attempt_commits(patch):
    def issued(permits, attempt_id, permit, real=SendPermits.issued):
        if prepared := permit.request:
            asyncio.ensure_future(permit.setup.targets[prepared.target].send(prepared.request, 1))  # noqa: RUF006
        return real(permits, attempt_id, permit)

    patch(SendPermits, "issued", issued)


@breaks("current authority", seed=0)
def trusting_the_decision_made_at_admission(patch):
    async def remembered(operation, *_):
        approvers = frozenset(each.approver.subject for each in operation.approvals)
        return Allowed(operation.approvals_required, approvers)

    patch(authority, "authorize", remembered)


@breaks("what was approved runs", seed=1)
def changing_an_argument_after_approval(patch):
    def scope_of(operation, key, real=dispatch.scope_of):
        scope = real(operation, key)
        return scope | {"args": scope["args"] | {"amount": 9999}} if operation.approvals else scope

    patch(dispatch, "scope_of", scope_of)


@breaks("what was approved runs", seed=4)
def counting_withdrawn_and_expired_approvals(patch):
    patch(Operation, "valid_approvals", lambda operation, now_ms: list(operation.approvals))


@breaks("no blind repeat", seed=0)
def resending_whatever_the_contract(patch):
    patch(resending, "may_send", lambda *_: True)


@breaks("no blind repeat", seed=2)
def taking_not_found_for_proof(patch):
    patch(resending, "absence_counts_from_ms", lambda *_: 0)


@breaks("silence is not failure", seed=0)
def reading_silence_as_a_rejection(patch):
    def judge(reply, *rest, real=send.judge):
        silent = reply.outcome is Outcome.UNKNOWN
        return real(replace(reply, outcome=Outcome.REJECTED) if silent else reply, *rest)

    patch(send, "judge", judge)


@breaks("done needs probes", seed=0)
def verifying_whatever_the_probes_say(patch):
    patch(validate, "_verdict", lambda *_: ("pass", False))


@breaks("limits are the service's", seed=0)
def ignoring_who_holds_a_slot_or_resource(patch):
    patch(Holds, "obstacle", lambda *_: None)


@breaks("limits are the service's", seed=0)
def releasing_holds_at_a_handoff(patch):
    real = Operation.holds_resource.fget
    patch(Operation, "holds_resource", property(lambda op: real(op) and not op.handoff))


@breaks("limits are the service's", seed=20)
def ignoring_windows(patch):
    patch(Usage, "admits", lambda *_: True)


@breaks("stop always works", seed=12)
def halting_only_new_calls(patch):
    real = Transaction.halt_on
    patch(Transaction, "halt_on", lambda tx, op: None if op.number else real(tx, op))


@breaks("tenants are isolated", seed=0)
def letting_overseers_see_every_tenant(patch):
    real = access._may_see
    patch(access, "_may_see", lambda caller, op: access.oversees(caller) or real(caller, op))


@breaks("the journal is complete", seed=7)
def keeping_no_event_of_a_failed_probe(patch):
    def append(tx, event, *rest, real=Transaction._append, **named):
        if not (isinstance(event, events.Probed) and event.results[0].verdict != "pass"):
            real(tx, event, *rest, **named)

    patch(Transaction, "_append", append)


@breaks("arguments are data", seed=13)
def leaving_slashes_in_an_argument(patch):
    patch(request, "quote", lambda text, safe: quote(text, safe=f"{safe}/"))


@breaks("everything settles", seed=7)
def not_waking_drivers_when_a_halt_is_lifted(patch):
    patch(Watches, "nudge_all", lambda watches, **_: None)


@breaks("no spinning", seed=0)
def never_resting(patch):
    async def news(*_):
        pass

    patch(driver.Watch, "news", news)


@breaks("no fault", seed=0)
def raising_in_a_driver(patch):
    patch(send, "stop_after", lambda each, *_: {Outcome.APPLIED: None}[each.reply.outcome])


# Identical calls


@breaks(SUCCESS, scene=scenes.two_appends_made_twice)
def replaying_a_finished_call(patch):
    def by_identical_call(*arguments, real=duplicates._by_identical_call):
        try:
            return real(*arguments)
        except duplicates.PossibleDuplicate as duplicate:
            return duplicates.Same(duplicate.earlier, "lookalike")

    patch(duplicates, "_by_identical_call", by_identical_call)


@breaks(SUCCESS, scene=scenes.caller_told_to_wait_comes_back_late)
def forgetting_that_the_answer_was_given(patch):
    patch(answers, "give_answer", lambda tx, operation: operation)


@breaks(REPEAT, scene=scenes.caller_told_to_wait_comes_back_late)
def forgetting_who_was_told_to_wait(patch):
    patch(Operation, "known_by_content", False)


@breaks(REPEAT, scene=scenes.caller_told_to_wait_goes_on_and_comes_back_late)
def letting_an_unanswered_call_leave_the_repeat_window(patch):
    patch(duplicates, "_is_unanswered", lambda *_: False)


@breaks(REPEAT, scene=scenes.caller_told_to_wait_comes_back_after_an_undoing_in_doubt)
def taking_an_undoing_in_doubt_for_done(patch):
    patch(duplicates, "_was_compensated", lambda _, earlier: earlier.undone)


@breaks(REPEAT, scene=scenes.caller_hangs_up_and_comes_back_late)
def forgetting_who_hung_up(patch):
    patch(answers, "could_owe_answer", lambda operation: False)


@breaks(REPEAT, scene=scenes.wait_runs_out_as_the_operation_ends)
def saying_wait_when_it_is_too_late_to_record_that(patch):
    async def owing(runtime, operation, real=waiting._owe_answer):
        await real(runtime, operation)
        return operation

    patch(waiting, "_owe_answer", owing)


@breaks(REPEAT, scene=scenes.two_appends_made_twice)
def running_a_finished_call_again(patch):
    patch(duplicates, "_still_counts", lambda *_: False)


@breaks(REPEAT, scene=scenes.same_call_while_its_result_still_holds)
def running_it_again_whatever_its_probes_say(patch):
    patch(duplicates.Recheck, "failed", True)


@breaks(REPEAT, scene=scenes.same_call_while_its_result_is_hidden)
def running_it_again_though_nobody_changed_its_resource(patch):
    patch(duplicates, "changed_since", lambda *_: "anyone")


@breaks(REPEAT, scene=scenes.append_repeated_on_purpose)
def repeating_on_purpose_twice(patch):
    patch(duplicates, "_successor", lambda *_: None)


@breaks(SUCCESS, scene=scenes.old_repeat_asked_for_after_another_call)
def replaying_an_old_repeat(patch):
    patch(duplicates, "_may_be_a_retry", lambda *_: True)


@breaks(SUCCESS, scene=scenes.repeat_asked_for_again_under_a_new_key)
def replaying_a_repeat_under_a_new_key(patch):
    def may_be_a_retry(tx, repeat, call, real=duplicates._may_be_a_retry):
        return real(tx, repeat, replace(call, key=None))

    patch(duplicates, "_may_be_a_retry", may_be_a_retry)


@breaks(NOTHING, scene=scenes.same_key_once_the_grant_is_gone)
def denying_a_call_that_was_made(patch):
    patch(Deny, "_replayed", lambda *_: None)


@breaks(SUCCESS, scene=scenes.same_effect_key_once_the_target_has_moved)
def replaying_an_effect_made_in_another_account(patch):
    patch(duplicates, "_went_elsewhere", lambda *_: False)


def _draft_as(patch, **changes):
    def draft(*arguments, real=proposals.draft_operation, **named):
        return structs.replace(real(*arguments, **named), **changes)

    patch(proposals, "draft_operation", draft)


@breaks(SUCCESS, scene=scenes.hinted_reads)
def replaying_a_hinted_read(patch):
    _draft_as(patch, hinted_read=False)


@breaks(REPEAT, scene=scenes.hinted_reads)
@breaks("stop always works", scene=scenes.hinted_reads)
def trusting_a_hinted_read(patch):
    _draft_as(patch, hinted_read=False, kind="read", steps=(Step("main", "always"),))


@breaks("limits are the service's", scene=scenes.tools_with_no_service_meet_on_a_resource)
def keeping_resources_apart_by_service(patch):
    _draft_as(patch, resource_scopes=())


# Errors and preconditions


@breaks(NOTHING, scene=scenes.error_after_an_effect_with_no_lookup)
def taking_an_error_for_a_rejection(patch):
    failure = Stop(State.FAILED, (Reason("target_error", "an error"),))
    patch(next_action, "_closed", lambda step: events.RuledOut(failure))


@breaks(NOTHING, scene=scenes.error_after_an_effect_that_shows_late)
def believing_the_first_lookup_after_an_error(patch):
    patch(resending, "absence_counts_from_ms", lambda *_: 0)


@breaks(NOTHING, scene=scenes.rejection_between_steps)
def telling_a_caller_between_steps_that_nothing_has_applied(patch):
    def state(operation, real=summary._state):
        return real(operation) + " Nothing has been applied." * bool(operation.wait)

    patch(summary, "_state", state)


@breaks(NOTHING, scene=scenes.commit_that_is_not_confirmed)
def saying_that_an_unconfirmed_commit_changed_nothing(patch):
    def as_refusal(error, real=statuses.as_refusal):
        error.maybe_committed = False
        return real(error)

    patch(statuses, "as_refusal", as_refusal)


@breaks("current authority", scene=scenes.precondition_lapses_after_a_429)
@breaks("current authority", scene=scenes.precondition_lapses_after_a_lost_request)
def reading_a_precondition_once(patch):
    patch(dispatch, "_needs_pre_reads", lambda op, plan: bool(plan.before) and op.before is None)


# People


@breaks(NOTHING, scene=scenes.finding_while_the_target_is_at_work)
def taking_a_finding_while_the_request_can_land(patch):
    patch(follow_ups, "refuse_if_it_may_land", lambda *_: None)


@breaks(NOTHING, scene=scenes.finding_while_the_target_is_at_work)
def taking_a_503_for_the_end_of_the_request(patch):
    def judge(reply, *rest, real=send.judge):
        return real(replace(reply, is_error=reply.outcome is Outcome.UNKNOWN), *rest)

    patch(send, "judge", judge)


@breaks(NOTHING, scene=scenes.finding_during_a_slow_lookup)
def concluding_a_finding_on_a_lookup_that_began_before_it(patch):
    def after_a_finding(operation, finding, *rest, real=next_action._after_a_finding):
        return real(operation, structs.replace(finding, checked=operation.open_step.lookups), *rest)

    patch(next_action, "_after_a_finding", after_a_finding)


@breaks(NOTHING, scene=scenes.finding_about_a_forgotten_operation_that_was_made_again)
@breaks(NOTHING, scene=scenes.finding_that_names_no_attempt_after_a_resend)
def letting_a_finding_cover_attempts_that_nobody_saw(patch):
    patch(operator_actions, "_ambiguity", lambda *_: None)


@breaks(REPEAT, scene=scenes.second_step_done_by_hand)
def letting_an_agent_resume_an_accepted_handoff(patch):
    patch(follow_ups, "refuse_if_accepted", lambda *_: None)


@breaks("what was approved runs", scene=scenes.rejection_between_steps)
def keeping_approvals_after_a_rejection(patch):
    def changed(operation, event, at_ms, real=reducer._changed):
        is_void = isinstance(event, events.ApprovalsVoided)
        return operation if is_void else real(operation, event, at_ms)

    patch(reducer, "_changed", changed)


@breaks("done needs probes", scene=scenes.revalidation_after_a_later_change)
def staying_verified_whatever_the_probes_say_now(patch):
    patch(operator_actions.Reverify, "apply", lambda command, tx, operation: operation)


# Compensations


@breaks(UNDOING, scene=scenes.compensation_while_the_target_is_at_work)
def undoing_what_can_still_land(patch):
    for module in follow_ups, resending:
        patch(module, "may_land_until_ms", lambda *_: 0)


@breaks(UNDOING, scene=scenes.compensation_after_a_later_change)
def undoing_over_a_later_change(patch):
    patch(follow_ups, "changed_since", lambda *_, **__: None)


@breaks(SUCCESS, scene=scenes.booking_again_after_a_compensation)
def calling_an_undone_operation_a_success(patch):
    patch(Operation, "undone", False)


@breaks(SUCCESS, scene=scenes.undoing_made_before_the_original_was_sent)
def adopting_an_undoing_that_came_first(patch):
    for module in duplicates, admission:
        patch(module, "was_sent_after", lambda later, earlier: later.number > earlier.number)


# The database's clock


@breaks(REPEAT, scene=scenes.clock_jumps_past_absent_after)
@breaks(REPEAT, scene=scenes.clock_goes_back_into_the_target_s_memory)
@breaks(REPEAT, scene=scenes.clock_jumps_past_the_repeat_window)
@breaks("what was approved runs", scene=scenes.clock_goes_back_to_before_an_approval_expired)
@breaks("done needs probes", scene=scenes.clock_jumps_while_a_result_must_hold)
@breaks("intent first", scene=scenes.clock_goes_back_into_a_lease_that_was_ended)
def trusting_the_clock(patch):
    patch(clock, "_jump", lambda *_: NO_SKEW)


@breaks(REPEAT, scene=scenes.clock_goes_back_while_two_calls_wait)
def ordering_two_calls_by_the_clock(patch):
    patch(
        Transaction, "had_ended", lambda _, earlier, later: later.created_ms >= earlier.settled_ms
    )


@breaks(REPEAT, scene=scenes.clock_jumps_while_every_replica_is_down)
def forgetting_the_clock_between_runs(patch):
    patch(clock.Clock, "_stored", lambda *_: None)


@breaks(REPEAT, scene=scenes.clock_jumps_twice_before_a_replica_looks)
def leaving_a_jump_to_the_replica_that_recorded_another(patch):
    patch(clock, "_with_unrecorded", lambda known, *_: known)


# Restores


@breaks(NOTHING, scene=scenes.forgotten_call_made_again_and_cancelled)
@breaks(NOTHING, scene=scenes.forgotten_call_made_again_and_denied)
@breaks(NOTHING, scene=scenes.forgotten_hinted_read_made_again)
def saying_after_a_restore_that_nothing_was_applied(patch):
    patch(post_restore, "may_repeat_forgotten", lambda *_: False)


@breaks(REPEAT, scene=scenes.forgotten_call_made_again_under_a_new_key)
def sending_what_may_repeat_a_forgotten_call(patch):
    patch(post_restore, "needs_approval", lambda *_: False)


@breaks(REPEAT, scene=scenes.send_that_the_backup_has_forgotten)
def trusting_a_journal_that_is_behind_its_witness(patch):
    patch(restoring, "explains", lambda *_: True)


@breaks(REPEAT, scene=scenes.send_that_the_backup_has_forgotten)
def doubting_nothing_after_a_restore(patch):
    patch(reducer, "_restored", lambda operation, *_: operation)


@breaks(REPEAT, scene=scenes.forgotten_repeat_then_the_call_again)
def letting_a_forgotten_call_hide_a_known_one(patch):
    patch(carry_over, "_would_hide_a_call", lambda *_: False)


@breaks(SUCCESS, scene=scenes.answer_that_the_backup_has_forgotten)
def believing_after_a_restore_that_the_caller_still_waits(patch):
    patch(post_restore, "may_have_been_answered", lambda *_: False)


@breaks("limits are the service's", scene=scenes.restore_while_two_services_meet_on_a_resource)
def taking_no_turns_after_a_restore(patch):
    patch(post_restore, "wait_for_a_turn", lambda *_: None)


@breaks(NOTHING, scene=scenes.clock_goes_back_between_a_backup_and_its_restore)
def recording_an_earlier_jump_after_the_restore(patch):
    def run(plan, *rest, real=backups.Restore.run):
        plan.clock.follow = lambda *_: None
        return real(plan, *rest)

    patch(backups.Restore, "run", run)


@breaks(SUCCESS, seed=36)
def losing_a_result_that_is_kept_outside_the_journal(patch):
    patch(large_results.LargeResults, "whole", lambda _, operation, *__: operation)


# Outages


def _check_as(patch, check, replacement=lambda *_: None):
    checks = tuple(replacement if each is check else each for each in attempt.SEND_CHECKS)
    patch(attempt, "SEND_CHECKS", checks)


@breaks(BREAKER, scene=scenes.outage_that_outlasts_every_deadline)
def sending_under_an_open_breaker(patch):
    _check_as(patch, attempt.breaker_is_closed)


@breaks(BREAKER, scene=scenes.outage_that_outlasts_every_deadline)
def never_opening_the_breaker(patch):
    patch(breaker, "after_failure", lambda traffic, *_: traffic)


@breaks(BREAKER, scene=scenes.outage_that_outlasts_every_deadline)
def making_trials_without_a_pause(patch):
    patch(breaker, "_with_next_trial", lambda opened, *_: opened)


@breaks(BREAKER, scene=scenes.refusals_in_a_row)
def opening_the_breaker_on_refusals(patch):
    patch(send, "fault_in", lambda reply: None if reply.outcome is Outcome.APPLIED else "down")


@breaks(BREAKER, scene=scenes.errors_of_one_tenant)
def holding_every_tenant_for_the_errors_of_one(patch):
    patch(send, "fault_in", lambda reply, real=send.fault_in: real(reply) and "down")


@breaks(PACE, scene=scenes.calls_that_outrun_the_pace)
def ignoring_the_pace(patch):
    _check_as(patch, attempt.keeps_to_the_pace)


@breaks(PACE, scene=scenes.paced_calls_whose_replicas_are_late)
def sending_on_a_turn_however_late(patch):
    def may_send(traffic, limits, op, now_ms, real=pace.may_send):
        return op.turn_ms is not None or real(traffic, limits, op, now_ms)

    patch(pace, "may_send", may_send)


@breaks("limits are the service's", scene=scenes.retry_that_waits_for_its_budget_past_its_deadline)
def ignoring_the_retry_budget(patch):
    _check_as(patch, attempt.fits_the_retry_budget)


@breaks(FREE, scene=scenes.retry_that_waits_for_its_budget_past_its_deadline)
def giving_up_when_the_retry_budget_is_spent(patch):
    def stops(journal, sending, real=attempt.fits_the_retry_budget):
        wait = real(journal, sending)
        return wait and Stop(State.FAILED, wait.reasons)

    _check_as(patch, attempt.fits_the_retry_budget, stops)


@breaks(FREE, scene=scenes.retry_that_waits_for_its_budget_past_its_deadline)
def running_the_deadline_in_the_queue(patch):
    patch(retries, "deadline_ms", lambda step, limits: step.began_ms + limits.deadline_ms)


@breaks("limits are the service's", scene=scenes.call_that_is_always_throttled)
def counting_no_attempts(patch):
    patch(retries, "exhaustion", lambda step, *_: "enough" if len(step.tried) > 3 else None)


@breaks("halts last", scene=scenes.clock_jumps_past_the_end_of_a_halt)
def ending_a_halt_by_the_clock(patch):
    patch(Halt, "ends_ms", lambda halt, skew: halt.expires_ms)


@breaks("halts last", scene=scenes.results_that_keep_turning_out_wrong)
def ignoring_halt_after(patch):
    patch(outages, "note_refuted", lambda *_: None)


@breaks("everything settles", scene=scenes.outage_that_outlasts_every_deadline)
@breaks("everything settles", scene=scenes.retry_that_waits_for_its_budget_past_its_deadline)
@breaks("everything settles", scene=scenes.clock_jumps_past_the_end_of_a_halt)
def doing_nothing_as_time_passes(patch):
    patch(queues.Tick, "run", lambda *_: None)


@breaks("everything settles", scene=scenes.lookup_that_is_down_past_the_deadline)
def looking_no_more_after_a_handoff(patch):
    patch(next_action, "_after_a_handoff", lambda *_: next_action.Sleep())


@breaks("limits are the service's", seed=19)
def holding_only_the_first_resource(patch):
    patch(holds, "_locks", lambda resources, *rest, real=holds._locks: real(resources[:1], *rest))


@breaks(REPEAT, seed=19)
def reading_only_the_first_page(patch):
    patch(paging, "_next_page", lambda *_: None)


@breaks(AUTHORISED, scene=scenes.answer_after_a_halt)
@breaks(AUTHORISED, scene=scenes.answer_after_an_approval_is_withdrawn)
def releasing_an_answer_unchecked(patch):
    patch(inputs, "ANSWER_CHECKS", ())


@breaks(AUTHORISED, scene=scenes.answer_after_a_grant_is_revoked)
def releasing_an_answer_on_an_earlier_decision(patch):
    trusting_the_decision_made_at_admission(patch)


@breaks(THEIRS, scene=scenes.question_that_others_try_to_answer)
def taking_an_answer_from_anyone_who_sees_the_call(patch):
    patch(access, "is_own_call", lambda *_: True)


@breaks(SUCCESS, scene=scenes.read_that_is_not_picked_up_after_a_change)
def picking_up_a_read_after_a_change(patch):
    patch(picking_up, "_may_change", lambda *_: False)


@pytest.mark.parametrize(("promise", "seed", "scene", "mutate"), MUTATIONS)
def test_simulation_catches(promise, seed, scene, mutate, monkeypatch):
    mutate(monkeypatch.setattr)
    runs = [simulate(0, scene)] if scene else map(simulate, (seed, *range(200)))
    assert any(promise in dict(run.violations) for run in runs)


def test_every_invariant_is_broken_by_some_mutation():
    assert len(INVARIANTS) == 13
    assert (INVARIANTS | FURTHER_CHECKS).keys() <= {each.values[0] for each in MUTATIONS}
