"""A gateway with a secret in each place where one can enter, and work that uses them all."""

import json
import sys
from base64 import b64decode, b64encode

from effectgate.lab.messages import Reply
from tests.acceptance.console.visitor import Visitor
from tests.acceptance.mcp import clients
from tests.acceptance.tasks.calls import claim, look, open_task, post
from tests.integration.identity.issuer import ISSUER, jwk, jwks, signed
from tests.integration.notify.inbox import SECRET
from tests.support.configs import base_config, grant, principal, resource_tool, token_of
from tests.support.waiting import eventually

PIN = "482913"
PHRASE = "50% of/tell <nobody>"
OLD_PIN = "planted-previous-pin"
"""What the pre-read of a tool with `redact` fetches."""
FETCHED = "planted-row-of-somebody-else"
FLEETS_WORDS = "planted-charge-of-another-tenant"
PLAIN = "planted-plain-argument"
WRONG_TOKEN = "planted-token-that-nobody-has"

CREDENTIALS = {
    "URL_PASSWORD": "Hq7pL0vN3xRs8TuW",
    "URL_QUERY_KEY": "Bn4mK9jD2fGh6YzA",
    "URL_PATH": "Zk3v9QpL2mXw7RtB",
    "COMMAND_TOKEN": "Cw5eR8tY1uIo4PaS",
    "OPTION_TOKEN": "Dx6fT9gH2jKl5MnB",
    "SERVER_TOKEN": "Ev7cB0nM3qWe6RtY",
    "HOOK_PATH": "Fu8iO1pA4sDf7GhJ",
    "COLLECTOR_KEY": "Gk9lZ2xC5vBn8MqW",
    "TOKEN_IN_FILE": "Je0rT3yU6iOp9AsD",
}
BASIC = b64encode(f"gateway:{CREDENTIALS['URL_PASSWORD']}".encode()).decode()

_RULES = """package effectgate.custom

deny contains concat(" ", ["policy quotes", input.manifest.arguments.pin]) if {
	input.manifest.arguments.name == "frozen"
}
"""
_SERVER = """
import os
from mcp.server import MCPServer

server = MCPServer("planted")

@server.tool()
def whoami() -> str:
    return "server said " + os.environ["API_TOKEN"]

server.run()
"""
_SCRIPT = 'echo "command said $API_TOKEN $1"; echo "$API_TOKEN $1" >&2'


def start(gateways, inbox, mirror, collector, outside, opa):
    """`mirror` is a target that echoes its requests. No tool can read the folder `outside`."""
    mirror.answer = _echo
    (token_file := outside / "token").write_text(CREDENTIALS["TOKEN_IN_FILE"])
    key = CREDENTIALS["COLLECTOR_KEY"]
    env = {
        **CREDENTIALS,
        **collector.env,
        "PATH": f"{opa.parent}:/usr/bin:/bin",
        "OTEL_EXPORTER_OTLP_HEADERS": f"x-key={key},{key}",
        "HOOK_URL": mirror.receiver(f"/hooks/{CREDENTIALS['URL_PATH']}")["url"],
        "CHAT_URL": inbox.receiver(f"/{CREDENTIALS['HOOK_PATH']}")["url"],
        "SIGNING_SECRET": SECRET,
    }
    files = {"policy/rules.rego": _RULES, "jwks.json": jwks(jwk()), "server.py": _SERVER}
    return gateways(_config(mirror, inbox, token_file), env=env, files=files)


def _echo(request):
    token = request.headers["authorization"].split()[-1]
    said = [request.path, request.query, dict(request.headers), token]
    if token == BASIC:
        said.append(b64decode(token).decode())
    return Reply(200, {"upstream said": said}, {"x-seen": token})


def _config(mirror, inbox, token_file):
    with_password = mirror.receiver()["url"].replace("://", "://gateway:${env.URL_PASSWORD}@")
    server = {"command": [sys.executable, "server.py"], "env": {"API_TOKEN": "${env.SERVER_TOKEN}"}}
    targets = {
        "basic": {"http": {"url": with_password + "?api_key=${env.URL_QUERY_KEY}"}},
        "hook": {"http": {"url": "${env.HOOK_URL}", "token_file": str(token_file)}},
        "shell": {"command": {"env": {"API_TOKEN": "${env.COMMAND_TOKEN}"}}},
        "server": {"mcp": {**server, "command": [*server["command"], "--key=${env.OPTION_TOKEN}"]}},
        "files": {"file": {"root": "."}},
    }
    calls = {
        "basic": {"target": "basic", "path": "/resources"},
        "hook": {"target": "hook"},
        "shell": {"target": "shell", "argv": ["sh", "-c", _SCRIPT, "sh", "hello"]},
        "whoami": {"target": "server"},
    }
    before = [{"name": "old", "call": {"target": "payments-readonly", "path": "/resources/old"}}]
    text = {"type": "string"}
    properties = {"name": text, "pin": {**text, "pattern": "^[0-9]{6}$"}, "value": text}
    undoing = {"name": "${args.name}", "value": "${args.pin} ${args.value} ${before.old.text}"}
    tools = {
        **{name: {"kind": "read", "call": call} for name, call in calls.items()},
        "set_pin": resource_tool(
            input_schema={"properties": properties, "required": ["name", "pin", "value"]},
            redact=["pin", "value"],
            resource="${sha256(args.pin)}",
            effect_key="${args.name}/${args.pin}",
            before=before,
            step={"call": {"json": {"pin": "${args.pin}"}}, "reconcile": None},
            compensate={"tool": "put", "arguments": undoing},
        ),
        "put": resource_tool(),
        "copy": resource_tool(before=before),
        "refund": None,
    }
    probe = {"name": "each", "for_each": "[args.code]", "expect": "response.status == 404"}
    probe["call"] = {"target": "payments-readonly", "path": "/resources/${item}"}
    issuer = {"issuer": ISSUER, "audience": "effectgate", "tenants": ["acme"], "roles": ["agent"]}
    config = base_config(
        targets=targets,
        tools=tools,
        task_kinds={"default": {"before": before, "validation": {"probes": [probe]}}},
        policy={"rego": "policy"},
        oidc=[{**issuer, "jwks_file": "jwks.json"}],
        notify={
            "pager": inbox.receiver(secret="${env.SIGNING_SECRET}"),
            "chat": {"url": "${env.CHAT_URL}", "format": "slack"},
        },
        grants=[grant("set_pin", approvals=1), grant(*calls, "put", "copy")],
    )
    config["principals"].append(principal("on-call", "*", ["operator", "approver"]))
    return config


def pin_call(name, pin=PIN):
    return {"name": name, "pin": pin, "value": PHRASE}


def echo_credentials(gateway, mirror):
    agent, sent = gateway.agent, mirror.requests
    for tool in "basic", "hook":
        assert "upstream said" in agent.propose(tool, {}).text
    assert CREDENTIALS["URL_PATH"] in sent[1].path
    assert BASIC in sent[0].headers["authorization"]
    assert sent[0].query == {"api_key": CREDENTIALS["URL_QUERY_KEY"]}
    assert CREDENTIALS["TOKEN_IN_FILE"] in sent[1].headers["authorization"]
    assert "command said [redacted]" in agent.propose("shell", {}).text
    assert (
        "server said [redacted]" in clients.post(agent, clients.call_message("whoami", b"{}")).text
    )


def present_tokens(gateway):
    """Returns the signed one."""
    token = signed(sub="agent-signed")
    assert gateway.caller(token=token).propose("put", {"name": "s", "value": PLAIN}).is_success
    for wrong in WRONG_TOKEN, token[:-4]:
        assert gateway.caller(token=wrong).request("GET", "/v1/tools").status_code == 401
    gateway.caller().request("POST", "/console/sign-in", data={"token": WRONG_TOKEN})
    agent = gateway.agent
    agent.request("GET", f"/v1/tools?token={token_of('agent')}", headers={"User-Agent": PLAIN})
    agent.request("GET", f"/{PLAIN}")
    return token


def send_faulty_calls(gateway):
    agent = gateway.agent
    assert "policy quotes [redacted]" in agent.propose("set_pin", pin_call("frozen")).text
    for arguments in pin_call("frozen"), pin_call("a", f"{PIN}!"), pin_call("a", [PIN]):
        body = {"tool": "set_pin", "arguments": arguments}
        agent.request("POST", "/v1/decisions", json=body)
        assert agent.request("POST", "/v1/operations", json=body).is_client_error
        clients.post(agent, clients.call_message("set_pin", json.dumps(arguments).encode()))
    agent.request("POST", "/v1/operations", content=f'{{"pin": "{PIN}"')


def work_on_a_task(gateway, target):
    """Returns the task, and its operation that set the PIN."""
    agent, approver, operator = gateway.agent, gateway.approver, gateway.operator
    quoted = f"{PIN} and {PHRASE} and {target.key}"
    target.answer(200, {"pin": OLD_PIN}, method="GET", path="/resources/old", times=2)
    given = {"code": PIN, "card": {"pin": PIN, "value": PHRASE}}
    task = open_task(operator, "k", objective=f"Set {quoted}", input=given, questions=[f"{PIN}?"])
    post(agent, task, "observations", statement=f"The PIN is {PIN}")
    post(agent, task, "observations", id=PIN, source=PIN, supports=PIN, derived_from=PIN)
    post(agent, task, "observations", id=PIN, statement="something else")
    post(operator, task, "answers", question=f"{PIN}?", answer=quoted)
    post(operator, task, "answers", question=f"not {PIN}?", answer=quoted)

    target.answer(500, f"upstream said: key {target.key}, {quoted}", commit=True)
    setting = agent.propose("set_pin", pin_call("a"), key="k", task_id=task).json()
    post(operator, task, "observations", statement=f"{PIN} is doubted", material=True)
    approver.approve(setting, comment=f"checked {quoted}")
    approver.act(setting, "review", evidence_revision=1, comment=f"read {quoted}")
    agent.wait_for_handoff(setting)
    assert target.mutations[-1].json == {"pin": PIN, "value": PHRASE}
    assert "probe each[[redacted]] passed" in claim(agent, task)["confirmed"]
    operator.act(setting, "handoff/accept", reason=f"taking {quoted}")
    target.answer(500, {"error": target.read_key, "pin": int(PIN)}, method="GET")
    found = {"evidence": f"saw {quoted}", "result": {"pin": int(PIN), "key": target.key}}
    assert operator.act(setting, "resolve", finding="applied", **found).is_success
    agent.wait_for_state(setting, "outcome_verified")
    assert agent.propose("set_pin", pin_call("a"), key="another").json()["replayed"]
    assert agent.act(setting, "compensate", reason=f"undo {quoted}").json()["verified"]
    assert all(each in target.mutations[-1].json["value"] for each in (PIN, PHRASE, OLD_PIN))

    rejected, withdrawn, _ = (
        agent.propose("set_pin", pin_call(name), task_id=task) for name in "bcd"
    )
    approver.reject(rejected, comment=f"never {quoted}")
    agent.act(withdrawn, "cancel", reason=f"not {quoted}")
    halt = operator.halt(f"{target.key} leaked", tool="put")
    post(agent, task, "claims", statement=f"I set {quoted}")
    assert post(operator, task, "cancel", reason=f"{quoted} leaked").json()["state"] == "cancelled"
    assert agent.propose("set_pin", pin_call("e"), task_id=task).status_code == 409
    operator.unhalt(halt)
    assert "leaked" in look(agent, task)["summary"]
    return task, setting


def fetch_other_peoples_data(gateway, target):
    """A pre-read, a lookup and a probe each see it."""
    rows = {"data": [{"id": "mine"}], "others": FETCHED}
    fetching = target.answer(200, rows, method="GET", times=None)
    target.drop_reply()
    copied = gateway.agent.propose("copy", {"name": "c", "value": PLAIN})
    gateway.agent.wait_for_state(copied, "outcome_verified")
    assert fetching.hits == 3
    fetching.release()


def halt_the_fleet(gateway):
    gateway.fleet_operator.halt(FLEETS_WORDS)
    assert gateway.agent.propose("put", {"name": "h", "value": "v"}).status_code == 503


def read_everything(gateway, task):
    """Each kind of caller asks for all that it may see, through each API."""
    ids = [each["id"] for each in gateway.auditor.operations()]
    paths = [f"operations/{id}{part}" for id in ids for part in ("", "/events", "/receipt")]
    paths += ["operations", "events?limit=500", "tasks", f"tasks/{task}", "halts", "tools"]
    paths += ["services", "report", "journal"]
    for subject in "agent", "auditor", "globex-operator", "fleet-operator":
        for path in paths:
            assert gateway.caller(subject).request("GET", f"/v1/{path}").status_code < 500
    for id in ids:
        asked = json.dumps({"operation_id": id}).encode()
        clients.post(gateway.agent, clients.call_message("effectgate_status", asked))
    pages = ["", "/approvals", "/operations", "/tasks", f"/tasks/{task}", "/report"]
    visitor = Visitor(gateway, "on-call")
    for page in *pages, *(f"/operations/{id}" for id in ids):
        assert visitor.get(f"/console{page}").status_code == 200


def wait_for_notifications(inbox):
    """The fleet's halt is the last event."""
    for path in "/", f"/{CREDENTIALS['HOOK_PATH']}":
        eventually(
            lambda path=path: any(
                each.path == path and FLEETS_WORDS.encode() in each.body for each in inbox.taken
            )
        )
