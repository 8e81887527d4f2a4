"""Requests for input: the target that asks, the people who answer, and what must hold.

In some seeds every agent has a client that can answer, and the target often asks before it acts.
It acts on any answer that it is given, and refuses the request if it gets none.
"""

import asyncio
from dataclasses import dataclass
from functools import partial
from random import Random

from effectgate.engine import access, questions
from effectgate.runtime.listeners import ClientInfo
from effectgate_adapters.conversation import NoInput, current_conversation
from tests.simulation.api import CURRENT_CALL
from tests.simulation.configs import ROLES

CLIENT = ClientInfo("the agent's client", {"elicitation": {}})
_SHARE_THAT_ASKS = 0.6


@dataclass
class Exchange:
    """A question that the target asked about a request."""

    answer: dict | None = None
    seq: int = 0
    """The journal's last event when the answer arrived."""
    variant: str = ""


async def may_go_on(gateway, request):
    """Whether the target has the answer that it wanted, if it wanted any."""
    world, conversation = gateway.world, current_conversation.get()
    if not conversation.capabilities:
        return True
    conversation.notify("notifications/message", {"level": "info", "data": request.operation})
    if world.on_question and world.chance.random.random() >= _SHARE_THAT_ASKS:
        return True
    request.exchange = exchange = Exchange()
    if world.on_question:
        world.outside.create_task(world.on_question(request.operation))
    asked = {"method": "elicitation/create", "params": {"message": request.operation}}
    try:
        answers = await conversation.ask({"sure": asked})
    except NoInput:
        return False
    exchange.answer = answers["sure"]["content"]
    exchange.seq, exchange.variant = world.store.tip, gateway.variant
    return True


class Listener:
    """Notes which operations a waiting caller hears about."""

    client = CLIENT

    def __init__(self, call, pauses):
        self._call, self._pauses = call, pauses

    def notify(self, method, params):
        self._call.heard.append(params["data"])

    async def on_input(self, asked):
        self._call.heard.append(asked.requests["sure"]["params"]["message"])
        return self._pauses


async def answer(people, who, operation, number=None, *, gives_up=False):
    """Look at the question and answer it, whether or not it was shown. True if that was taken."""

    async def request(runtime, caller):
        call, seen = CURRENT_CALL.get(), await access.find(runtime, caller, operation.id)
        if asked := questions.input_requests(runtime, caller, seen):
            call.heard.append(asked.requests["sure"]["params"]["message"])
        wanted = number or seen.questions_asked
        content = {"call": call.id, "number": wanted}
        responses = None if gives_up else {"sure": {"action": "accept", "content": content}}
        return await questions.answer_input(runtime, caller, seen.id, wanted, responses)

    return await people.ask(who, "answer", operation, request)


class Respondents:
    """Those who race to answer a question, or to stop its operation first."""

    def __init__(self, world, people):
        self._world, self._people = world, people
        self._random = Random(f"{world.seed} questions")

    async def __call__(self, operation_id):
        world, people, random = self._world, self._people, self._random
        for _ in range(100):
            await asyncio.sleep(0.002)
            if (operation := world.store.operation(operation_id)) and operation.question:
                break
        else:
            return
        proposer = operation.proposer.subject, operation.proposer.tenant
        answering = partial(answer, people, proposer, operation)
        rivals = [
            answering,
            partial(answering, max(operation.questions_asked - 1, 1)),
            partial(answering, gives_up=True),
            partial(answer, people, random.choice(list(ROLES)), operation),
            partial(people.act, proposer, "cancel", operation),
            partial(people.act, ("val", operation.tenant), "withdraw", operation),
            partial(people.halt, ("root", "*"), 300, tool=operation.tool),
        ]
        deeds = random.sample(rivals, random.choice([0, 0, 1, 2]))
        deeds += [answering] * (random.random() < 0.9)
        await asyncio.gather(*(self._soon(each) for each in deeds))

    async def _soon(self, deed):
        await asyncio.sleep(self._random.random() ** 3 * 0.1)
        await deed()


def answers_stay_with_their_caller(story):
    for call in story.calls:
        for life in filter(None, map(story.lives.get, call.heard)):
            if call.who != (life.subject, life.tenant):
                yield f"{call.who} heard what the target said about {life.id}"
    for life, _, released, exchange in passed_on(story):
        if released is None:
            yield f"the target of {life.id} got an answer that the journal had not released"
            continue
        giver, number = story.call(exchange.answer["call"]), released.data["number"]
        if giver.who != (life.subject, life.tenant):
            yield f"the target of {life.id} got the answer of {giver.who}"
        if (giver.about.id, exchange.answer["number"]) != (life.id, number):
            yield f"the target of {life.id} got an answer to another question"
        if sum(each.data["number"] == number for each in life.of("input_answered")) != 1:
            yield f"question {number} of {life.id} did not take exactly one answer"
        if giver.answer is False:
            yield f"the target of {life.id} got an answer that was not the first"


def passed_on(story):
    """Each answer that reached the target, with its operation, request and release."""
    for life, attempt, request in story.sends():
        if (exchange := request.exchange) and exchange.answer:
            releases = life.of("input_released", before=exchange.seq + 1)
            since = [each for each in releases if each.seq > attempt.seq]
            is_forgotten = story.past is not None and request.at_ms < story.past.ends_ms
            if not is_forgotten:  # else it was judged before the restore
                yield life, request, since[0] if since else None, exchange
