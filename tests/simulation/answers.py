"""What callers were told, held against what the target really did."""

import re

from tests.simulation import configs
from tests.simulation.timeline import NOTHING_APPLIED

_NEVER = re.compile(r"nothing was (applied|sent)|safe to propose|it changed nothing", re.I)
_NOT_YET = re.compile(r"nothing (has been|was) applied", re.I)
_WARNS = re.compile(r"the journal was restored, and the same call may have taken effect", re.I)
_NOT_MADE = re.compile(r"this call was not sent|this request changed nothing", re.I)


def success_is_true(story):
    for call in story.calls:
        life, told = story.lives.get(call.operation_id), call.told
        if life is None:
            continue
        is_done = call.is_success or told.get("verified")
        if is_done or "was applied, and verified" in told["summary"]:
            for step in configs.TOOLS[life.tool].steps:
                if _made_ms(story, life, step, call.told_ms) is None:
                    yield f"{call.id} was told that {life.id} worked, and step {step} had no effect"
        if call.is_success and life.made_by == call.id and told["result_omitted"]:
            yield f"{call.id} was told that {life.id} worked, and was not given its result"
        if is_done and (undoing := _undoing(story, life, call.at_ms)):
            yield f"{call.id} was told that {life.id} worked, after {undoing.id} had undone it"
        is_replay = call.is_success and call.action == "propose" and life.made_by != call.id
        if is_replay and (why := _not_its_own(story, call, life)):
            yield f"{call.id} was given the success of {life.id}, {why}"
        if call.is_success and call.action == "compensate" and not life.proposed.get("forced"):
            original = story.lives.get(call.about.id)
            (step,) = configs.TOOLS[life.tool].steps
            undone_ms = _made_ms(story, life, step, call.told_ms)
            effects = original.promised_effects if original and undone_ms else []
            if any(each.lands_ms > undone_ms for each in effects):
                yield f"{call.id} was told that {life.id} undid {original.id}, which came later"


def _made_ms(story, life, step, by_ms):
    """The last time at which the step is known to have had its effect, if it had by then."""
    tool, amount = configs.TOOLS[life.tool], life.arguments["amount"]
    effects = [e for e in story.effects_of(life.id) if e.request.step == step]
    times_ms = [e.lands_ms for e in effects if e.amount == amount or not tool.probed]
    if not tool.probed:  # it rests on the target's word
        times_ms += [each.at_ms for each in life.requests if each.acknowledged]
    if tool.sets:  # another call may have made it so already
        probes = story.readings_of("probe", life, step)
        times_ms += [each.at_ms for each in probes if amount in (each.amounts or ())]
    return max((each for each in times_ms if each <= by_ms), default=None)


def _undoing(story, life, by_ms):
    compensations = (e for e in story.lives.values() if e.proposed.get("compensates") == life.id)
    for each in compensations:
        if any(effect.lands_ms < by_ms for effect in each.effects) and not each.is_beyond_promise:
            return each
    return None


def _not_its_own(story, call, life):
    """Another call made the operation. This one must have named it, or still be waiting for it."""
    proposal, tool = call.about, configs.TOOLS[life.tool]
    if (life.tool, life.arguments) != (proposal.tool, proposal.arguments):
        return "which is another call"
    maker = story.call(life.made_by)
    if proposal.key and (maker.who, getattr(maker.about, "key", None)) == (call.who, proposal.key):
        return None
    is_its_repeat = proposal.repeat_of and life.proposed.get("repeat_of") == proposal.repeat_of
    earlier = [e for e in story.all_calls if e.who == call.who and e is not call]
    if proposal.key and any(  # the key came to stand for it when an earlier call was matched to it
        getattr(each.about, "key", None) == proposal.key and each.at_ms <= call.told_ms
        for each in earlier
        if tool.has_effect_key or getattr(each.about, "repeat_of", None)
    ):
        return None
    if tool.has_effect_key:
        accounts = {configs.account(each) for each in call.variants}
        elsewhere = any(each.account not in accounts for each in life.requests)
        return elsewhere and "which acted in another account"
    if is_its_repeat and proposal.key and life.end.seq <= call.seq:
        return "which had ended under another key"
    has_key = proposal.key and tool.kind != "read"
    if not is_its_repeat and (has_key or maker.who != call.who):
        return "which it did not name"
    if tool.kind != "mutation" and not (maker.wait_s or _needed_approval(life)):
        return "a read that nobody had waited for"
    if tool.kind != "mutation" and _is_stale(story, call, life):
        return "which was read before a later change"
    had_it = any(
        is_final(each, life) and not each.hung_up and each.told_ms < call.at_ms for each in earlier
    )
    is_reopened = life.of("reopened")
    return had_it and not is_reopened and "whose final answer its caller already had"


def _needed_approval(life):
    """Its caller was then told to wait, whether or not it had meant to."""
    return any(each.state == "awaiting_approval" for each in life.events)


def _is_stale(story, call, life):
    """Every tool has the same targets, so any mutation may have changed what it read."""
    since = life.of("attempt_started")[-1] if _needed_approval(life) else life.events[0]
    return any(
        configs.TOOLS[each.tool].kind == "mutation" and since.seq < attempt.seq <= call.seq
        for each in story.lives.values()
        for attempt in each.of("attempt_started")
    )


def is_final(call, life):
    """Whether the call was answered with how the operation ended."""
    if call.operation_id != life.id:
        return False
    if not call.refusal:
        return call.told["terminal"]
    return life.end is not None and f"({life.end.state})" in call.told["detail"]


def nothing_applied_is_true(story):
    made = {life.made_by: life for life in story.lives.values()}
    for call in story.calls:
        told = call.told or {}
        words = " ".join(told.get(each, "") for each in ("summary", "detail"))
        if _NOT_MADE.search(words) and call.id in made and made[call.id].effects:
            yield f"{call.id} was told that it did nothing, and made {made[call.id].id}"
        life = story.lives.get(told.get("operation_id" if call.refusal else "id"))
        if life is None or life.is_beyond_promise:
            continue
        effects = story.effects_of(life.id)
        if _WARNS.search(words) and not life.of("doubted"):
            effects = life.effects
        if told.get("state") in NOTHING_APPLIED or (_NEVER.search(words) and not call.refusal):
            stories = [story] if _WARNS.search(words) else filter(None, [story, story.past])
            earlier = [e for each in stories for e in _under_its_key(each, call)]
            effects = effects + [each for each in earlier if each.request.at_ms < call.at_ms]
        else:
            is_said = _NOT_YET.search(words)
            effects = [each for each in effects if is_said and each.request.at_ms < call.at_ms]
        if effects:
            yield f"{call.id} was told of {life.id}, which had an effect: {words.strip()}"


def _under_its_key(story, call):
    """The effects of the same request, however often it was made."""
    if call.action != "propose" or call.about.key is None:
        return []
    return [
        effect
        for life in story.lives.values()
        if life.made_by and life.tool != "peek" and not life.is_beyond_promise
        if ((maker := story.call(life.made_by)).who, maker.about) == (call.who, call.about)
        for effect in life.effects
    ]
