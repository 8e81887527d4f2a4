import os
from contextlib import AsyncExitStack

import pytest

from effectgate_policies import PolicySource, open_policy
from tests.integration.policies.inputs import grant
from tests.support.programs import program


@pytest.fixture
def opa_on_path(monkeypatch):
    monkeypatch.setenv("PATH", str(program("opa").parent), prepend=os.pathsep)


@pytest.fixture
async def opened():
    """Opens policies, by default with one grant that allows any refund, and closes them."""
    async with AsyncExitStack() as stack:

        async def open_one(grants=None, **source):
            grants = [grant()] if grants is None else grants
            policy = await open_policy(PolicySource(**source), grants)
            stack.push_async_callback(policy.close)
            return policy

        yield open_one


@pytest.fixture
def folder(tmp_path, opa_on_path):
    """Writes a folder of policy from names and their text or bytes."""

    def write(files):
        root = tmp_path / "policy"
        root.mkdir(exist_ok=True)
        for name, content in files.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return root

    return write
