"""A server that speaks both generations works as `init` configures it, for a client of either."""

import asyncio
import sys

import pytest
from mcp import types

from tests.acceptance.mcp import two_generations_server
from tests.acceptance.mcp.clients import NEW, OLD, listed, over_http, text
from tests.acceptance.mcp.initialised import initialised
from tests.support.configs import principal

pytestmark = pytest.mark.anyio


async def accept(context, params):
    return types.ElicitResult(action="accept", content={"name": "Ada"})


async def test_a_session_speaks_the_generation_of_its_first_call(gateways, tmp_path):
    ledger = tmp_path / "ledger"
    command = sys.executable, two_generations_server.__file__, str(ledger)
    gateway, config, _ = initialised(gateways, command)
    config["principals"] = [principal(name, "default") for name in ("agent", "second")]
    config["grants"][0]["subjects"].append("second")
    gateway.write_config(config)
    ledger.write_text("")
    gateway.start()

    def client(subject, version):
        return over_http(gateway, subject, version, elicitation_callback=accept)

    async def failure(caller, tool):
        result = await caller.call_tool(tool, {})
        assert result.is_error
        return text(result)

    async with client("agent", OLD) as old, client("agent", NEW) as new:
        tools = await listed(new)
        calls = [old.call_tool(tool, {}) for tool in ("in_the_middle", "reading")]
        assert list(map(text, await asyncio.gather(*calls))) == ["Ada", "Ada"]
        assert text(await old.call_tool("resolved", {})) == "Ada"
        assert await listed(new) == tools
        assert (await new.call_tool("people", {})).structured_content == [{"name": OLD}]
        assert (await failure(new, "by_hand")).count("`protocol: newest`") == 1
    assert ledger.read_text().split() == ["alone", "alone", "in_the_middle", "resolved", "by_hand"]
    assert "not as pinned" not in gateway.log

    ledger.write_text("")
    async with client("second", OLD) as old, client("second", NEW) as new:
        assert (await new.call_tool("people", {})).structured_content == [{"name": NEW}]
        for tool in "in_the_middle", "reading":
            assert (await failure(old, tool)).count("`protocol: older`") == 1
        said = await failure(new, "by_hand")
        assert said.count("asks_before_acting") == said.count("asked for more input") == 1
    assert ledger.read_text().split() == ["another", "in_the_middle", "by_hand"]
