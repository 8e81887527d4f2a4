"""A server with the tools, resources and prompts that the MCP conformance suite asks for.

    python conformance_server.py 2025-11-25|2026-07-28

It speaks that one version, over stdio, and needs only the standard library. A handler that needs
input is a generator: it yields its requests by key, and is sent the answers. Under 2025-11-25 each
becomes a request to the client. Under 2026-07-28 they become an `input_required` result.
"""

import inspect
import json
import sys
import uuid

META = "io.modelcontextprotocol/"
INFO = {"name": "conformance-fixture", "version": "1"}
CAPABILITIES = {
    "tools": {"listChanged": True},
    "prompts": {"listChanged": True},
    "resources": {"subscribe": True},
    "completions": {},
    "logging": {},
}
UNCACHED = {"ttlMs": 0, "cacheScope": "private"}
IMAGE = {"type": "image", "data": "aGk=", "mimeType": "image/png"}
ROOTS = {"method": "roots/list", "params": {}}
STRING = {"type": "string"}


class Failure(Exception):
    def __init__(self, code, message, **data):
        self.error = {"code": code, "message": message, "data": data}


def text(value):
    return {"type": "text", "text": value if isinstance(value, str) else json.dumps(value)}


def embedded(uri):
    return {"type": "resource", "resource": {"uri": uri, "mimeType": "text/plain", "text": "Hi."}}


def form(**properties):
    schema = {"type": "object", "properties": properties}
    return {
        "method": "elicitation/create",
        "params": {"message": "Fill this in.", "requestedSchema": schema},
    }


def sample(prompt):
    messages = [{"role": "user", "content": text(prompt)}]
    return {"method": "sampling/createMessage", "params": {"messages": messages, "maxTokens": 9}}


def giving(*blocks):
    return lambda call: blocks


def asking(*rounds):
    def handler(call):
        answers = []
        for requests in rounds:
            answers.append((yield requests))
        return [text(answers)]

    return handler


def logging(call):
    if not call.server.is_modern or META + "logLevel" in call.meta:
        for step in "started", "working", "finished":
            send(method="notifications/message", params={"level": "info", "data": step})
    return [text("Logged.")]


def progress(call):
    if (token := call.meta.get("progressToken")) is not None:
        for done in 0, 50, 100:
            params = {"progressToken": token, "progress": done, "total": 100}
            send(method="notifications/progress", params=params)
    return [text("Finished.")]


def needing_sampling(call):
    if "sampling" not in call.capabilities:
        raise Failure(-32021, "This tool needs sampling.", requiredCapabilities={"sampling": {}})
    return [text("The client can sample.")]


def asking_what_the_client_can(call):
    requests = {"elicitation": form(name=STRING), "sampling": sample("Hello?")}
    return [text((yield {key: requests[key] for key in requests if key in call.capabilities}))]


def announcing(kind):
    def handler(call):
        call.server.announce(kind)
        return [text("Announced.")]

    return handler


PLAIN, TITLED = ["option1", "option2"], [{"const": f"value{n}", "title": str(n)} for n in (1, 2)]
DEFAULTS = form(
    name={**STRING, "default": "John Doe"},
    age={"type": "integer", "default": 30},
    score={"type": "number", "default": 95.5},
    status={**STRING, "enum": ["active", "inactive"], "default": "active"},
    verified={"type": "boolean", "default": True},
)
CHOICES = form(
    untitledSingle={**STRING, "enum": PLAIN},
    titledSingle={**STRING, "oneOf": TITLED},
    legacyEnum={**STRING, "enum": ["opt1", "opt2"], "enumNames": ["One", "Two"]},
    untitledMulti={"type": "array", "items": {**STRING, "enum": PLAIN}},
    titledMulti={"type": "array", "items": {"anyOf": TITLED}},
)
NAME, CONFIRM = {"user_name": form(name=STRING)}, {"confirm": form(ok={"type": "boolean"})}
TOOLS = {
    "test_simple_text": giving(text("Some text.")),
    "test_image_content": giving(IMAGE),
    "test_audio_content": giving({**IMAGE, "type": "audio", "mimeType": "audio/wav"}),
    "test_embedded_resource": giving(embedded("test://embedded")),
    "test_multiple_content_types": giving(text("Three."), IMAGE, embedded("test://mixed")),
    "test_error_handling": giving(text("This tool always fails.")),
    "test_headers": giving(text("Taken.")),
    "test_reconnection": giving(text("Still here.")),
    "json_schema_2020_12_tool": giving(text("Valid.")),
    "test_tool_with_logging": logging,
    "test_logging_tool": logging,
    "test_tool_with_progress": progress,
    "test_missing_capability": needing_sampling,
    "test_trigger_tool_change": announcing("tools"),
    "test_trigger_prompt_change": announcing("prompts"),
    "test_sampling": asking({"reply": sample("Hello?")}),
    "test_elicitation": asking({"user": form(username=STRING, email=STRING)}),
    "test_elicitation_sep1034_defaults": asking({"defaults": DEFAULTS}),
    "test_elicitation_sep1330_enums": asking({"choices": CHOICES}),
    "test_streaming_elicitation": asking(NAME),
    "test_input_required_result_elicitation": asking(NAME),
    "test_input_required_result_sampling": asking({"capital_question": sample("Which city?")}),
    "test_input_required_result_list_roots": asking({"client_roots": ROOTS}),
    "test_input_required_result_request_state": asking(CONFIRM),
    "test_input_required_result_tampered_state": asking(CONFIRM),
    "test_input_required_result_multiple_inputs": asking(
        {**NAME, "greeting": sample("Hello?"), "client_roots": ROOTS}
    ),
    "test_input_required_result_multi_round": asking(
        {"step1": form(name=STRING)}, {"step2": form(color=STRING)}
    ),
    "test_input_required_result_capabilities": asking_what_the_client_can,
}
SCHEMAS = {
    "test_headers": {"properties": {"region": {**STRING, "x-mcp-header": "Region"}}},
    "json_schema_2020_12_tool": {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "$defs": {"address": {"$anchor": "addressDef", "type": "object"}},
        "properties": {"address": {"$ref": "#/$defs/address"}},
        "allOf": [{"anyOf": [{"required": ["address"]}, {"maxProperties": 0}]}],
        "if": {"required": ["address"]},
        "then": {"minProperties": 1},
        "else": {"maxProperties": 0},
        "additionalProperties": False,
    },
}
PROMPTS = {
    "test_simple_prompt": giving(text("A prompt.")),
    "test_prompt_with_arguments": lambda call: [text(call.arguments)],
    "test_prompt_with_embedded_resource": lambda call: [embedded(call.arguments["resourceUri"])],
    "test_prompt_with_image": giving(IMAGE, text("Describe it.")),
    "test_input_required_result_prompt": asking({"user_context": form(context=STRING)}),
}
PROMPT_ARGUMENTS = {
    "test_prompt_with_arguments": ["arg1", "arg2"],
    "test_prompt_with_embedded_resource": ["resourceUri"],
}
RESOURCES = {
    "test://static-text": {"mimeType": "text/plain", "text": "Some text."},
    "test://static-binary": {"mimeType": "image/png", "blob": IMAGE["data"]},
    "test://watched-resource": {"mimeType": "text/plain", "text": "Watched."},
}
TEMPLATE = "test://template/{id}/data"


def tool(name):
    """A tool that asks for input gives no hint, so the gateway treats it as a mutation."""
    hints = {} if inspect.isgeneratorfunction(TOOLS[name]) else {"readOnlyHint": True}
    schema = {"type": "object", **SCHEMAS.get(name, {})}
    return {"name": name, "description": name, "inputSchema": schema, "annotations": hints}


def prompt(name):
    arguments = [{"name": each, "required": True} for each in PROMPT_ARGUMENTS.get(name, [])]
    return {"name": name, "description": name, "arguments": arguments}


LISTS = {
    "tools/list": {"tools": [*map(tool, TOOLS)]},
    "prompts/list": {"prompts": [*map(prompt, PROMPTS)]},
    "resources/list": {"resources": [{"uri": uri, "name": uri} for uri in RESOURCES]},
    "resources/templates/list": {"resourceTemplates": [{"uriTemplate": TEMPLATE, "name": "data"}]},
}


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


class Call:
    """One request. `answers` and `unanswered` are for the current round of requests for input."""

    def __init__(self, server, message):
        self.server, self.id, self.method = server, message["id"], message["method"]
        self.params = message.get("params", {})
        self.arguments, self.meta = self.params.get("arguments", {}), self.params.get("_meta", {})
        self.capabilities = self.meta.get(META + "clientCapabilities", server.client_capabilities)
        self.answers, self.unanswered = {}, 0


class Server:
    def __init__(self, version):
        self.version, self.is_modern = version, version >= "2026"
        self.client_capabilities = {}
        self.listeners = {}
        self.paused = {}
        """By `requestState`, or by the id of the server's request: what goes on when it returns."""

    def take(self, message):
        if "method" not in message:
            call, work, key = self.paused.pop(message["id"])
            call.answers[key] = message.get("result", message.get("error"))
            call.unanswered -= 1
            if not call.unanswered:
                self.advance(call, work, call.answers)
        elif "id" in message:
            call = Call(self, message)
            if work := self.paused.pop(call.params.get("requestState"), None):
                self.advance(call, work, call.params["inputResponses"])
            elif self.is_modern and call.method == "subscriptions/listen":
                wanted = self.listeners[call.id] = call.params["notifications"]
                self.tell(call.id, "subscriptions/acknowledged", notifications=wanted)
            else:
                self.advance(call, self.work(call), None)
        elif message["method"] == "notifications/cancelled":
            self.listeners.pop(message["params"]["requestId"], None)

    def advance(self, call, work, answers):
        try:
            requests = work.send(answers)
        except StopIteration as finished:
            kind = {"resultType": "complete"} if self.is_modern else {}
            return send(id=call.id, result={**finished.value, **kind})
        except Failure as failure:
            return send(id=call.id, error=failure.error)
        if self.is_modern:
            self.paused[state := uuid.uuid4().hex] = work
            result = {"inputRequests": requests, "requestState": state}
            return send(id=call.id, result={"resultType": "input_required", **result})
        call.answers, call.unanswered = {}, len(requests)
        for key, request in requests.items():
            self.paused[request_id := uuid.uuid4().hex] = call, work, key
            send(id=request_id, **request)
        return None

    def work(self, call):
        if call.method not in ("tools/call", "prompts/get"):
            return self.answer(call)
        handlers, name = TOOLS if call.method == "tools/call" else PROMPTS, call.params["name"]
        if name not in handlers:
            raise Failure(-32602, f"There is no {name}.")
        blocks = handlers[name](call)
        if inspect.isgenerator(blocks):
            blocks = yield from blocks
        if handlers is PROMPTS:
            return {"messages": [{"role": "user", "content": block} for block in blocks]}
        return {"content": blocks, "isError": name == "test_error_handling"}

    def answer(self, call):
        hints = UNCACHED if self.is_modern else {}
        match call.method, self.is_modern:
            case "server/discover", True:
                about = {"supportedVersions": [self.version], "_meta": {META + "serverInfo": INFO}}
                return {"capabilities": CAPABILITIES, **about, **hints}
            case "initialize", False:
                self.client_capabilities = call.params["capabilities"]
                about = {"protocolVersion": self.version, "serverInfo": INFO}
                return {"capabilities": CAPABILITIES, **about}
            case (
                "ping" | "logging/setLevel" | "resources/subscribe" | "resources/unsubscribe",
                False,
            ):
                return {}
            case method, _ if method in LISTS:
                return {**LISTS[method], **hints}
            case "resources/read", _:
                return {"contents": [self.read(call.params["uri"])], **hints}
            case "completion/complete", _:
                return {"completion": {"values": [call.params["argument"]["value"] + "ing"]}}
        raise Failure(-32601, "Method not found")

    def read(self, uri):
        if uri in RESOURCES:
            return {"uri": uri, **RESOURCES[uri]}
        before, after = TEMPLATE.split("{id}")
        if uri.startswith(before) and uri.endswith(after):
            return {"uri": uri, "mimeType": "text/plain", "text": uri[len(before) : -len(after)]}
        raise Failure(-32602 if self.is_modern else -32002, "Resource not found", uri=uri)

    def announce(self, kind):
        if not self.is_modern:
            send(method=f"notifications/{kind}/list_changed")
        for listener, wanted in self.listeners.items():
            if wanted.get(f"{kind}ListChanged"):
                self.tell(listener, f"{kind}/list_changed")

    def tell(self, listener, what, **params):
        params["_meta"] = {META + "subscriptionId": listener}
        send(method=f"notifications/{what}", params=params)


if __name__ == "__main__":
    server = Server(sys.argv[1])
    for line in sys.stdin:
        server.take(json.loads(line))
