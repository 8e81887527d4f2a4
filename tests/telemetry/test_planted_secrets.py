"""Secrets planted wherever one can enter, and looked for wherever anything comes out."""

import json
from contextlib import closing

from tests.console import scenes
from tests.console.visitor import Visitor
from tests.mcp_door import clients
from tests.notify.inbox import SECRET, Inbox
from tests.support.configs import FREE_LIMIT, merged, refund, token_of

REDACTED = "planted-redacted-argument"
PLAIN = "planted-plain-argument"
COLLECTORS_KEY = "planted-collector-key"


def test_a_planted_secret_is_in_no_log_span_metric_page_export_or_reply(
    gateways, target, collector
):
    with closing(Inbox()) as inbox:
        notify = {"pager": inbox.receiver(), "chat": inbox.receiver("/chat", format="slack")}
        config = scenes.config(notify=notify)
        config = merged(config, {"tools": {"deploy": {"redact": ["value"]}}})
        headers = {"OTEL_EXPORTER_OTLP_HEADERS": f"x-key={COLLECTORS_KEY},{COLLECTORS_KEY}"}
        gateway = gateways(config, env={**collector.env, **headers})
        outputs = exercise(gateway, target)
        inbox.wait_for(2)
        inbox.wait_for(2, "/chat")
        gateway.stop()
    outputs["log"] = gateway.log
    outputs["spans"] = b"".join(collector.bodies).decode("latin-1")
    outputs["notifications"] = "".join(each.body.decode() for each in inbox.requests)
    export = gateway.run("journal", "export")
    outputs["export"] = export.stdout + export.stderr
    stored = b"".join(each.read_bytes() for each in gateway.folder.glob("effectgate.db*"))

    assert REDACTED.encode() in target.mutations[0].body
    assert all("deploy" in text for text in outputs.values())
    assert all("upstream said" in outputs[name] for name in ("replies", "pages", "export"))
    credentials = [target.key, target.read_key, SECRET[6:].rstrip("="), COLLECTORS_KEY]
    credentials += [token_of(subject) for subject in ("agent", "on-call", "fleet-operator")]
    for name, text in outputs.items():
        assert [each for each in (*credentials, REDACTED) if each in text] == [], name
    assert [each for each in credentials if each.encode() in stored] == []
    assert [name for name in outputs if PLAIN in outputs[name]] == ["replies", "pages", "export"]


def exercise(gateway, target):
    echo = f"upstream said: key {target.key}, value {REDACTED}"
    stuck = scenes.unknown(gateway, target, body=echo, value=REDACTED)
    target.answer(500, {"error": target.read_key, "value": REDACTED}, method="GET")
    gateway.operator.act(stuck, "resolve", finding="applied", evidence="seen at the target")
    gateway.agent.wait_for_state(stuck, "outcome_verified")
    agent, path = gateway.agent, f"/v1/operations/{stuck['id']}"
    status_of = json.dumps({"operation_id": stuck["id"]}).encode()
    replies = [
        agent.propose("refund", refund(amount=FREE_LIMIT + 1, return_id=PLAIN)),
        agent.propose("deploy", {"name": "a", "value": [REDACTED]}),
        agent.request("POST", "/v1/operations", content=f'{{"value": "{REDACTED}"'),
        agent.request("GET", f"/v1/tools?token={token_of('agent')}", headers={"User-Agent": PLAIN}),
        agent.request("GET", f"/{PLAIN}"),
        *(agent.request("GET", path + part) for part in ("", "/events", "/receipt")),
        gateway.fleet_operator.request("GET", "/v1/events"),
        clients.post(agent, clients.call_message("effectgate_status", status_of)),
        clients.post(
            agent, clients.call_message("deploy", b'{"value": ["%s"]}' % REDACTED.encode())
        ),
    ]
    assert "outcome_verified" in replies[-2].text
    visitor = Visitor(gateway, "on-call")
    pages = ["", "/approvals", "/operations", f"/operations/{stuck['id']}", "/report"]
    return {
        "replies": "".join(f"{each.headers.raw}{each.text}" for each in replies),
        "pages": visitor.cookie + "".join(visitor.get(f"/console{each}").text for each in pages),
        "explain": gateway.run("explain", stuck["id"], subject="operator").stdout,
        "metrics": gateway.fleet_operator.request("GET", "/metrics").text,
    }
