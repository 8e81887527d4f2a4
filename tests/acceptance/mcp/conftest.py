"""One gateway for the tests that can share it, since each costs seconds to start."""

from contextlib import closing
from itertools import count

import pytest

from tests.support.configs import (
    base_config,
    grant,
    read_tool,
    refund_tool,
    resource_tool,
)
from tests.support.gateway import Gateways
from tests.support.target import Target

_TEXT = {"type": "object", "properties": {"text": {"type": "string"}}}
_numbers = count(1)


def _command(script, **keys):
    call = {"target": "shell", "argv": ["sh", "-c", script, "--", "${args.text}"]}
    return {"input_schema": _TEXT, "call": call, **keys}


def _config():
    regional = read_tool(input_schema={"properties": {"name": {"x-mcp-header": "Name"}}})
    config = base_config(
        tools={
            "change": resource_tool(),
            "plain_refund": refund_tool(effect_key=None),
            "secret_change": resource_tool(redact=["value"]),
            "guarded_change": resource_tool(),
            "look": read_tool(),
            "regional": regional,
            "say": _command('printf %s "$1"', kind="read"),
            "complain": _command('printf %s "$1" >&2; exit 3', validation="none"),
            "anything": {"kind": "read", "call": {"target": "shell", "argv": ["true"]}},
            "forbidden": resource_tool(),
        },
        targets={"shell": {"command": {}}},
        input_limits={"body": "64KiB"},
    )
    free = config["tools"].keys() - {"refund", "guarded_change", "forbidden"}
    config["grants"] = [
        *(each for each in config["grants"] if each["tools"] == ["refund"]),
        grant(*sorted(free)),
        grant("guarded_change", approvals=1),
    ]
    config["principals"][1]["roles"] = ["agent", "auditor"]  # agent-2
    return config


@pytest.fixture(scope="session")
def _shared(tmp_path_factory):
    with (
        Target() as target,
        closing(Gateways(tmp_path_factory.mktemp("mcp"), target.env)) as gateways,
    ):
        yield gateways(_config()), target


@pytest.fixture
def shared(_shared):
    """The shared gateway."""
    return _shared[0]


@pytest.fixture
def service(_shared):
    """Its target."""
    yield _shared[1]
    _shared[1].release()


@pytest.fixture
def effects(service):
    """Call it for the effects since this test began."""
    before = len(service.effects)
    return lambda: service.effects[before:]


@pytest.fixture
def number():
    """For names that no other test has used."""
    return next(_numbers)
