"""Every route in the OpenAPI document, against every role and another tenant."""

from effectgate.actions import BULK_ACTIONS
from tests.acceptance.tasks.calls import open_task
from tests.support.configs import FREE_LIMIT, base_config, principal, refund, refund_tool

FLEET = ("fleet-operator", "fleet-auditor")
ROLES = ("agent", "agent-2", "approver", "operator", "auditor", *FLEET)
FOREIGN = ("globex-agent", "globex-approver", "globex-operator", "globex-auditor")
EVERYONE = (*ROLES, *FOREIGN)
OPERATORS = ("operator", "fleet-operator")
SEEING = ("agent", "approver", "operator", "auditor", *FLEET)
AGENTS = ("agent", "agent-2", "globex-agent")
OVERSEERS = tuple(each for each in EVERYONE if each not in AGENTS)
OPEN = {"GET /healthz", "GET /readyz"}
UNDOCUMENTED = {"GET /metrics"}
PICKED = {"operations": [{"id": "none", "fingerprint": "0"}]}
QUERIES = {f"GET /v1/bulk/{name}": {"unresolved": True} for name in BULK_ACTIONS}
QUERIES["GET /v1/bulk/resolve"]["finding"] = "close"

# route: (who is let in, the body). `{id}` is something of acme's, made by `agent` or `operator`.
ROUTES = {
    "POST /v1/operations": (AGENTS, {"tool": "refund", "arguments": refund("new")}),
    "POST /v1/decisions": (
        tuple(each for each in EVERYONE if each not in FLEET),
        {"tool": "refund", "arguments": refund()},
    ),
    "GET /v1/operations": (EVERYONE, None),
    "GET /v1/operations/{id}": (SEEING, None),
    "GET /v1/operations/{id}/events": (SEEING, None),
    "POST /v1/operations/{id}/approvals": (
        ("approver",),
        {"manifest_digest": "sha256:0", "decision": "approve"},
    ),
    "DELETE /v1/operations/{id}/approvals": (("approver",), None),
    "POST /v1/operations/{id}/repeat": (("agent",), None),
    "POST /v1/operations/{id}/resume": (("agent", *OPERATORS), {}),
    "POST /v1/operations/{id}/cancel": (("agent", *OPERATORS), {}),
    "POST /v1/operations/{id}/revalidate": (("agent", *OPERATORS), {}),
    "POST /v1/operations/{id}/compensate": (("agent", *OPERATORS), {}),
    "POST /v1/operations/{id}/handoff/accept": (OPERATORS, {}),
    "POST /v1/operations/{id}/resolve": (OPERATORS, {"finding": "close", "evidence": "seen"}),
    "POST /v1/operations/{id}/review": (("approver", *OPERATORS), {"evidence_revision": 0}),
    "GET /v1/operations/{id}/receipt": (SEEING, None),
    # A bulk request is let in, and each of its operations is then allowed or refused by itself.
    **dict.fromkeys(QUERIES, (EVERYONE, None)),
    **{f"POST /v1/bulk/{name}": (EVERYONE, PICKED) for name in BULK_ACTIONS},
    "POST /v1/bulk/resolve": (EVERYONE, {**PICKED, "finding": "close", "evidence": "seen"}),
    "GET /v1/events": (("operator", "auditor", "globex-operator", "globex-auditor", *FLEET), None),
    "POST /v1/halts": ((*OPERATORS, "globex-operator"), {"reason": "r", "tool": "unused"}),
    "GET /v1/halts": (EVERYONE, None),
    "DELETE /v1/halts/{id}": (OPERATORS, None),
    "POST /v1/limits/apply": (("fleet-operator",), None),
    "GET /v1/services": (EVERYONE, None),
    "GET /v1/tools": (EVERYONE, None),
    "POST /v1/tasks": ((*AGENTS, "operator", "globex-operator"), {}),
    "GET /v1/tasks": (EVERYONE, None),
    "GET /v1/tasks/{id}": (SEEING, None),
    "POST /v1/tasks/{id}/tokens": (OPERATORS, {"subject": "agent"}),
    "POST /v1/tasks/{id}/usage": (("agent", *OPERATORS), {"tokens": 1}),
    "POST /v1/tasks/{id}/observations": (("agent", "approver", *OPERATORS), {"statement": "s"}),
    "POST /v1/tasks/{id}/answers": (("approver", *OPERATORS), {"question": "q", "answer": "a"}),
    "POST /v1/tasks/{id}/claims": (("agent", *OPERATORS), {}),
    "POST /v1/tasks/{id}/cancel": (("agent", *OPERATORS), {}),
    "GET /v1/scopes": (OVERSEERS, None),
    "POST /v1/scopes/clear": (OPERATORS, {"subject": "agent", "tenant": "acme"}),
    "GET /v1/report": (OVERSEERS, None),
    "GET /v1/journal": (EVERYONE, None),
    "POST /v1/journal/release": (("fleet-operator",), {"evidence": "seen"}),
    "POST /v1/journal/prune": (("fleet-operator",), {"older_than": "30d"}),
    "GET /metrics": (FLEET, None),
}


def test_every_route_lets_in_only_whom_it_should(gateways, target):
    config = base_config(tools={"refund": refund_tool()})
    config["grants"][1]["approvals"] = 2
    config["principals"].append(principal("fleet-auditor", "*", ["auditor"]))
    gateway = gateways(config)
    paths = gateway.caller().read("/openapi.json")["paths"]
    documented = {f"{verb.upper()} {path}" for path in paths for verb in paths[path]}
    assert documented == {*ROUTES, *OPEN} - UNDOCUMENTED
    made = set()

    def fresh(route):
        if "{id}" not in route:
            return ""
        if "/halts" in route:
            thing = gateway.operator.halt(tool="unused").json()["id"]
        elif "/tasks" in route:
            thing = open_task(gateway.agent, questions=["q"])
        else:
            thing = gateway.agent.propose("refund", refund(len(made), FREE_LIMIT + 1)).json()["id"]
            gateway.approver.approve(thing)
        made.add(thing)
        return thing

    for route, (allowed, body) in ROUTES.items():
        verb, path = route.split()
        shared = fresh(route)
        for stranger in (gateway.caller(), gateway.caller(token="not-a-known-token")):
            assert stranger.request(verb, path.format(id=shared), json=body).status_code == 401
        for subject in EVERYONE:
            let_in = subject in allowed
            url = path.format(id=fresh(route) if let_in and verb != "GET" else shared)
            reply = gateway.caller(subject).request(verb, url, json=body, params=QUERIES.get(route))
            case = f"{subject}: {route}: {reply.text}"
            if route in documented:
                assert str(reply.status_code) in paths[path][verb.lower()]["responses"], case
            assert (reply.status_code in (200, 201, 202, 409)) == let_in, case
            if subject in SEEING or (subject, path) == ("agent-2", "/v1/halts"):
                continue
            if "{id}" not in path:
                assert not any(each in reply.text for each in made), case
            else:
                # To another tenant or agent it is as if there were no such thing.
                absent = gateway.caller(subject).request(verb, path.format(id="none"), json=body)
                assert reply.status_code == absent.status_code, case
                assert reply.status_code == 404 or "/halts" in path, case
    assert len(target.mutations) == 2


def test_lists_hold_only_what_the_caller_may_see(gateways):
    gateway = gateways()
    own = {who: gateway.caller(who).propose("refund", refund(who)).json()["id"] for who in AGENTS}
    expected = {
        "agent": ["agent"],
        "approver": ["agent-2", "agent"],
        "globex-auditor": ["globex-agent"],
        "fleet-operator": list(reversed(AGENTS)),
    }
    for viewer, owners in expected.items():
        listed = gateway.caller(viewer).operations(limit=1)
        assert [each["id"] for each in listed] == [own[each] for each in owners]
    assert gateway.agent.operations(subject="agent-2") == []
    assert gateway.auditor.request("GET", "/v1/operations?tenant=globex").status_code == 403
    twice = gateway.fleet_operator.request("GET", "/v1/operations?tenant=acme&tenant=globex")
    assert (twice.status_code, twice.json()["code"]) == (400, "malformed_request")
    assert [each["name"] for each in gateway.agent.read("/v1/tools")["items"]] == ["refund"]
    assert gateway.approver.read("/v1/tools")["items"] == []
    assert gateway.operator.read("/v1/services")["items"][0]["slots_used"] is None
