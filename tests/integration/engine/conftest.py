"""Gateways in the test's own process, whose targets can speak in the middle of a request."""

import asyncio
import json
from contextlib import AsyncExitStack

import pytest

from effectgate.interface.gateway import ClientInfo, Gateway
from effectgate.serving.gateway import running_gateway
from effectgate_adapters import Outcome, Reply
from effectgate_adapters.conversation import NoInput, current_caller, current_conversation
from tests.support.waiting import PATIENCE_S

CLIENT = ClientInfo("editor", {"elicitation": {}, "sampling": {}})


class Replica:
    """`script(conversation)` runs before each send. Without its input, nothing is sent."""

    def __init__(self, running):
        self.running, self.runtime, self.script = running, running.runtime, None
        self.callers = []
        """The caller and the method of each request."""
        for opened in self.runtime.setup.targets.values():
            opened.adapter.send = self._speaking(opened.adapter.send)

    def _speaking(self, send):
        async def speak_and_send(request, **options):
            self.callers.append((current_caller.get(), request.method))
            try:
                if self.script and (conversation := current_conversation.get()):
                    await self.script(conversation)
            except NoInput as error:
                return Reply(Outcome.REJECTED, str(error))
            return await send(request, **options)

        return speak_and_send

    def caller(self, subject):
        return Gateway(self.runtime, self.runtime.setup.config.directory.find(subject)[0])

    async def until(self, operation, holds):
        async with asyncio.timeout(PATIENCE_S):
            while not holds(latest := await self.runtime.journal.read.operation(operation.id)):
                await asyncio.sleep(0.01)
        return latest


class Listener:
    def __init__(self, client=CLIENT, *, pauses=False):
        self.client, self._pauses = client, pauses
        self.messages, self.questions = [], asyncio.Queue()

    def notify(self, method, params):
        self.messages.append((method, params))

    async def on_input(self, asked):
        self.questions.put_nowait(asked)
        return self._pauses


@pytest.fixture
async def replicas(tmp_path, target, monkeypatch):
    for name, value in target.env.items():
        monkeypatch.setenv(name, value)
    async with AsyncExitStack() as stack:

        async def start(config):
            path = tmp_path / "effectgate.yaml"
            if not path.exists():
                path.write_text(json.dumps(config))
            return Replica(await stack.enter_async_context(running_gateway(path)))

        yield start
