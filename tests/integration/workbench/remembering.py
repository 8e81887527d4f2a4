"""A configuration whose grants depend on what the gateway remembers."""

from tests.support.configs import base_config, grant, read_tool, refund_tool, resource_tool

FRIEND, STRANGER = "bob@example.com", "eve@example.net"
AFTER_STAGING = {"tool": "stage", "same": ["value"], "within": "24h"}
CAREFUL = [
    grant("inbox", "contacts", "stage", "refund"),
    grant("send", approvals=1),
    grant("send", unless_labels=["untrusted"]),
    grant("send", vouched=["value"]),
    grant("deploy", after=AFTER_STAGING),
]
FREE = [grant("*")]


def config_with(grants, *, remembers=True, **overrides):
    tools = {
        "refund": refund_tool(service="refunds"),
        "inbox": read_tool(labels=["untrusted"] if remembers else None),
        "contacts": read_tool(vouches="response.body.map(c, c.email)" if remembers else None),
        **{name: resource_tool(repeat_window="0s") for name in ("send", "stage", "deploy")},
        **overrides.pop("tools", {}),
    }
    limits = [
        {"cost": 1000, "per": "24h", "by": "${args.charge}"},
        {"resources": 2, "per": "1h"},
        {"count": 5, "per": "1h"},
    ]
    services = {"refunds": {"limits": limits}}
    return base_config(tools=tools, grants=grants, services=services, **overrides)


def change(value, name="it"):
    return {"name": name, "value": value}
