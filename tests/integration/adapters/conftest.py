import asyncio
import subprocess
import sys
from pathlib import Path

import pytest
import trustme

from effectgate_adapters import adapter_kind
from tests.integration.adapters.targets import MCP_SERVER, Bell, Opened, Web


@pytest.fixture
async def target(tmp_path):
    """Opens a target as the gateway would, with `tmp_path` as the configuration's folder."""
    opened = []

    def open_target(name, max_reply_bytes=2**20, **keys):
        kind = adapter_kind(name)
        adapter = kind.open(
            kind.settings.model_validate(keys), folder=tmp_path, max_reply_bytes=max_reply_bytes
        )
        opened.append(adapter)
        return Opened(kind, adapter)

    yield open_target
    await asyncio.gather(*(adapter.close() for adapter in opened))


@pytest.fixture
async def web():
    async with Web() as server:
        yield server


@pytest.fixture
async def bell():
    async with Bell() as listener:
        yield listener


@pytest.fixture(scope="session")
def authority():
    return trustme.CA()


@pytest.fixture
def ca_file(authority, tmp_path):
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    return Path("ca.pem")


@pytest.fixture(scope="session")
def mcp_origin():
    """An MCP server process: the newer protocol at /new, the older at /old, HTTP+SSE at /sse."""
    with subprocess.Popen([sys.executable, MCP_SERVER, "http"], stdout=subprocess.PIPE) as server:
        try:
            yield f"http://127.0.0.1:{int(server.stdout.readline())}"
        finally:
            server.kill()
