"""Callers of an MCP target, as the engine presents them to the adapter."""

import asyncio
from contextlib import contextmanager

from effectgate_adapters.conversation import current_caller, current_conversation
from tests.integration.adapters.targets import PATIENT_S

EVERY_CAPABILITY = {"elicitation": {"form": {}, "url": {}}, "sampling": {}, "roots": {}}


@contextmanager
def serving(name, conversation=None):
    caller, talk = current_caller.set(name), current_conversation.set(conversation)
    try:
        yield
    finally:
        current_caller.reset(caller)
        current_conversation.reset(talk)


class Caller:
    """Records what it is told and asked. It accepts an elicitation by giving its name."""

    def __init__(self, name, client="", capabilities=EVERY_CAPABILITY, may_send_twice=False):
        self.name, self.client = name, client
        self.capabilities, self.may_send_twice = capabilities, may_send_twice
        self.only_reads, self.objection = False, None
        self.told, self.asked = [], []
        self.was_told = asyncio.Event()
        self.answers = {"elicitation/create": {"action": "accept", "content": {"name": name}}}

    def notify(self, method, params):
        self.told.append((method, params))
        self.was_told.set()

    def masked(self, value):
        return value

    async def confirm(self):
        if self.objection:
            raise self.objection

    async def ask(self, requests):
        self.asked += requests.values()
        answers = {key: self.answers[each["method"]] for key, each in requests.items()}
        for answer in answers.values():
            if isinstance(answer, Exception):
                raise answer
        return answers

    async def send(self, server, timeout_s=PATIENT_S, **fields):
        with serving(self.name, self):
            return await server.send(timeout_s, **fields)


class Heard:
    """What an adapter tells its listeners."""

    def __init__(self, adapter):
        self.all, self._more = [], asyncio.Event()
        self.stop = adapter.listen(self._add)

    def _add(self, *heard):
        self.all.append(heard)
        self._more.set()

    async def next(self, method):
        """The caller and params of the first such notification, which is then forgotten."""
        async with asyncio.timeout(PATIENT_S):
            while not (found := [each for each in self.all if each[1] == method]):
                self._more.clear()
                await self._more.wait()
        self.all.remove(found[0])
        return found[0][0], found[0][2]
