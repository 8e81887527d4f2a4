"""Configurations as plain dicts, each a fresh copy that a test may edit.

    config = base_config(
        tools={"refund": refund_tool(step={"resend": None}, validation={"within": "1s"})},
        services={"payments-api": {"max_concurrent": 5}},
    )

Overrides merge into mappings at any depth and replace anything else; None removes a key.
`${env.PAYMENTS_*}` point at the `target` fixture. Pacing is quick, and timeouts are long enough
for a busy machine, so a test that waits for one to run out should shorten it.
"""

import copy
import hashlib

# subject: (tenant, roles)
PRINCIPALS = {
    "agent": ("acme", ["agent"]),
    "agent-2": ("acme", ["agent"]),
    "approver": ("acme", ["approver"]),
    "approver-2": ("acme", ["approver"]),
    "operator": ("acme", ["operator"]),
    "auditor": ("acme", ["auditor"]),
    "globex-agent": ("globex", ["agent"]),
    "globex-approver": ("globex", ["approver"]),
    "globex-operator": ("globex", ["operator"]),
    "globex-auditor": ("globex", ["auditor"]),
    "fleet-operator": ("*", ["operator", "auditor"]),
}

# A refund above the first needs one approval, and above the second is denied.
FREE_LIMIT = 10_000
APPROVED_LIMIT = 500_000


def merged(base, overrides):
    """A copy of `base` with `overrides` merged in."""
    result = copy.deepcopy(base)
    for key, value in overrides.items():
        if value is None:
            result.pop(key, None)
        elif isinstance(value, dict) and isinstance(result.get(key), dict):
            result[key] = merged(result[key], value)
        else:
            result[key] = copy.deepcopy(value)
    return result


def token_of(subject):
    return f"token-of-{subject}-5e1c"


def principal(subject, tenant="acme", roles=("agent",)):
    """An entry of `principals` that `gateway.caller(subject)` can act as."""
    digest = hashlib.sha256(token_of(subject).encode()).hexdigest()
    return {"subject": subject, "tenant": tenant, "roles": list(roles), "token_sha256": digest}


def grant(*tools, **overrides):
    """An entry of `grants` that lets acme's agents use these tools."""
    return merged({"subjects": ["agent*"], "tenant": "acme", "tools": list(tools)}, overrides)


def base_config(**overrides):
    """Everyone in PRINCIPALS, SQLite, and `refund`.

    Each tenant's agents may refund within the limits above, and use any other tool freely.
    """
    targets = {
        name: {"http": {"url": "${env.PAYMENTS_URL}", "headers": {"Authorization": bearer}}}
        for name, bearer in [
            ("payments", "Bearer ${env.PAYMENTS_KEY}"),
            ("payments-readonly", "Bearer ${env.PAYMENTS_READ_KEY}"),
        ]
    }
    base = {
        "version": 1,
        "deployment": "test",
        "listen": "127.0.0.1:0",
        "journal": {"url": "sqlite:///effectgate.db"},
        "principals": [principal(subject, *rest) for subject, rest in PRINCIPALS.items()],
        "targets": targets,
        "services": {"payments-api": {"max_concurrent": 64}},
    }
    # A tool that is given replaces the default whole, so that what it left out stays out.
    tools = {"refund": refund_tool(), **overrides.pop("tools", {})}
    base["tools"] = {name: tool for name, tool in tools.items() if tool is not None}
    base["grants"] = _grants(list(base["tools"]))
    return merged(base, overrides)


def _grants(tools):
    grants = []
    for who in {}, {"subjects": ["globex-agent"], "tenant": "globex"}:
        if "refund" in tools:
            free, approved = (
                {"amount": {"min": 1, "max": n}} for n in (FREE_LIMIT, APPROVED_LIMIT)
            )
            grants.append(grant("refund", arguments=free, **who))
            grants.append(grant("refund", arguments=approved, approvals=1, **who))
        if others := [name for name in tools if name != "refund"]:
            grants.append(grant(*others, **who))
    return grants


def refund(number=1, amount=500, **overrides):
    """Arguments for `refund`. Different numbers share neither a resource nor an effect key."""
    return {"charge": f"ch_{number}", "return_id": f"ret_{number}", "amount": amount, **overrides}


def refund_tool(step=None, **overrides):
    """The example's refund tool, with `step` merged into its one step.

    It has an effect key, a lookup and a probe. Unlike the example it promises no safe resend, as
    the target does not deduplicate: add `step={"resend": {"within": "24h"}}` when it does.
    """
    create = {
        "name": "create",
        "timeout": "20s",
        "call": {
            "target": "payments",
            "method": "POST",
            "path": "/charges/${args.charge}/refunds",
            "headers": {"Idempotency-Key": "${step.key}"},
            "json": {"amount": "${args.amount}", "reference": "${operation.id}"},
        },
        "reconcile": _reconcile("/refunds"),
    }
    settled = (
        "size(response.body.data) == 1"
        " && response.body.data[0].charge == args.charge"
        " && response.body.data[0].amount == args.amount"
        ' && response.body.data[0].status == "succeeded"'
    )
    tool = {
        "description": "Refund part of a charge. Amounts are in cents.",
        "service": "payments-api",
        "input_schema": _schema(charge="string", return_id="string", amount="integer"),
        "resource": "${args.charge}",
        "effect_key": "${args.charge}/${args.return_id}",
        "cost": "${args.amount}",
        "retry": {"attempts": 3, "backoff": "20ms", "deadline": "1m"},
        "steps": [merged(create, step or {})],
        "validation": _validation("refund_settled", "/refunds", settled),
    }
    return merged(tool, overrides)


def resource_tool(method="PUT", step=None, **overrides):
    """Changes the target's resource `name` to `value`. A lookup and a probe, and no effect key."""
    change = {
        "name": "change",
        "timeout": "20s",
        "call": {
            "target": "payments",
            "method": method,
            "path": "/resources/${args.name}",
            "query": {"reference": "${operation.id}"},
            "headers": {"Idempotency-Key": "${step.key}"},
            "json": {"value": "${args.value}"},
        },
        "reconcile": _reconcile("/resources"),
    }
    tool = {
        "description": "Change a resource.",
        "service": "payments-api",
        "input_schema": _schema(name="string", value="string"),
        "resource": "${args.name}",
        "retry": {"attempts": 3, "backoff": "20ms", "deadline": "1m"},
        "steps": [merged(change, step or {})],
        "validation": _validation("changed", "/resources", "size(response.body.data) > 0"),
    }
    return merged(tool, overrides)


def read_tool(**overrides):
    """Reads the target's resource `name`."""
    tool = {
        "description": "Read a resource.",
        "kind": "read",
        "input_schema": _schema(name="string"),
        "call": {"target": "payments-readonly", "method": "GET", "path": "/resources/${args.name}"},
    }
    return merged(tool, overrides)


def _schema(**types):
    return {
        "type": "object",
        "required": list(types),
        "additionalProperties": False,
        "properties": {name: {"type": kind} for name, kind in types.items()},
    }


def _lookup(path):
    query = {"reference": "${operation.id}"}
    return {"target": "payments-readonly", "method": "GET", "path": path, "query": query}


def _reconcile(path):
    return {
        "call": _lookup(path),
        "applied_when": "size(response.body.data) > 0",
        "result": "response.body.data[0]",
    }


def _validation(name, path, expect):
    probe = {"name": name, "call": _lookup(path), "expect": expect}
    return {"within": "20s", "interval": "50ms", "probes": [probe]}
