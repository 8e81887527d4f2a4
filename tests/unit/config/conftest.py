import json

import pytest

from effectgate.config import ConfigError, load_config
from tests import ROOT

TARGETS = {
    "api": {"http": {"url": "http://127.0.0.1:1"}},
    "other": {"http": {"url": "http://127.0.0.1:2"}},
}
CALL = {"target": "api", "method": "POST", "path": "/things"}
LOOK = {"target": "other", "path": "/things"}
PROBE = {"name": "there", "call": LOOK, "expect": "response.status == 200"}
SCHEMA = {"type": "object", "properties": {"id": {}, "amount": {}, "note": {}}}


REFUNDS = (ROOT / "examples/refunds/effectgate.yaml").read_text()
SECRET = "sk_live_9f8e7d6c5b4a"
ENV = {
    "AGENT_TOKEN": "agent-token",
    "APPROVER_TOKEN": "approver-token",
    "OPERATOR_TOKEN": "operator-token",
    "PAYMENTS_URL": "http://127.0.0.1:1",
    "PAYMENTS_KEY": SECRET,
    "PAYMENTS_READ_KEY": "rk_live_0a1b2c3d",
}


def with_tool(sections=None, **keys):
    """A configuration whose one tool, `t`, has these keys. None removes one."""
    tool = {"input_schema": SCHEMA, "call": CALL, "validation": "none", **keys}
    tool = {key: value for key, value in tool.items() if value is not None}
    return {"targets": TARGETS, "tools": {"t": tool}, **(sections or {})}


class Loader:
    """Saves text, bytes or a dict as a configuration, and loads it."""

    def __init__(self, folder):
        self.path = folder / "effectgate.yaml"

    def __call__(self, config, env=None, **options):
        text = json.dumps(config, indent=1) if isinstance(config, dict) else config
        self.path.write_bytes(text.encode() if isinstance(text, str) else text)
        return load_config(self.path, env or {}, **options)

    def problems(self, config, env=None):
        with pytest.raises(ConfigError) as refusal:
            self(config, env)
        return refusal.value.problems

    def problem(self, config, env=None):
        """The only problem: one fault must not be reported as several."""
        (problem,) = self.problems(config, env)
        return problem

    def plan(self, sections=None, **keys):
        return self(with_tool(sections, **keys)).tools["t"].plan


@pytest.fixture
def load(tmp_path):
    return Loader(tmp_path)
