"""Uses all of `mcp-server-everything` through the official client, and records what it sees.

    tour = Tour()
    async with Client(server, **tour.options) as client:
        seen = await tour.take(client)

`seen` maps the name of each step to its answer in wire form. A client of 2026-07-28 does each step
in that version's way, and leaves out those that the version lacks.
"""

import asyncio
import json
from collections import defaultdict
from contextlib import asynccontextmanager, suppress

from mcp import MCPError, types

from tests.acceptance.mcp.clients import NEW, call_or_repeat, wire
from tests.support.waiting import PATIENCE_S

WATCHED = "demo://resource/static/document/features.md"
PACKED = "demo://resource/session/hello.gz"
LOGIN = "http://127.0.0.1/never-opened"
CALLS = [
    ("get-roots-list", {}),
    ("echo", {"message": 'héllo "there" \N{ROCKET}\n'}),
    ("get-annotated-message", {"messageType": "error", "includeImage": True}),
    ("get-env", {}),
    ("get-resource-links", {"count": 2}),
    ("get-resource-reference", {"resourceType": "Text", "resourceId": 7}),
    ("get-resource-reference", {"resourceType": "Blob"}),
    ("get-structured-content", {"location": "Chicago"}),
    ("get-sum", {"a": 2, "b": 0.5}),
    ("get-tiny-image", {}),
    ("simulate-research-query", {"topic": "tides"}),
    ("trigger-long-running-operation", {"duration": 0.03, "steps": 3}),
    ("trigger-sampling-request", {"prompt": "Say hello.", "maxTokens": 7}),
    ("trigger-elicitation-request", {}),
    ("trigger-url-elicitation", {"url": LOGIN, "elicitationId": "accepted"}),
    ("trigger-url-elicitation", {"url": LOGIN, "elicitationId": "declined", "message": "decline"}),
    # Errors: of a read, of a mutation, in the arguments, in the name, and of the client's model.
    ("get-resource-reference", {"resourceId": -1}),
    ("gzip-file-as-resource", {"data": "about:blank"}),
    ("get-sum", {"a": "two", "b": 1}),
    ("no-such-tool", {}),
    ("trigger-sampling-request", {"prompt": "refuse"}),
]
PROMPTS = [
    ("simple-prompt", None),
    ("args-prompt", {"city": "Oslo"}),
    ("completable-prompt", {"department": "Sales", "name": "Eve"}),
    ("resource-prompt", {"resourceType": "Text", "resourceId": "3"}),
    ("resource-prompt", {"resourceType": "Sound", "resourceId": "3"}),
    ("args-prompt", {}),
    ("no-such-prompt", None),
]
UNLISTED = [
    f"demo://resource/{path}"
    for path in ("dynamic/text/4", "dynamic/blob/5", "dynamic/text/x", "none")
]
TEAM = types.PromptReference(name="completable-prompt")
TEXTS = types.ResourceTemplateReference(uri="demo://resource/dynamic/text/{resourceId}")
COMPLETIONS = [
    (TEAM, {"name": "department", "value": "S"}, None),
    (TEAM, {"name": "name", "value": ""}, {"department": "Sales"}),
    (TEXTS, {"name": "resourceId", "value": "12"}, None),
    (types.PromptReference(name="no-such-prompt"), {"name": "a", "value": ""}, None),
]


class Tour:
    def __init__(self):
        self.options = {
            "cache": None,
            "log_level": "debug",
            "message_handler": self._hear,
            "elicitation_callback": self._fill_in,
            "sampling_callback": self._sample,
            "list_roots_callback": self._list_roots,
        }
        self.seen = {}
        self.called = set()
        self._root = "file:///first"
        self._asked = []
        self._heard = defaultdict(list)
        self._news = asyncio.Event()

    async def take(self, client):
        self._client, self._is_old = client, client.protocol_version != NEW
        self.seen["capabilities"] = wire(client.server_capabilities)
        self.seen["instructions"] = client.instructions
        await self._tools()
        await self._resources()
        await self._prompts()
        await self._changes()
        await self._logs()
        await self._new_roots()
        return self.seen

    async def _tools(self):
        await self._step("tools/list", self._client.list_tools())
        for name, arguments in CALLS:
            await self._call(name, arguments)
        # The server wants a page visited first, and then the very same call.
        arguments = {"url": LOGIN, "elicitationId": "required", "errorPath": True}
        await self._call("trigger-url-elicitation", arguments)
        await self._again("trigger-url-elicitation", arguments)

    async def _resources(self):
        client = self._client
        await self._step("resources/templates/list", client.list_resource_templates())
        listed = await self._step("resources/list", client.list_resources())
        for uri in [each["uri"] for each in listed.get("resources", [])] + UNLISTED:
            await self._step(f"resources/read {uri}", client.read_resource(uri))

    async def _prompts(self):
        client = self._client
        await self._step("prompts/list", client.list_prompts())
        for name, arguments in PROMPTS:
            await self._step(f"prompts/get {name} {arguments}", client.get_prompt(name, arguments))
        for question in COMPLETIONS:
            await self._step(f"completion/complete {question[1]}", client.complete(*question))

    async def _changes(self):
        client = self._client
        if self._is_old:
            await self._step("ping", client.send_ping())
            await self._step("logging/setLevel", client.set_logging_level("debug"))
        async with self._subscribed():
            await self._call("gzip-file-as-resource", {"name": "hello.gz", "data": "data:,hello"})
            await self._notified("notifications/resources/list_changed")
            await self._step("resources/list, changed", client.list_resources())
            await self._step(f"resources/read {PACKED}", client.read_resource(PACKED))
            await self._call("toggle-subscriber-updates", {})
            await self._notified("notifications/resources/updated")
            await self._again("toggle-subscriber-updates", {})

    @asynccontextmanager
    async def _subscribed(self):
        client = self._client
        if self._is_old:
            await self._step("resources/subscribe", client.subscribe_resource(WATCHED))
            await self._notified("notifications/message", "Received Subscribe")
            yield
            await self._step("resources/unsubscribe", client.unsubscribe_resource(WATCHED))
            await self._notified("notifications/message", "Received Unsubscribe")
        else:
            async with client.listen(resources_list_changed=True, resource_subscriptions=[WATCHED]):
                yield

    async def _logs(self):
        await self._call("toggle-simulated-logging", {})
        await self._notified("notifications/message", "level")
        await self._again("toggle-simulated-logging", {})

    async def _new_roots(self):
        if self._is_old:
            self._root = "file:///second"
            await self._client.send_roots_list_changed()
            # The server asks for the new roots when it likes.
            with suppress(TimeoutError):
                async with asyncio.timeout(PATIENCE_S):
                    while "second" not in str(await self._call("get-roots-list", {}, "changed")):
                        await asyncio.sleep(0.05)

    async def _call(self, name, arguments, remark=""):
        async def progress(*numbers):
            reports.append(numbers)

        reports, step = [], f"tools/call {name} {json.dumps(arguments)} {remark}".strip()
        self.called.add(name)
        call = self._client.call_tool(name, arguments, progress_callback=progress)
        answer = await self._step(step, call)
        self.seen[f"progress of {step}"] = reports
        return answer

    async def _again(self, name, arguments):
        """The gateway holds back a mutation that was just made, until it is repeated on purpose."""
        await self._step(f"tools/call {name}, again", call_or_repeat(self._client, name, arguments))

    async def _step(self, name, request):
        self._asked = []
        try:
            self.seen[name] = wire(await request)
        except MCPError as error:
            self.seen[name] = {"error": wire(error.error)}
        if self._asked:
            self.seen[f"questions of {name}"] = self._asked
        return self.seen[name]

    async def _notified(self, method, words=""):
        """Records the first such notification with these words in it, or None if none comes."""

        def first():
            heard = self._heard[method]
            return next((each for each in heard if words in each.get("data", "")), None)

        with suppress(TimeoutError):
            async with asyncio.timeout(PATIENCE_S):
                while first() is None:
                    self._news.clear()
                    await self._news.wait()
        self.seen[f"{method} {words}".strip()] = first()

    async def _hear(self, message):
        if not isinstance(message, Exception):
            self._heard[message.method].append(wire(message.params) if message.params else {})
            self._news.set()

    async def _fill_in(self, context, params):
        self._asked.append(wire(params))
        if params.mode == "url":
            return types.ElicitResult(action="decline" if params.message == "decline" else "accept")
        content = {
            "name": "Ada",
            "check": True,
            "integer": 3,
            "untitledMultipleSelectEnum": ["Bass"],
        }
        return types.ElicitResult(action="accept", content=content)

    async def _sample(self, context, params):
        self._asked.append(wire(params))
        if "refuse" in params.messages[0].content.text:
            return types.ErrorData(code=-1, message="The user refused.")
        content = types.TextContent(text="Hello.")
        return types.CreateMessageResult(role="assistant", content=content, model="scripted")

    async def _list_roots(self, context):
        return types.ListRootsResult(roots=[types.Root(uri=self._root, name="Project")])
