"""Short scripts that reach, every time, what seeds reach seldom.

Each names the effects that the target must end with. None asserts anything as it runs, so that it
can also be played against broken code, where an invariant has to notice.
"""

import asyncio
from functools import partial
from math import inf

from effectgate.engine import operator_actions
from effectgate.engine.proposals import Proposal
from effectgate.interface import controls
from tests.simulation import configs, questions, restores
from tests.simulation.outages import Outage, Weather
from tests.simulation.people import ROOT
from tests.simulation.scripts import BOT, VAL, always, until

ANN = ("ann", "acme")
SCENES = {}
_PAST_THE_WINDOW_S = configs.REPEAT_WINDOW_MS / 1000 + 1


def scene(*effects):
    def register(script):
        async def play(world, people):
            always(world)
            while len(world.serving()) < world.size:
                await asyncio.sleep(0.1)
            world.chance.struck.clear()
            try:
                async with asyncio.timeout(30):
                    await script(Stage(world, people))
            except TimeoutError:
                world.unmet.append(f"the scene {script.__name__} did not reach its end")

        SCENES[script.__name__] = (play, list(effects))
        return play

    return register


class Stage:
    def __init__(self, world, people):
        self.world, self.people, self.act = world, people, people.act
        self.faults = partial(always, world)

    async def call(self, tool, *faults, who=BOT, wait_s=2, name="a", amount=10, **named):
        """The operation that the caller is told of, whether in an answer or a refusal."""
        await asyncio.sleep(0.002)  # so that it is plainly later than the last answer
        self.faults(*faults)
        proposal = Proposal(tool, {"name": name, "amount": amount, "region": "eu"}, **named)
        await self.people.propose(who, proposal, wait_s)
        told_of = self.world.calls[-1].operation_id
        return told_of and self.world.store.operation(told_of)

    async def until(self, operation, holds):
        """Or until it has ended, as it may too soon when a rule is missing."""
        return await until(self.world, operation, lambda op: op.ending or holds(op))

    async def ended(self, operation):
        return await self.until(operation, lambda op: op.handoff)

    async def at_work(self, tool):
        """A call that gets a 503, and takes effect at the last moment that its step allows."""
        operation = await self.call(tool, "busy but at work", wait_s=0)
        await self.until(operation, lambda _: self.world.target.effects)
        (effect,) = self.world.target.effects
        effect.lands_ms = effect.shows_ms = effect.request.lands_by_ms - 10
        self.faults()
        return await self.until(operation, lambda op: op.state == "outcome_unknown")

    async def between_steps(self, amount=10):
        """Its first step has applied, the target has refused its second, and it is handed off."""
        operation = await self.call("ship", amount=amount, wait_s=0)
        if amount > 100:
            await self.act(VAL, "approve", operation)
        await self.until(operation, lambda _: self.world.target.effects)
        self.faults("rejected")
        operation = await self.ended(operation)
        self.faults()
        return operation

    async def asking(self, tool, who=BOT, amount=10):
        """A call whose target has asked a question, which nobody has answered yet."""
        self.world.client = questions.CLIENT
        operation = await self.call(tool, who=who, amount=amount, wait_s=0)
        if amount > 100:
            await self.act(VAL, "approve", operation)
        return await self.until(operation, lambda op: op.question)

    async def answer(self, operation, who=BOT):
        await questions.answer(self.people, who, operation)

    async def left_read(self, tool):
        """A read whose caller stopped waiting before the answer came, at the one replica in use."""
        for each in self.world.serving()[1:]:
            each.serving = False
        operation = await self.call(tool, wait_s=0.0001)
        return await self.ended(operation)

    def back_up(self):
        return restores.back_up(self.world)

    async def restore(self, backup, how="journal restore"):
        """An operator releases the journal as soon as the replicas are back."""
        await asyncio.sleep(0.002)
        self.faults()
        restores.restore(self.world, backup, how)
        await self.world.restart()
        await self.people.release()

    def outage(self, kind, scope, for_s):
        now_s = self.world.clock.now_s
        self.world.target.outages.append(Outage(kind, scope, now_s, now_s + for_s))

    async def configure(self, **settings):
        """For every service. A fleet takes only settings that are stricter than it has."""
        self.world.weather = Weather(settings=settings)
        await self.world.restart()

    async def roll_out(self, variant):
        self.world.roll_out(variant)
        while any(each.variant != variant for each in self.world.serving()):
            await asyncio.sleep(0.01)


# Identical calls


@scene("open", "shut", "open")
async def on_off_on(stage):
    for tool in ("open", "shut", "open", "open"):
        await stage.call(tool)


@scene("open", "shut", "open")
async def on_off_on_by_two_agents(stage):
    for tool, who in ("open", BOT), ("shut", ANN), ("open", BOT):
        await stage.call(tool, who=who)


@scene("note", "note")
async def two_appends_made_twice(stage):
    for name in "abab":
        await stage.call("note", name=name)


@scene("note", "note")
async def append_repeated_on_purpose(stage):
    first = await stage.call("note")
    for _ in range(2):
        await stage.call("note", repeat_of=first.id)


@scene("note", "note", "mail")
async def old_repeat_asked_for_after_another_call(stage):
    first = await stage.call("note")
    await stage.call("note", repeat_of=first.id)
    await stage.call("mail")
    await stage.call("note", repeat_of=first.id)


@scene("note", "note")
async def repeat_asked_for_again_under_a_new_key(stage):
    first = await stage.call("note")
    for key in ("second", "third"):
        await stage.ended(await stage.call("note", repeat_of=first.id, key=key, wait_s=0))


@scene("undo", "flag")
async def same_call_while_its_result_still_holds(stage):
    for tool in ("undo", "flag", "undo"):
        await stage.call(tool)


@scene("undo")
async def same_call_while_its_result_is_hidden(stage):
    await stage.call("undo")
    stage.world.target.effects[0].shows_ms = inf
    await stage.call("undo")


@scene("mail", "mail")
async def caller_told_to_wait_comes_back_late(stage):
    """Its second call is a retry. It has the answer then, so its third is new."""
    await stage.call("mail", wait_s=0)
    await asyncio.sleep(_PAST_THE_WINDOW_S)
    for _ in range(2):
        await stage.call("mail")


@scene("undo", "flag")
async def caller_told_to_wait_goes_on_and_comes_back_late(stage):
    await stage.ended(await stage.call("undo", wait_s=0))
    await stage.call("flag")
    await asyncio.sleep(_PAST_THE_WINDOW_S)
    await stage.call("undo")


@scene("order")
async def caller_told_to_wait_comes_back_after_an_undoing_in_doubt(stage):
    operation = await stage.ended(await stage.call("order", wait_s=0))
    stage.faults("request lost")
    undoing = await stage.ended((await stage.act(ROOT, "compensate", operation)).operation)
    await stage.act(ROOT, "close", undoing)
    await asyncio.sleep(_PAST_THE_WINDOW_S)
    await stage.call("order", key="new")


@scene("open", "shut", "open")
async def on_off_on_without_waiting(stage):
    for tool in ("open", "shut", "open"):
        await stage.ended(await stage.call(tool, wait_s=0))


@scene("mail")
async def wait_runs_out_as_the_operation_ends(stage):
    async def commit(real, command, *more, **named):
        if type(command).__name__ == "OweAnswer":
            await asyncio.sleep(1)
        return await real(command, *more, **named)

    for each in stage.world.serving():
        each.runtime.commit = partial(commit, each.runtime.commit)
    await stage.call("mail", wait_s=1e-9)
    if not stage.world.calls[-1].told["terminal"]:
        await asyncio.sleep(_PAST_THE_WINDOW_S)
        await stage.call("mail")


@scene("ship", "ship")
async def caller_hangs_up_and_comes_back_late(stage):
    """The second step waits for the policy, for longer than the caller does."""
    calling = asyncio.ensure_future(stage.call("ship", wait_s=10))
    while not stage.world.target.effects:
        await asyncio.sleep(0.001)
    stage.world.policy_down_until_s = inf
    await calling
    await asyncio.sleep(0.5)
    stage.world.policy_down_until_s = 0
    await stage.ended(*stage.world.store.operations())
    await asyncio.sleep(_PAST_THE_WINDOW_S)
    await stage.call("ship")


@scene("mail")
async def same_key_once_the_grant_is_gone(stage):
    await stage.call("mail", who=ANN, key="key")
    await stage.roll_out("revoked")
    await stage.call("mail", who=ANN, key="key")


@scene("pay")
async def same_effect_key_once_the_target_has_moved(stage):
    await stage.call("pay")
    await stage.roll_out("moved")
    await stage.call("pay")


@scene("pop", "pop", "pop")
async def hinted_reads(stage):
    await stage.ended(await stage.call("pop", wait_s=0))
    await stage.call("pop")
    await stage.call("pop", "reply lost")
    await stage.people.ask(ROOT, "halt", {}, partial(controls.halt, reason="a test"))
    await stage.call("pop")


@scene("shut", "open")
async def tools_with_no_service_meet_on_a_resource(stage):
    await stage.at_work("shut")
    await stage.call("open")


# Errors and preconditions


@scene("note")
async def error_after_an_effect_with_no_lookup(stage):
    for _ in range(3):
        await stage.call("note", "conflict after the commit")


@scene("book")
async def error_after_an_effect_that_shows_late(stage):
    operation = await stage.call("book", "conflict after the commit", wait_s=0)
    await stage.until(operation, lambda _: stage.world.target.effects)
    stage.world.target.effects[0].shows_ms += configs.ABSENT_AFTER_MS - 50
    await stage.call("book")


@scene("book")
async def error_before_an_effect_then_the_call_again(stage):
    await stage.call("book", "conflict before the commit")
    await stage.call("book")


@scene("mail")
async def commit_that_is_not_confirmed(stage):
    await stage.call("mail", "commit unconfirmed")
    stage.faults()
    await stage.call("mail")


@scene()
async def precondition_lapses_after_a_429(stage):
    operation = await stage.call("flag", "throttled", "precondition lapses", wait_s=0)
    await stage.until(operation, lambda _: stage.world.target.requests)
    stage.faults()


@scene()
async def precondition_lapses_after_a_lost_request(stage):
    operation = await stage.call("shut", "request lost", "precondition lapses", wait_s=0)
    await stage.until(operation, lambda _: stage.world.target.requests)
    stage.faults()


# People


@scene("order")
async def finding_while_the_target_is_at_work(stage):
    await stage.act(ROOT, "resolve", await stage.at_work("order"), wait_s=1)


@scene("undo")
async def finding_during_a_slow_lookup(stage):
    """The lookup and the operator both look too soon. The finding arrives before the answer."""
    operation = await stage.call("undo", "reply lost", wait_s=0)
    await stage.until(operation, lambda _: stage.world.target.effects)
    (effect,), target = stage.world.target.effects, stage.world.target
    effect.shows_ms = inf
    await asyncio.sleep(configs.TIMEOUT_MS / 1000)

    def slowly(*arguments, real=target.read):
        target.read = real
        return *real(*arguments)[:2], configs.TIMEOUT_MS / 1000 - 0.01

    target.read = slowly
    await stage.until(operation, lambda _: target.read is not slowly)
    operation = stage.world.store.operation(operation.id)
    finding = asyncio.ensure_future(stage.act(ROOT, "resolve", operation))
    await asyncio.sleep(0.001)
    effect.shows_ms = 0
    await finding


@scene("flag", "flag")
async def finding_that_names_no_attempt_after_a_resend(stage):
    operation = await stage.call("flag", "error before the commit", wait_s=0)
    operation = await stage.until(operation, lambda op: op.state == "outcome_unknown")
    finding = partial(stage.people.operators.finding(operation), attempt_id=None)
    stage.faults("error after the commit")
    await stage.ended(operation)
    await asyncio.sleep(configs.TIMEOUT_MS / 1000)
    await stage.people.ask(ROOT, "resolve", operation, partial(finding, operation_id=operation.id))


@scene("ship", "ship")
async def second_step_done_by_hand(stage):
    """It is handed off while it may still be sent, as when its target moves and moves back."""
    operation = await stage.call("ship", wait_s=0)
    await stage.until(operation, lambda _: stage.world.target.effects)
    stage.world.policy_down_until_s = inf
    await stage.roll_out("moved")
    await stage.ended(operation)
    await stage.roll_out("base")
    stage.world.policy_down_until_s = 0
    await stage.people.finish_by_hand(await stage.act(ROOT, "accept", operation))


@scene("ship")
async def rejection_between_steps(stage):
    operation = await stage.between_steps(amount=300)
    operation = await stage.act(("vic", "acme"), "reject", operation)
    await stage.act(ROOT, "resume", operation)
    operation = await stage.until(operation, lambda op: op.wait and op.wait.on == "approval")
    await stage.act(BOT, "view", operation)
    await stage.act(ROOT, "close", operation)


@scene("open", "shut")
async def revalidation_after_a_later_change(stage):
    operation = await stage.call("open")
    await stage.call("shut")
    await stage.act(BOT, "revalidate", operation)


# Compensations


@scene("order", "undo")
async def compensation_while_the_target_is_at_work(stage):
    operation = await stage.at_work("order")
    while not await stage.act(BOT, "compensate", operation):
        await asyncio.sleep(0.1)


@scene("order", "flag")
async def compensation_after_a_later_change(stage):
    operation = await stage.call("order")
    await stage.call("flag", who=ANN)
    await stage.act(BOT, "compensate", operation, wait_s=2)


@scene("book", "free", "book", "free")
async def booking_again_after_a_compensation(stage):
    for key in ("first", "second"):
        operation = await stage.call("book", key=key)
        await stage.act(BOT, "compensate", operation, wait_s=2)
    await stage.call("book", key="first")


@scene("free", "book", "free")
async def undoing_made_before_the_original_was_sent(stage):
    booking = await stage.call("book", amount=300)
    freeing = await stage.call("free", amount=300)
    for each in freeing, booking:
        await stage.act(VAL, "approve", each, wait_s=2)
        await stage.ended(each)
    undoing = await stage.act(BOT, "compensate", booking, wait_s=2)
    await stage.act(VAL, "approve", undoing.operation)


@scene("book", "free")
async def compensation_that_was_already_made_as_a_call(stage):
    booking = await stage.call("book")
    await stage.call("free")
    await stage.act(BOT, "compensate", booking, wait_s=2)


# The database's clock


@scene("order")
async def clock_jumps_past_absent_after(stage):
    await stage.at_work("order")
    stage.world.clock.jump(configs.TIMEOUT_MS + configs.ABSENT_AFTER_MS + 100)


@scene("order")
async def clock_jumps_while_every_replica_is_down(stage):
    stage.world.on_one_host = True
    await stage.world.restart()
    await stage.at_work("order")
    stage.world.clock.jump(configs.TIMEOUT_MS + configs.ABSENT_AFTER_MS + 100)
    await stage.world.restart()


@scene("ship")
async def clock_goes_back_into_the_target_s_memory(stage):
    operation = await stage.call("ship", "reply lost", wait_s=0)
    await stage.until(operation, lambda _: stage.world.target.effects)
    stage.world.policy_down_until_s = inf
    stage.faults()
    await asyncio.sleep(configs.DEDUPLICATION_MS / 1000)
    stage.world.clock.jump(-configs.DEDUPLICATION_MS)
    await asyncio.sleep(0.6)
    stage.world.policy_down_until_s = 0
    await stage.act(ROOT, "resume", operation)
    await stage.ended(operation)


@scene()
async def clock_goes_back_to_before_an_approval_expired(stage):
    operation = await stage.call("mail", amount=300)
    halt = await stage.people.ask(ROOT, "halt", {}, partial(controls.halt, reason="a test"))
    verdict = {"manifest_digest": operation.manifest_digest, "decision": "approve"}
    approval = partial(
        operator_actions.approve, operation_id=operation.id, expires_in=500, **verdict
    )
    await stage.people.ask(VAL, "approve", operation, approval)
    await asyncio.sleep(0.6)
    stage.world.clock.jump(-3000)
    await stage.people.lift(halt["id"])
    await asyncio.sleep(1)
    await stage.act(BOT, "cancel", operation)


@scene("open", "shut")
async def clock_goes_back_while_two_calls_wait(stage):
    """The caller asked for both before either ended, so its third call is a retry of the first."""
    calls = [await stage.call(tool, amount=300, wait_s=0) for tool in ("open", "shut")]
    stage.world.clock.jump(-3000)
    await asyncio.sleep(0.6)
    for each in calls:
        await stage.act(VAL, "approve", each)
        await stage.ended(each)
    await stage.call("open", amount=300)


@scene("note")
async def clock_jumps_past_the_repeat_window(stage):
    await stage.call("note")
    stage.world.clock.jump(330_000)
    await asyncio.sleep(0.5)
    await stage.call("note")


@scene("order")
async def clock_jumps_while_a_result_must_hold(stage):
    operation = await stage.call("order", wait_s=0)
    await stage.until(operation, lambda op: op.probes)
    stage.world.clock.jump(600)
    await stage.act(ROOT, "resume", operation)
    await stage.ended(operation)


@scene("order")
async def clock_jumps_twice_before_a_replica_looks(stage):
    """Another replica records the first jump, which must not be taken to explain both."""
    operation = await stage.call("order", amount=300)
    owner = next(e for e in stage.world.serving() if e.runtime.lease.replica == operation.owner)
    others = [each for each in stage.world.serving() if each is not owner]
    await stage.act(VAL, "approve", operation)
    stage.faults("busy but at work")
    await stage.until(operation, lambda _: stage.world.target.effects)
    (effect,) = stage.world.target.effects
    effect.lands_ms = effect.shows_ms = effect.request.lands_by_ms - 10
    stage.faults()
    await stage.until(operation, lambda op: op.state == "outcome_unknown")
    owner.process.freeze()
    stage.world.clock.jump(600)
    while all(each.type != "clock_jumped" for each in stage.world.store.events):
        await asyncio.sleep(0.001)
    for each in others:
        each.crash()
    stage.world.clock.jump(1000)
    owner.process.thaw()


@scene("mail")
async def clock_goes_back_into_a_lease_that_was_ended(stage):
    world = stage.world
    late, *others = world.serving()
    late.process.freeze()
    await asyncio.sleep(2 * configs.LEASE_MS / 1000)
    world.clock.jump(-3 * configs.LEASE_MS)
    await asyncio.sleep(0.6)
    async with late._replica._leases._beating:  # its next heartbeat is slow to come
        late.process.thaw()
        for each in others:
            each.serving = False
        await stage.call("mail", key="key")
    for each in others:
        each.serving = True
    await asyncio.sleep(1)
    await stage.call("mail", key="key")


# Restores


@scene("mail")
async def forgotten_call_made_again_and_cancelled(stage):
    backup = stage.back_up()
    await stage.call("mail", key="first")
    await stage.restore(backup)
    await stage.act(BOT, "cancel", await stage.call("mail", key="first", wait_s=0))


@scene("mail")
async def forgotten_call_made_again_and_denied(stage):
    backup = stage.back_up()
    await stage.call("mail", who=ANN, key="first")
    await stage.restore(backup, "copy put back")
    await stage.roll_out("revoked")
    await stage.call("mail", who=ANN, key="first")


@scene("order")
async def forgotten_call_made_again_then_resolved_and_compensated(stage):
    """Both are refused, and neither refusal may say that nothing was applied."""
    backup = stage.back_up()
    operation = await stage.call("order", amount=300, key="first", wait_s=0)
    await stage.act(VAL, "approve", operation)
    await stage.ended(operation)
    await stage.restore(backup)
    operation = await stage.call("order", amount=300, key="first", wait_s=0)
    for action in ("resolve", "compensate", "cancel"):
        await stage.act(ROOT, action, operation)


@scene("pop")
async def forgotten_hinted_read_made_again(stage):
    backup = stage.back_up()
    await stage.call("pop", key="first")
    await stage.restore(backup)
    await stage.act(BOT, "cancel", await stage.call("pop", key="first", wait_s=0))


@scene("order")
async def forgotten_call_made_again_under_a_new_key(stage):
    backup = stage.back_up()
    await stage.call("order", key="first")
    await stage.restore(backup)
    await stage.act(BOT, "cancel", await stage.call("order", key="second"))


@scene("mail")
async def send_that_the_backup_has_forgotten(stage):
    operation = await stage.call("mail", "connection refused", wait_s=0)
    await stage.until(operation, lambda op: op.steps[0].attempts[0].outcome)
    backup = stage.back_up()
    stage.faults()
    await stage.ended(operation)
    await stage.restore(backup, "copy put back")


@scene("flag", "flag")
async def forgotten_repeat_then_the_call_again(stage):
    first = await stage.call("flag")
    backup = stage.back_up()
    await stage.call("flag", repeat_of=first.id)
    await stage.restore(backup)
    await stage.call("flag")


@scene("mail")
async def answer_that_the_backup_has_forgotten(stage):
    await stage.ended(await stage.call("mail", wait_s=0))
    backup = stage.back_up()
    await stage.call("mail")
    await stage.restore(backup)
    await stage.call("mail")


@scene("shut", "open")
async def restore_while_two_services_meet_on_a_resource(stage):
    await stage.at_work("shut")
    await stage.call("open", wait_s=0)
    await stage.restore(stage.back_up())


@scene("order")
async def clock_goes_back_between_a_backup_and_its_restore(stage):
    """The forgotten request lands as late as it may, and an operator looks too soon."""
    world = stage.world
    world.on_one_host = True
    await world.restart()
    operation = await stage.call("order", amount=300, wait_s=0)
    backup = stage.back_up()
    world.clock.jump(-3000)
    await asyncio.sleep(3.5)
    stage.faults("busy but at work")
    await stage.act(VAL, "approve", operation)
    await stage.until(operation, lambda _: world.target.effects)
    (effect,) = world.target.effects
    effect.lands_ms = effect.shows_ms = effect.request.lands_by_ms - 10
    stage.faults()
    await asyncio.sleep(0.02)
    restores.restore(world, backup, "journal restore")
    while not world.serving():
        await asyncio.sleep(0.01)
    await stage.act(ROOT, "resolve", world.store.operation(operation.id), wait_s=1)


@scene("order")
async def finding_about_a_forgotten_operation_that_was_made_again(stage):
    backup, target = stage.back_up(), stage.world.target
    operation = await stage.call("order", "error before the commit", key="first", wait_s=0)
    operation = await stage.until(operation, lambda op: op.state == "outcome_unknown")
    finding = partial(stage.people.operators.finding(operation), attempt_id=None)
    await stage.restore(backup)
    await asyncio.sleep(1)
    await stage.call("order", "conflict after the commit", "read fails", key="first", wait_s=0)
    await stage.until(operation, lambda op: op.wait and op.wait.on == "approval")
    await stage.act(VAL, "approve", operation)
    await stage.until(operation, lambda op: target.effects and op.state == "outcome_unknown")
    await stage.people.ask(ROOT, "resolve", operation, partial(finding, operation_id=operation.id))


# Outages


@scene(*["mail"] * 7)
async def outage_that_outlasts_every_deadline(stage):
    stage.outage("maintenance", "everything", 7)
    await asyncio.gather(*(stage.call("mail", name=name) for name in "abcdefg"))


@scene()
async def restore_in_an_outage(stage):
    """The time of a forgotten send is unknown, so no wait may be counted from it."""
    stage.world.on_one_host = True
    await stage.configure(breaker={"failures": 1, "pause": "200ms"})
    stage.outage("refused connections", "everything", 3)
    await stage.call("pay", wait_s=0.5)
    backup = stage.back_up()
    stage.world.clock.jump(330_000)
    await asyncio.sleep(0.5)
    await stage.call("note", "connection refused", wait_s=0)
    stage.world.clock.jump(-3000)
    await stage.restore(backup, "copy put back")
    await asyncio.sleep(3)
    await stage.ended(*stage.world.store.operations())


@scene("mail")
async def refusals_in_a_row(stage):
    for name in "abcdef":
        await stage.call("mail", "rejected", name=name)
    await stage.call("mail", name="g")


@scene()
async def call_that_is_always_throttled(stage):
    await stage.call("mail", "throttled")


@scene("note")
async def errors_of_one_tenant(stage):
    stage.outage("500", "one tenant's writes", 10)
    for name in "abcde":
        await stage.call("note", name=name)
    await stage.call("note", who=("bot", "globex"))


@scene("undo")
async def lookup_that_is_down_past_the_deadline(stage):
    stage.outage("503", "reads", 5)
    await stage.call("undo", "reply lost")
    await asyncio.sleep(5)


@scene(*["note"] * 6)
async def calls_that_outrun_the_pace(stage):
    await stage.configure(pace={"count": 2, "per": "1s"})
    await asyncio.gather(*(stage.call("note", name=name, wait_s=0) for name in "abcdef"))


@scene(*["note"] * 8)
async def paced_calls_whose_replicas_are_late(stage):
    await stage.configure(pace={"count": 3, "per": "300ms"})
    await asyncio.gather(*(stage.call("note", name=name, wait_s=0) for name in "abcdefgh"))
    for each in stage.world.serving():
        each.process.freeze()
        stage.world.outside.call_later(0.7, each.process.thaw)


@scene("mail", "mail")
async def retry_that_waits_for_its_budget_past_its_deadline(stage):
    await stage.configure(retry_budget={"ratio": 0, "minimum": 1, "per": "5s"})
    for name in "ab":
        operation = await stage.call("mail", "connection refused", name=name, wait_s=0)
        await stage.until(operation, lambda op: op.steps[0].attempts and not op.steps[0].in_flight)
        stage.faults()
        await stage.ended(operation)


@scene("mail")
async def clock_jumps_past_the_end_of_a_halt(stage):
    stage.world.on_one_host = True
    await stage.world.restart()
    operation = await stage.call("mail", amount=300, wait_s=0)
    await stage.people.halt(ROOT, 5000, service="post")
    stage.world.clock.jump(330_000)
    await stage.act(VAL, "approve", operation)
    await stage.ended(operation)


@scene("undo", "undo")
async def results_that_keep_turning_out_wrong(stage):
    await stage.configure(halt_after={"validation_failures": 2, "per": "10s"})
    for name in "ab":
        await stage.ended(await stage.call("undo", "wrong effect", name=name))
    await stage.call("undo", name="c", who=("bot", "globex"))


# Requests for input


@scene("mail")
async def question_that_others_try_to_answer(stage):
    operation = await stage.asking("mail")
    others = ("opal", "acme"), ROOT, ("bot", "globex"), ANN
    await asyncio.gather(*(stage.answer(operation, who) for who in others))
    await asyncio.gather(stage.answer(operation), stage.answer(operation))
    await stage.ended(operation)


@scene()
async def answer_after_a_halt(stage):
    operation = await stage.asking("mail")
    await stage.people.halt(ROOT, service="post")
    await stage.answer(operation)
    await stage.ended(operation)


@scene()
async def answer_after_a_cancellation(stage):
    operation = await stage.asking("mail")
    await stage.act(BOT, "cancel", operation)
    await stage.answer(operation)
    await stage.ended(operation)


@scene()
async def answer_after_a_grant_is_revoked(stage):
    operation = await stage.asking("mail", who=ANN)
    await stage.roll_out("revoked")
    await stage.answer(operation, ANN)
    await stage.ended(operation)


@scene()
async def answer_after_an_approval_is_withdrawn(stage):
    operation = await stage.asking("mail", amount=300)
    await stage.act(VAL, "withdraw", operation)
    await stage.answer(operation)
    await stage.ended(operation)


@scene()
async def answer_after_a_crash(stage):
    operation = await stage.asking("mail")
    await stage.world.restart()
    await stage.answer(operation)
    await stage.ended(operation)


@scene("pop")
async def read_that_is_picked_up(stage):
    await stage.left_read("pop")
    await stage.call("pop")


@scene("pop", "mail", "pop")
async def read_that_is_not_picked_up_after_a_change(stage):
    await stage.left_read("pop")
    await stage.call("mail")
    await stage.call("pop")
