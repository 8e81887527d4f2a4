"""Tools that set one of the target's resources, and whose probe reads its present value."""

import httpx2

from tests.support.configs import merged, resource_tool

_READ = {"target": "payments-readonly", "method": "GET", "path": "/resources/${args.name}"}


def flag(value, name="a"):
    return {"name": name, "value": value}


def set_tool(step=None, **overrides):
    probe = {"name": "set", "call": _READ, "expect": "response.body.value.value == args.value"}
    return merged(resource_tool(step=step, validation={"probes": [probe]}), overrides)


def undoable_tools(step=None, **overrides):
    """`set` is undone by `put`, which writes back what was there before."""
    arguments = {"name": "${args.name}", "value": "${before.old.body.value.value}"}
    undoable = {
        "before": [{"name": "old", "call": _READ}],
        "compensate": {"tool": "put", "arguments": arguments},
    }
    return {"set": set_tool(step, **undoable, **overrides), "put": set_tool()}


def values(target, name="a"):
    return [each.data["value"]["value"] for each in target.effects if each.data["name"] == name]


def put_directly(target, name, body, **query):
    headers = {"Authorization": f"Bearer {target.key}"}
    url = f"{target.url}/resources/{name}"
    httpx2.put(url, json=body, params=query, headers=headers, trust_env=False).raise_for_status()
