"""One gateway that many tests of the client and the command line share."""

import itertools
from contextlib import closing

import pytest

from tests.support.configs import (
    base_config,
    grant,
    read_tool,
    refund,
    refund_tool,
    resource_tool,
    token_of,
)
from tests.support.gateway import Gateways
from tests.support.target import Target

# Names that frameworks and Python itself have their own uses for.
AWKWARD = dict.fromkeys(("config", "runtime", "run_manager", "callbacks", "context", "self"), "x")


def _config():
    undo = {"tool": "set", "arguments": {"name": "${args.name}", "value": "undone"}}
    anything = {"type": "object", "properties": {"name": {"type": "string"}}}
    config = base_config(
        tools={
            "set": resource_tool(compensate=undo),
            # Nothing but a key tells a repeat of this one from a new call.
            "append": resource_tool("POST", repeat_window="0s"),
            "unprobed": resource_tool(validation="none"),
            "blind": resource_tool(step={"reconcile": None}),
            "hasty": refund_tool(validation={"within": "200ms"}),
            "get": read_tool(),
            # It has an effect, whatever its kind says, so that a test can count its requests.
            "hinted": resource_tool(
                "POST",
                {"reconcile": None},
                kind="hinted_read",
                validation=None,
                resource=None,
                retry=None,
            ),
            "set_redacted": resource_tool(redact=["value"]),
            "free": resource_tool(step={"call": {"json": {"value": "fixed"}}})
            | {"input_schema": anything},
        },
        services={"payments-api": {"limits": [{"cost": 5_000_000, "per": "24h"}]}},
    )
    config["tools"] |= {"set_twice_approved": resource_tool(), "get_approved": read_tool()}
    config["grants"] += [
        grant("set_twice_approved", approvals=2),
        grant("get_approved", approvals=1),
    ]
    return config


class World:
    def __init__(self, gateway, target):
        self.gateway, self.target = gateway, target
        self._numbers = itertools.count(1)

    def settings(self, subject="agent"):
        return self.gateway.url, token_of(subject)

    def refund(self, amount=500):
        """Arguments that no other test has used."""
        return refund(next(self._numbers), amount)

    def change(self, value="v"):
        return {"name": f"n{next(self._numbers)}", "value": value}

    def effects(self, arguments):
        """What the target has done to the charge or resource in these arguments."""
        key = "charge" if "charge" in arguments else "name"
        return [each.data for each in self.target.effects if each.data.get(key) == arguments[key]]


@pytest.fixture(scope="package")
def shared_world(tmp_path_factory):
    folder = tmp_path_factory.mktemp("world")
    with Target() as target, closing(Gateways(folder, target.env)) as gateways:
        yield World(gateways(_config()), target)


@pytest.fixture
def world(shared_world):
    yield shared_world
    shared_world.target.release()
