"""The configurations that replicas reload between, and the same facts as the checker knows them."""

import asyncio
import json
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from effectgate.config import load_config
from effectgate.engine.setup import open_setup
from tests.support.configs import principal

LEASE_MS, TIMEOUT_MS, DEDUPLICATION_MS, ABSENT_AFTER_MS, HOLD_FOR_MS = 1200, 300, 1500, 600, 200
ATTEMPTS, REPEAT_WINDOW_MS = 3, 1500
SLOTS, TENANT_SLOTS, WINDOW_MS, WINDOW_COST, WINDOW_COUNT, RETRIES = 3, 2, 2000, 1200, 7, 4

VARIANTS = {
    "base": "the first configuration",
    "revoked": "ann has no grant, and val is no longer a principal",
    "stricter": "one more approval for all but the smallest amounts, and a single slot",
    "retooled": "order and ship call another version of the API",
    "moved": "the target acts in another account",
    "trimmed": "there is no tool order",
}

# The same subject in two tenants is two callers. Ann both proposes and approves.
ROLES = {
    ("ann", "acme"): ["agent", "approver"],
    ("bot", "acme"): ["agent"],
    ("bot", "globex"): ["agent"],
    ("val", "acme"): ["approver"],
    ("vic", "acme"): ["approver"],
    ("val", "globex"): ["approver"],
    ("vic", "globex"): ["approver"],
    ("opal", "acme"): ["operator"],
    ("opal", "globex"): ["operator"],
    ("root", "*"): ["operator"],
}


@dataclass(frozen=True)
class Tool:
    steps: dict[str, str]
    """Each step's contract: never, lookup (never, but it can be found), absent, within, always."""
    service: str = "bank"
    has_resource: bool = True
    probed: bool = True


TOOLS = {
    "pay": Tool({"main": "within"}),
    "order": Tool({"main": "absent"}),
    "ship": Tool({"pack": "within", "post": "lookup"}),
    "undo": Tool({"main": "lookup"}),
    "flag": Tool({"main": "always"}),
    "mail": Tool({"main": "never"}, "post", has_resource=False, probed=False),
    "peek": Tool({"main": "always"}, "post", has_resource=False, probed=False),
}


def approvals_needed(variant, subject, tool, amount):
    """What the grants below mean, said again without the policy. None is a denial."""
    if amount > 900 or (variant, subject) == ("revoked", "ann"):
        return None
    if subject in ("val", "vic") or (subject in ("opal", "root") and tool != "undo"):
        return None
    return (amount > 100) + (amount > 500) + (variant == "stricter" and 50 < amount <= 500)


def is_principal(variant, subject):
    return (variant, subject) != ("revoked", "val")


@cache
def real_loop():
    """The embedded policy may hand a slow question to a thread, which takes a real loop."""
    return asyncio.new_event_loop()


@cache
def opened(variant):
    """A real `Setup`, shared by every seed. Its own adapters are never used."""
    with TemporaryDirectory() as folder:
        path = Path(folder, "effectgate.yaml")
        path.write_text(json.dumps(_config(variant)))
        return real_loop().run_until_complete(open_setup(load_config(path)))


def close():
    for variant in VARIANTS:
        real_loop().run_until_complete(opened(variant).close())
    real_loop().close()
    opened.cache_clear()
    real_loop.cache_clear()


def _config(variant):
    account = "new" if variant == "moved" else "old"
    per = f"{WINDOW_MS}ms"
    return {
        "deployment": "simulation",
        "journal": {"lease": f"{LEASE_MS}ms"},
        "policy": {"timeout": "10m"},
        "principals": [
            principal(f"{subject}@{tenant}", tenant, roles) | {"subject": subject}
            for (subject, tenant), roles in ROLES.items()
            if is_principal(variant, subject)
        ],
        "grants": _grants(variant),
        "targets": {
            name: {"http": {"url": f"http://127.0.0.1/{name}"}, "account": account}
            for name in ("eu", "us", "readonly")
        },
        "services": {
            "bank": {
                "max_concurrent": 1 if variant == "stricter" else SLOTS,
                "max_concurrent_per_tenant": TENANT_SLOTS,
                "max_queued": 4,
                "limits": [{"cost": WINDOW_COST, "per": per}, {"count": WINDOW_COUNT, "per": per}],
                "retry_budget": {"ratio": 0, "minimum": RETRIES, "per": per},
            },
            "post": {},
        },
        "tools": {
            name: _tool(name, variant) for name in TOOLS if (variant, name) != ("trimmed", "order")
        },
    }


def _grants(variant):
    agents = ["bot"] if variant == "revoked" else ["ann", "bot"]
    tiers = {50: 0, 100: 1, 900: 2} if variant == "stricter" else {100: 0, 500: 1, 900: 2}
    return [
        {"subjects": subjects, "tenant": "*", "tools": tools}
        | {"arguments": {"amount": {"max": most}}, "approvals": approvals}
        for subjects, tools in ((agents, ["*"]), (["opal", "root"], ["undo"]))
        for most, approvals in tiers.items()
    ]


def api_version(variant, tool):
    return "v2" if variant == "retooled" and tool in ("order", "ship") else "v1"


def _tool(name, variant):
    tool = TOOLS[name]
    written = {
        "service": tool.service,
        "input_schema": {
            "type": "object",
            "required": ["name", "amount", "region"],
            "properties": {"name": {"type": "string"}, "amount": {"type": "integer"}},
        },
        "retry": {"attempts": ATTEMPTS, "backoff": "60ms", "deadline": "2s"},
        "steps": [_step(name, step, variant) for step in tool.steps],
    }
    if name == "peek":
        return written | {"kind": "read"}
    written |= {"cost": "${args.amount}", "repeat_window": f"{REPEAT_WINDOW_MS}ms"}
    written["validation"] = _validation(name) if tool.probed else "none"
    if tool.has_resource:
        written["resource"] = "${args.name}"
    if name in ("pay", "order", "ship"):
        undoing = {"name": "${args.name}", "amount": "${args.amount}", "region": "${args.region}"}
        written["compensate"] = {"tool": "undo", "arguments": undoing}
    if name == "pay":
        written |= {"effect_key": "${args.name}", "expires_after": "3s"}
    if name == "flag":
        before = {"name": "old", **_read("before", "main"), "require": "response.status == 200"}
        written |= {"before": [before], "release_slot": "applied"}
    return written


def _step(tool, name, variant):
    contract = TOOLS[tool].steps[name]
    body = {"arguments": "${args}", "tenant": "${operation.tenant}"}
    step = {
        "name": name,
        "timeout": f"{TIMEOUT_MS}ms",
        "call": {
            "target": {"by": "${args.region}", "one_of": {"eu": "eu", "us": "us"}},
            "method": "POST",
            "path": f"/{api_version(variant, tool)}/{tool}/{name}/${{args.name}}",
            "query": {"reference": "${operation.id}"},
            "headers": {"Idempotency-Key": "${step.key}"},
            "json": body | ({"parcel": "${steps.pack.result}"} if name == "post" else {}),
        },
    }
    if tool == "peek":
        return step
    if contract in ("within", "always"):
        step["resend"] = {"within": f"{DEDUPLICATION_MS}ms"} if contract == "within" else contract
    if contract in ("lookup", "absent") or tool == "pay":
        step["reconcile"] = _read("lookup", name) | {"applied_when": "size(response.body.data) > 0"}
    if contract == "absent":
        step["reconcile"]["absent_when"] = "size(response.body.data) == 0"
        step["reconcile"]["absent_after"] = f"{ABSENT_AFTER_MS}ms"
    return step


def _validation(tool):
    expect = "response.body.data.exists(each, each.amount == args.amount)"
    probes = [
        {"name": step, **_read("probe", step), "expect": expect} for step in TOOLS[tool].steps
    ]
    holding = {"hold_for": f"{HOLD_FOR_MS}ms"} if tool == "order" else {}
    return {"within": "700ms", "interval": "200ms", "probes": probes, **holding}


def _read(purpose, step):
    query = {"reference": "${operation.id}"}
    call = {"target": "readonly", "path": f"/{purpose}/{step}", "query": query}
    return {"call": call, "timeout": f"{TIMEOUT_MS}ms"}
