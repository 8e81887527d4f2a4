"""The official client sees the same of `mcp-server-everything`, directly and through a gateway.

The server speaks only 2025-11-25, so one direct tour is the measure for four through the gateway:
both protocol generations, over HTTP and stdio. The four run at once, each as a different agent.

Every difference that is allowed is a function below, which says why. Anything else fails. One more
is in the tour: a mutation that is made twice is repeated with `effectgate_repeat`.
"""

import asyncio
import base64
import json
import re

import pytest
from mcp import Client, StdioServerParameters

from tests.acceptance.mcp.clients import NEW, OLD, over_http
from tests.acceptance.mcp.initialised import initialised
from tests.acceptance.mcp.tour import Tour
from tests.support.configs import principal, token_of
from tests.support.programs import program
from tests.support.waiting import PATIENCE_S

pytestmark = [pytest.mark.anyio, pytest.mark.filterwarnings("ignore::mcp.MCPDeprecationWarning")]

WAYS = {f"{way}-{version}": (way, version) for way in ("http", "stdio") for version in (OLD, NEW)}
VARYING = {
    "TIME": r"\d{1,2}:\d\d:\d\d(?:\s[AP]M)?",
    "RANDOM ID": r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}",
}


def steady(value, key=None):
    """The value without what differs between two direct tours: times and random ids."""
    if isinstance(value, dict):
        return {name: steady(each, name) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [steady(each) for each in value]
    if isinstance(value, str):
        value = base64.b64decode(value).decode("latin-1") if key == "blob" else value
        for name, pattern in VARYING.items():
            value = re.sub(pattern, name, value)
    return value


def step(seen, words):
    (answer,) = (seen[name] for name in seen if name.startswith(f"tools/call {words}"))
    return answer


def answers(seen):
    return [each for each in seen.values() if isinstance(each, dict)]


def random_log_level(direct, through):
    """The server picks the level of a simulated message at random, and names it in the text."""
    for seen in direct, through:
        if message := seen["notifications/message level"]:
            level = message.pop("level")
            message["data"] = re.sub(rf"(?i)^{level}[ -]level[ -]", "", message["data"])


def environment(direct, through):
    """The server gets PATH and the variables that the configuration names, and no others."""
    first, second = (step(seen, "get-env")["content"][0] for seen in (direct, through))
    first["text"] = {name: json.loads(first["text"])[name] for name in ("PATH", "HOME")}
    second["text"] = json.loads(second["text"])


def own_meta(direct, through):
    """The gateway adds the operation or the problem to `_meta`, and writes out `isError: false`."""
    for answer in answers(through):
        drop_meta(answer, "dev.effectgate/")
        if answer.get("isError") is False:
            del answer["isError"]


def own_tools(direct, through):
    """The gateway lists tools by name, adds two, and explains those after the instructions."""
    direct["tools/list"]["tools"].sort(key=lambda tool: tool["name"])
    tools = through["tools/list"]["tools"]
    assert {each["name"] for each in tools[-2:]} == {"effectgate_status", "effectgate_repeat"}
    del tools[-2:]
    assert "effectgate_status" in through["instructions"][len(direct["instructions"]) :]
    through["instructions"] = through["instructions"][: len(direct["instructions"])]


def no_tasks(direct, through):
    """The gateway does not offer the optional tasks."""
    del direct["capabilities"]["tasks"]


def heartbeats(direct, through):
    """A call that is silent for seconds gets progress of 0, or a fraction above the server's."""
    for name, reports in through.items():
        if name.startswith("progress of"):
            reports[:] = [each for each in reports if each[0] >= 1 and each[0].is_integer()]


def warning_before_a_mutations_error(direct, through):
    """An error does not prove that nothing changed, and the gateway says so first."""
    reads = [t["name"] for t in direct["tools/list"]["tools"] if t["annotations"]["readOnlyHint"]]
    for name, answer in through.items():
        if name.startswith("tools/call") and name.split()[1] not in reads:
            blocks = answer.get("content", [])
            if answer.get("isError") and "the effect may have happened" in blocks[0]["text"]:
                del blocks[0]


def own_words_for_a_bad_call(direct, through):
    """The gateway refuses wrong arguments and unknown tools itself, so the text is its own."""
    for call, code in ('get-sum {"a": "two"', "invalid_arguments"), ("no-such", "unknown_tool"):
        first, second = (step(seen, call)["content"][0] for seen in (direct, through))
        first["text"], second["text"] = code, second["text"].partition(":")[0]


def modern_envelope(direct, through):
    """2026-07-28 adds fields to each result, and to each notification on a stream."""
    for answer in answers(through):
        drop_meta(answer, "io.modelcontextprotocol/")
        for key, value in {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}.items():
            if answer.get(key) == value:
                del answer[key]


def removed_from_the_protocol(direct, through):
    """2026-07-28 lacks these methods, `execution`, logs outside a call and notice of new roots."""
    for tool in direct["tools/list"]["tools"]:
        del tool["execution"]
    for name in (
        *("ping", "logging/setLevel", "resources/subscribe", "resources/unsubscribe"),
        *(f"notifications/message Received {what}" for what in ("Subscribe", "Unsubscribe")),
        *(f"{part}tools/call get-roots-list {{}} changed" for part in ("", "progress of ")),
    ):
        del direct[name]


def modern_refused_question(direct, through):
    """A client of 2026-07-28 cannot answer with an error. It raises its own, and gives up."""
    answer = step(direct, REFUSED)
    answer.clear()
    answer["error"] = {"code": -1, "message": "The user refused."}


def drop_meta(answer, prefix):
    meta = answer.pop("_meta", {})
    if others := {key: value for key, value in meta.items() if not key.startswith(prefix)}:
        answer["_meta"] = others


REFUSED = 'trigger-sampling-request {"prompt": "refuse"}'
ALLOWED = [
    *(random_log_level, environment, own_meta, own_tools, no_tasks, heartbeats),
    *(warning_before_a_mutations_error, own_words_for_a_bad_call),
]
ALLOWED_IN = {
    OLD: ALLOWED,
    NEW: [*ALLOWED, modern_envelope, removed_from_the_protocol, modern_refused_question],
}


def differences(direct, through, path):
    if isinstance(direct, dict) and isinstance(through, dict):
        for key in {**direct, **through}:
            pair = direct.get(key, "(absent)"), through.get(key, "(absent)")
            yield from differences(*pair, f"{path} > {key}")
    elif isinstance(direct, list) and isinstance(through, list) and len(direct) == len(through):
        for index, pair in enumerate(zip(direct, through, strict=True)):
            yield from differences(*pair, f"{path} > {index}")
    elif direct != through:
        yield f"{path}\n    direct:  {direct!r:.500}\n    gateway: {through!r:.500}"


def child(argv, version, env, options):
    command, *arguments = map(str, argv)
    server = StdioServerParameters(command=command, args=arguments, env=env)
    mode = "legacy" if version == OLD else "auto"
    return Client(server, mode=mode, read_timeout_seconds=2 * PATIENCE_S, **options)


async def test_every_method_and_tool_gives_the_same_result(gateways):
    server = program("node22"), program("mcp-server-everything")
    gateway, config, printed = initialised(gateways, server)
    config["principals"] = [principal(name, "default") for name in WAYS]
    for grant in config["grants"]:
        grant["subjects"] = list(WAYS)
    gateway.write_config(config)
    gateway.start()
    (settings,) = printed["client"]["mcpServers"].values()

    def connect(name, **options):
        if name == "direct":
            return child(server, OLD, None, options)
        way, version = WAYS[name]
        if way == "http":
            return over_http(gateway, name, version, **options)
        env = {**gateway.env, **settings["env"], "EFFECTGATE_TOKEN": token_of(name)}
        return child([settings["command"], *settings["args"]], version, env, options)

    async def take(name):
        tour = Tour()
        async with connect(name, **tour.options) as client:
            seen = await tour.take(client)
        if name == "direct":
            assert {each["name"] for each in seen["tools/list"]["tools"]} <= tour.called
            assert None not in seen.values()
        return seen

    measure, *tours = await asyncio.gather(*map(take, ["direct", *WAYS]))
    found = []
    for (name, (_, version)), seen in zip(WAYS.items(), tours, strict=True):
        direct, through = steady(measure), steady(seen)
        for allow in ALLOWED_IN[version]:
            allow(direct, through)
        found += differences(direct, through, name)
    assert not found, "\n".join(found)
