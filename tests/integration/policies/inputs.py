"""Policy inputs and grants with everything filled in but what a test is about."""

from effectgate_policies import Grant, moment


def grant(**fields):
    return Grant(**{"subjects": ["bot"], "tenant": "acme", "tools": ["refund"], **fields})


def policy_input(arguments=None, *, phase="propose", subject="bot", roles=("agent",), **facts):
    tenant, tool = facts.get("tenant", "acme"), facts.get("tool", "refund")
    return {
        "phase": phase,
        "principal": {
            "subject": subject,
            "tenant": facts.get("own_tenant", tenant),
            "roles": list(roles),
            "issuer": None,
            "claims": facts.get("claims", {}),
        },
        "manifest": {
            "tenant": tenant,
            "tool": tool,
            "tool_revision": "sha256:" + "a" * 64,
            "arguments": {} if arguments is None else arguments,
            "resource": None,
            "evidence_revision": None,
        },
        "manifest_digest": "sha256:" + "b" * 64,
        "tool": {"kind": "mutation", "service": "payments", "cost": 0},
        "operation": {
            "id": "op_1",
            "proposer": facts.get("proposer", subject),
            "state": None,
            "repeat_of": None,
            "compensates": facts.get("compensates"),
        },
        "approvals": [],
        "task": facts.get("task"),
        "attempt": None,
        "time": moment(1_800_000_000_000),
    }
