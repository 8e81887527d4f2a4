"""Resources, prompts, completions and notifications of two servers, for callers with other grants.

A test that a caller is told nothing ends with a notification that it may have. A stream keeps its
order, so anything that had leaked would come first.
"""

import json
import sys
from contextlib import ExitStack, contextmanager

import pytest
from mcp import MCPError, types

from effectgate.config.source.lock_file import PinnedServer, by_name, lock_text
from effectgate.mcp.catalogue import INSTRUCTIONS
from tests.acceptance.mcp import resource_server
from tests.acceptance.mcp.clients import ACCEPT, NEW, OLD, over_http
from tests.support.configs import base_config, grant, principal, token_of
from tests.support.programs import program
from tests.support.waiting import eventually

KEY = "sk_live_4f9a1c77e2b0"
A, B = "effectgate://servers/a/", "effectgate://servers/b/"
PUBLIC, PRIVATE = "demo://public/1", "demo://private/1"
PIN = frozenset({"resources", "prompts", "completions", "logging", "subscribe"})
UPDATED, LOGGED = "notifications/resources/updated", "notifications/message"
TOOLS, RESOURCES, PROMPTS = (
    f"notifications/{each}/list_changed" for each in ("tools", "resources", "prompts")
)
LISTS = {"resources/list", "resources/templates/list", "prompts/list"}
AT_START = {"initialize", "server/discover", "notifications/initialized", "logging/setLevel"}


def to(subject, *tools, **keys):
    return grant(*tools, subjects=[subject], **keys)


GRANTS = [
    to("all", "*"),
    to("all-2", "*"),
    to("tools", "a_*"),
    to("public", "a/resources", arguments={"uri": {"prefix": "demo://public/"}}),
    to("public", "a/prompts", arguments={"name": {"one_of": ["greet"]}}),
    to("public", "a_touch"),
    to("one", "a/resources", arguments={"uri": {"one_of": [PUBLIC]}}),
    to("one", "b/resources", arguments={"uri": {"one_of": [PRIVATE]}}),
    to("one", "a/prompts", arguments={"name": {"prefix": "g"}, "arguments.who": {"one_of": ["2"]}}),
    to("careful", "a/resources", "a/prompts", approvals=1),
    to("careful", "a_touch"),
]


@pytest.fixture
def start(gateways, tmp_path):
    """Starts a gateway for the servers `a`, which all callers share, and `b`, which they do not."""

    def started(files=None, env=None, **keys):
        config = base_config(targets=None, services=None, tools={"refund": None}, **keys)
        config["principals"] += map(principal, {"nobody", *(g["subjects"][0] for g in GRANTS)})
        config["targets"] = {
            name: {
                "mcp": {
                    "command": [sys.executable, "-S", resource_server.__file__, name, ledger],
                    "env": {"KEY": "${env.SERVER_KEY}"},
                    "sessions": sessions,
                }
            }
            for name, sessions in [("a", "shared"), ("b", "per_caller")]
            for ledger in [str(tmp_path / name)]
        }
        defaults = {"validation": "none", "repeat_window": "0s", "retry": {"attempts": 1}}
        config["tools_from"] = [
            {"target": t, "prefix": f"{t}_", "defaults": defaults} for t in "ab"
        ]
        config["grants"] = GRANTS
        pins = {name: PinnedServer(f"Be kind to {name}.", PIN, {}) for name in "ab"}
        lock = lock_text(dict.fromkeys("ab", by_name(resource_server.TOOLS)), servers=pins)
        files = {"effectgate.lock": lock, **(files or {})}
        return gateways(config, files=files, env={"SERVER_KEY": KEY, **(env or {})})

    return started


@pytest.fixture
def asked(tmp_path):
    """Gives the requests that a server has had, apart from the gateway's own."""

    def requests(name):
        ledger = tmp_path / name
        lines = ledger.read_text().splitlines() if ledger.exists() else []
        return [each for each in map(json.loads, lines) if each[0] not in {*AT_START, "tools/list"}]

    return requests


class Session:
    """A client of the older generation, in bare JSON."""

    def __init__(self, gateway, subject=None, *, token=None):
        self.http, self.url = gateway.http, f"{gateway.url}/mcp"
        self.headers = {**ACCEPT, "Authorization": f"Bearer {token or token_of(subject)}"}
        info = {"name": "test", "version": "1"}
        hello = self._post("initialize", protocolVersion=OLD, capabilities={}, clientInfo=info)
        self.hello = hello.json()["result"]
        self.headers["Mcp-Session-Id"] = hello.headers["mcp-session-id"]
        self.headers["Mcp-Protocol-Version"] = OLD

    def _post(self, method, /, **params):
        message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        return self.http.post(self.url, json=message, headers=self.headers)

    def ask(self, method, /, **params):
        last = self._post(method, **params).text.strip().splitlines()[-1]
        return json.loads(last.removeprefix("data: "))

    def __call__(self, method, /, **params):
        answer = self.ask(method, **params)
        assert "result" in answer, answer
        return answer["result"]

    def error(self, method, /, **params):
        answer = self.ask(method, **params)
        assert "error" in answer, answer
        return answer["error"]

    def call(self, tool, **arguments):
        result = self("tools/call", name=tool, arguments=arguments)
        assert not result["isError"], result
        return result["content"]

    def uris(self):
        return [each["uri"] for each in self("resources/list")["resources"]]

    def templates(self):
        listed = self("resources/templates/list")["resourceTemplates"]
        return [each["uriTemplate"] for each in listed]

    def prompts(self):
        return [each["name"] for each in self("prompts/list")["prompts"]]

    def read(self, uri):
        (content,) = self("resources/read", uri=uri)["contents"]
        assert content["uri"] == uri
        return content["text"]

    def complete(self, name):
        return self("completion/complete", **completing(name))["completion"]

    @contextmanager
    def listening(self):
        """Gives a function that waits for the next notification's method and params."""
        with self.http.stream("GET", self.url, headers=self.headers) as response:
            assert response.status_code == 200
            said = (json.loads(e[5:]) for e in response.iter_lines() if e.startswith("data: {"))
            heard = ((each["method"], each.get("params") or {}) for each in said)
            yield heard.__next__


def completing(name):
    is_uri = "://" in name
    ref = {"type": "ref/resource", "uri": name} if is_uri else {"type": "ref/prompt", "name": name}
    return {"ref": ref, "argument": {"name": "id" if is_uri else "who", "value": ""}}


def ways_to_reach(uri, template, prompt):
    return [
        ("resources/read", {"uri": uri}),
        ("resources/subscribe", {"uri": uri}),
        ("completion/complete", completing(template)),
        ("prompts/get", {"name": prompt}),
        ("completion/complete", completing(prompt)),
    ]


@pytest.mark.anyio
async def test_a_caller_reaches_only_what_its_grants_allow(start, asked):
    gateway = start()

    for subject, instructions in [("nobody", ""), ("tools", "Be kind to a.\n\n")]:
        client = Session(gateway, subject)
        assert client.hello["instructions"] == instructions + INSTRUCTIONS
        assert not {"resources", "prompts", "completions"} & client.hello["capabilities"].keys()
        lists = [(method, {}) for method in LISTS]
        plain = ways_to_reach(PUBLIC, "demo://public/{id}", "greet")
        qualified = ways_to_reach(A + PUBLIC, A + "demo://public/{id}", "a/greet")
        for method, params in lists + plain + qualified:
            assert client.error(method, **params)["code"] in (-32601, -32602)
        by_tool = client("tools/call", name="a/resources", arguments={"uri": PUBLIC})
        assert by_tool["isError"]
        assert gateway.caller(subject).propose("a/prompts", {"name": "greet"}).status_code == 403
        async with over_http(gateway, subject) as modern:
            with pytest.raises(MCPError):
                await modern.read_resource(PUBLIC)
            async with modern.listen(resource_subscriptions=[PUBLIC]) as subscription:
                assert not subscription.honored.resource_subscriptions
    assert asked("a") == asked("b") == []

    client = Session(gateway, "public")
    hidden = ways_to_reach(PRIVATE, "demo://private/{id}", "confide")
    absent = ways_to_reach("demo://private/9", "demo://private/{no}", "confine")
    for (method, params), (_, other) in zip(hidden, absent, strict=True):
        error = json.dumps(client.error(method, **params))
        like = json.dumps(client.error(method, **other))
        assert error == like.replace("/9", "/1").replace("{no}", "{id}").replace("fine", "fide")
        assert "Unknown" in error
    for method, params in ways_to_reach(B + PUBLIC, B + "demo://public/{id}", "b/greet"):
        assert "Unknown" in client.error(method, **params)["message"]
    for climb in (
        "..",
        "%2e%2E",
        "%252e%252e",
        ".\t.",
        "x/..\\..",
        "x%2F..%2F..",
        "..%20",
        "%c0%ae.",
    ):
        for method in ("resources/read", "resources/subscribe"):
            assert client.error(method, uri=f"demo://public/{climb}/private/1")["code"] == -32602
    assert {method for method, _ in asked("a")} <= LISTS

    assert (client.uris(), client.prompts()) == ([PUBLIC], ["greet"])
    assert client.templates() == ["demo://public/{id}"]
    assert client.read("demo://public/7") == "a has demo://public/7"
    assert client.complete("demo://public/{id}") == {
        "values": ["1", "2", "a"],
        "total": 3,
        "hasMore": False,
    }
    assert client.error("resources/read", uri="demo://public/absent")["code"] == -32002
    assert [each["name"] for each in gateway.caller("public").read("/v1/tools")["items"]] == [
        "a_touch"
    ]
    assert asked("b") == []
    denied = gateway.operator.operations(tool="a/resources", state="denied")
    assert {"uri": PRIVATE} in [each["manifest"]["arguments"] for each in denied]

    # Both servers have both URIs, but this caller may see only one of each, so neither is renamed.
    client = Session(gateway, "one")
    assert client.uris() == [PUBLIC, PRIVATE]
    assert [client.read(PUBLIC), client.read(PRIVATE)] == [f"a has {PUBLIC}", f"b has {PRIVATE}"]
    assert client.templates() == ["demo://public/{id}", "demo://private/{id}"]
    assert client.complete("demo://public/{id}")["values"] == ["1"]
    assert (client.prompts(), client.complete("greet")["values"]) == (["greet"], ["2"])
    assert client("prompts/get", name="greet", arguments={"who": "2"})["messages"]
    assert "Unknown" in client.error("prompts/get", name="greet", arguments={"who": "1"})["message"]
    assert "Unknown" in client.error("resources/read", uri="demo://public/2")["message"]
    assert [p["uri"] for method, p in asked("b") if method == "resources/read"] == [PRIVATE]

    client, before = Session(gateway, "careful"), len(asked("a"))
    waiting = client.error("resources/read", uri=PRIVATE)["data"]
    assert waiting["state"] == "awaiting_approval"
    assert client.complete("demo://private/{id}") == {"values": []}
    assert client.error("resources/subscribe", uri=PRIVATE)
    assert {method for method, _ in asked("a")[before:]} <= LISTS
    gateway.approver.approve(waiting["operation_id"])
    status = client.call("effectgate_status", operation_id=waiting["operation_id"], wait_seconds=20)
    assert f"a has {PRIVATE}" in json.dumps(status)

    # A retry asks nobody again, and gets the approver's verdict once.
    def held(method, params):
        return client.error(method, **params)["data"]["operation_id"]

    def approve(operation_id):
        gateway.approver.approve(operation_id)
        eventually(lambda: gateway.operator.get(operation_id)["terminal"], "the read")

    for method, params in ("resources/read", {"uri": PUBLIC}), ("prompts/get", {"name": "greet"}):
        first = held(method, params)
        client.call("a_touch", uri=PUBLIC)
        assert held(method, params) == first
        approve(first)
        assert client(method, **params).keys() & {"contents", "messages"}
        second = held(method, params)
        assert second != first
        approve(second)
        client.call("a_touch", uri=PUBLIC)  # the answer may be out of date now
        third = held(method, params)
        assert third != second
        gateway.approver.reject(third)
        assert "Unknown" in client.error(method, **params)["message"]
        assert gateway.operator.operations(state="awaiting_approval") == []


@pytest.mark.anyio
async def test_two_servers_with_the_same_names_both_work(start, asked, tmp_path):
    gateway = start()
    client = Session(gateway, "all")

    # Nothing has been listed yet, as after a restart.
    assert client.read("b://only") == "b has b://only"
    assert client.read("a://t/5") == "a has a://t/5"
    assert client.read("b://unlisted") == "b has b://unlisted"
    for method, params in ways_to_reach(PUBLIC, "demo://public/{id}", "greet"):
        assert len(client.error(method, **params)["data"]["choices"]) == 2
    assert "Unknown" in client.error("resources/read", uri="other://thing")["message"]
    assert [p["uri"] for method, p in asked("a") if method == "resources/read"] == ["a://t/5"]

    for version in (NEW, OLD):
        async with over_http(gateway, "all", version) as stock:
            assert stock.instructions.count("Be kind to ") == 2
            resources = (await stock.list_resources()).resources
            assert [each.uri for each in resources] == [
                *(A + PUBLIC, A + PRIVATE, "a://only", B + PUBLIC, B + PRIVATE, "b://only")
            ]
            assert KEY not in repr(resources)
            for each in resources:
                (content,) = (await stock.read_resource(each.uri)).contents
                own = each.uri.removeprefix(A).removeprefix(B)
                assert (content.uri, content.text) == (each.uri, f"{each.name} has {own}")
            templates = (await stock.list_resource_templates()).resource_templates
            assert len({each.uri_template for each in templates}) == 6
            for each in templates:
                (content,) = (await stock.read_resource(each.uri_template.format(id=8))).contents
                assert content.text.startswith(f"{each.name} has ")
                reference = types.ResourceTemplateReference(uri=each.uri_template)
                suggested = await stock.complete(reference, {"name": "id", "value": ""})
                assert suggested.completion.values[-1] == each.name
            prompts = (await stock.list_prompts()).prompts
            assert [each.name for each in prompts] == [
                *("a/greet", "a/confide", "only_a", "b/greet", "b/confide", "only_b")
            ]
            for each in prompts:
                (message,) = (await stock.get_prompt(each.name, {"who": "me"})).messages
                own = each.name.split("/")[-1]
                assert message.content.text == f"{each.description} says {own} {{'who': 'me'}}"
            with pytest.raises(MCPError, match="b has no such thing") as error:
                await stock.read_resource("b://absent")
            assert error.value.code == (-32602 if version == NEW else -32002)

    for tool, uri, shown in [
        ("b_link", PUBLIC, B + PUBLIC),
        ("b_link", "a://t/3", B + "a://t/3"),
        ("a_link", "elsewhere://1", "elsewhere://1"),
        ("a_link", B + "b://only", A + B + "b://only"),
    ]:
        assert client.call(tool, uri=uri)[0]["uri"] == shown
        assert client.read(shown) == f"{tool[0]} has {uri}"
    assert client.read("a://t/key") == "a has [redacted]"

    (tmp_path / "a.down").touch()
    assert client.uris() == [B + PUBLIC, B + PRIVATE, "b://only"]
    assert client.prompts() == ["b/greet", "b/confide", "only_b"]
    assert client.read("b://only") == "b has b://only"
    before = len(asked("b"))
    for uri in (PUBLIC, "a://only"):
        assert client.error("resources/read", uri=uri)
    assert "resources/read" not in dict(asked("b")[before:])
    assert "the server `a` failed" in Session(gateway, "public").error("prompts/list")["message"]


def test_custom_rego_narrows_lists_reads_and_completions(start):
    rego = """package effectgate.custom

    deny contains "not that one" if endswith(input.manifest.arguments.uri, "/2")
    deny contains "nothing private" if contains(input.manifest.arguments.uri, "private")
    deny contains "no secrets" if input.manifest.arguments.name == "confide"
    """
    env = {"PATH": str(program("opa").parent)}
    client = Session(start({"policy/rules.rego": rego}, env, policy={"rego": "policy"}), "all")

    assert client.uris() == [A + PUBLIC, "a://only", B + PUBLIC, "b://only"]
    assert client.prompts() == ["a/greet", "only_a", "b/greet", "only_b"]
    assert client.complete("a://t/{id}")["values"] == ["1", "a"]
    assert client.read("a://t/1") == "a has a://t/1"
    for method, params in ways_to_reach(A + PRIVATE, A + "demo://private/{id}", "a/confide"):
        assert "Unknown" in client.error(method, **params)["message"]


def test_a_caller_is_told_only_of_what_is_its_own(start, asked):
    gateway = start()
    subjects = ("all", "all-2", "public", "tools", "nobody")
    owner, peer, public, *_ = clients = [Session(gateway, each) for each in subjects]

    def regrant(*grants):
        assert gateway.reload({**gateway.config, "grants": list(grants)})

    with ExitStack() as stack:
        heard = [stack.enter_context(each.listening()) for each in clients]
        by_owner, by_peer, by_public, by_tools, by_nobody = heard
        for uri in (A + PRIVATE, A + PUBLIC, B + PUBLIC):
            owner("resources/subscribe", uri=uri)
        peer("resources/subscribe", uri=B + PUBLIC)
        public("resources/subscribe", uri=PUBLIC)

        # Each caller has its own `b`, so its updates, changes and logs are that caller's alone.
        owner.call("b_touch", uri=PUBLIC)
        assert by_owner() == (UPDATED, {"uri": B + PUBLIC})
        owner.call("b_publish", uri="b://new")
        assert by_owner() == (RESOURCES, {})
        owner.call("b_murmur", text="mine")
        owner("prompts/get", name="b/greet")
        owner.prompts()
        assert by_owner() == (LOGGED, {"level": "error", "data": "mine [redacted]"})

        # `a` is shared, so nobody owns its logs. Its other news goes to those who may see it.
        owner.call("a_murmur", text="mine too")
        owner.prompts()
        owner.call("a_touch", uri=PRIVATE)
        assert by_owner() == (UPDATED, {"uri": A + PRIVATE})
        owner.call("a_publish", prompt="hidden")
        assert by_owner() == by_peer() == (PROMPTS, {})
        owner.call("a_publish", uri="demo://private/2")
        assert by_owner() == by_peer() == (RESOURCES, {})
        owner.call("a_publish")
        assert by_owner() == by_peer() == by_tools() == (TOOLS, {})
        owner.call("a_touch", uri=PUBLIC + "/part")
        assert by_owner() == (UPDATED, {"uri": A + PUBLIC + "/part"})
        assert by_public() == (UPDATED, {"uri": PUBLIC + "/part"})
        owner.call("a_publish", uri="demo://public/2")
        assert by_owner() == by_peer() == by_public() == (RESOURCES, {})

        # A subscription ends with its grant, and returns with it.
        kept = [each for each in GRANTS if each is not GRANTS[3]]
        regrant(*kept, to("public", "a/resources", arguments={"uri": {"prefix": "a:"}}))
        assert by_public() == (RESOURCES, {})
        owner.call("a_touch", uri=PUBLIC)
        assert by_owner() == (UPDATED, {"uri": A + PUBLIC})
        regrant(*GRANTS, to("nobody", "a/prompts"), to("tools", "a/prompts"))
        assert by_public() == (RESOURCES, {})
        assert by_nobody() == by_tools() == (PROMPTS, {})
        owner("resources/unsubscribe", uri=A + PUBLIC)
        owner.call("a_touch", uri=PUBLIC)
        assert by_public() == (UPDATED, {"uri": PUBLIC})
        owner.call("a_touch", uri=PRIVATE)
        assert by_owner() == (UPDATED, {"uri": A + PRIVATE})

        # It also outlasts its server, which a reload replaces.
        gateway.config["targets"]["a"]["mcp"]["env"]["AGAIN"] = "1"
        regrant(*GRANTS)
        assert by_owner() == (RESOURCES, {})
        assert by_owner() == (PROMPTS, {})
        owner.call("a_touch", uri=PRIVATE)
        assert by_owner() == (UPDATED, {"uri": A + PRIVATE})

    before = len(asked("a"))
    gateway.http.delete(owner.url, headers=owner.headers)
    eventually(
        lambda: any(
            m == "resources/unsubscribe" and p["uri"] == PRIVATE for m, p in asked("a")[before:]
        ),
        "the server to be told that the subscription is over",
    )


def test_a_halt_that_stops_a_read_stops_what_stands_in_for_it(start, asked):
    gateway = start()
    owner, public = Session(gateway, "all"), Session(gateway, "public")
    others = [("resources/list", {}), ("resources/templates/list", {})]
    others += ways_to_reach("demo://public/2", "demo://public/{id}", "greet")[:3]

    with public.listening() as heard:
        public("resources/subscribe", uri=PUBLIC)
        for number, scope in enumerate([{"subject": "public"}, {"tool": "a/resources"}]):
            halt, before = gateway.operator.halt(**scope), len(asked("a"))
            for method, params in others:
                assert public.error(method, **params)["message"].startswith("halted")
            assert asked("a")[before:] == []
            owner.call("a_touch", uri=f"{PUBLIC}/unheard")
            assert owner.read("b://only")
            gateway.operator.unhalt(halt)
            owner.call("a_touch", uri=f"{PUBLIC}/{number}")
            assert heard() == (UPDATED, {"uri": f"{PUBLIC}/{number}"})

    gateway.operator.halt(tool="a/resources")
    assert owner.uris()[-1] == "b://only" and "a://only" not in owner.uris()
    # The name is still `a`'s, so `b` must not answer for it.
    assert len(owner.error("resources/read", uri=PUBLIC)["data"]["choices"]) == 2
    gateway.operator.halt()
    assert public.prompts() == ["greet"]
