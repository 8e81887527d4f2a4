"""Answers each MCP method that a client may send. `methods.py` names them.

A handler is given a request that fits its method's schema. It returns a result in wire form, or
raises `MCPError`, `InputRequired` or one of `statuses.REFUSALS`.
"""

import asyncio
from importlib.metadata import version

from mcp.types.version import (
    HANDSHAKE_PROTOCOL_VERSIONS,
    LATEST_HANDSHAKE_VERSION,
    MODERN_PROTOCOL_VERSIONS,
)

from effectgate.mcp import calls, catalogue, jsonrpc, notifications, prompts, resources, server_info
from effectgate.mcp.cancellation import OpenCalls
from effectgate.mcp.clients import new_session_id
from effectgate.mcp.exchange import Exchange
from effectgate.mcp.following import Follower
from effectgate.mcp.listening import Listening
from effectgate.mcp.questions import Questions
from effectgate.mcp.server_reads import Read
from effectgate.mcp.sessions import Sessions
from effectgate_journal.model.encryption import DataKey
from effectgate_journal.model.operation import Json

IDENTITY = {"name": "effectgate", "version": version("effectgate")}


class Handlers:
    def __init__(self, data_key: DataKey, stopped: asyncio.Event) -> None:
        self.open_calls, self.sessions = OpenCalls(), Sessions()
        self.questions = Questions(data_key)
        self.listening = Listening(self.sessions, stopped)
        self._follower = Follower(self.questions, self.sessions)

    async def initialize(self, exchange: Exchange) -> Json:
        wanted, about = exchange.params["protocolVersion"], await _about(exchange)
        agreed = wanted if wanted in HANDSHAKE_PROTOCOL_VERSIONS else LATEST_HANDSHAKE_VERSION
        session_id = new_session_id(exchange.params["capabilities"])
        exchange.reply.headers.append((jsonrpc.SESSION_HEADER.encode(), session_id.encode()))
        return {"protocolVersion": agreed, "serverInfo": IDENTITY, **about}

    async def discover(self, exchange: Exchange) -> Json:
        return {"supportedVersions": list(MODERN_PROTOCOL_VERSIONS), **await _about(exchange)}

    async def ping(self, _: Exchange) -> Json:
        return {}

    async def list_tools(self, exchange: Exchange) -> Json:
        client, tools = exchange.client, await exchange.gateway.tools()
        usable = [each for each in tools if each.needs <= client.capabilities.keys()]
        return {"tools": catalogue.definitions(usable, client.is_old)}

    async def call_tool(self, exchange: Exchange) -> Json:
        return await calls.perform(exchange, self._follower)

    async def list_resources(self, exchange: Exchange) -> Json:
        return await resources.list_resources(exchange.gateway, exchange.params)

    async def list_templates(self, exchange: Exchange) -> Json:
        return await resources.list_templates(exchange.gateway, exchange.params)

    async def list_prompts(self, exchange: Exchange) -> Json:
        return await prompts.list_prompts(exchange.gateway, exchange.params)

    async def complete(self, exchange: Exchange) -> Json:
        return await resources.complete(exchange.gateway, exchange.params)

    async def read_resource(self, exchange: Exchange) -> Json:
        return await self._read(exchange, await resources.read(exchange.gateway, exchange.params))

    async def get_prompt(self, exchange: Exchange) -> Json:
        return await self._read(exchange, await prompts.get(exchange.gateway, exchange.params))

    async def subscribe(self, exchange: Exchange) -> Json:
        session = self.sessions.open(exchange.gateway, exchange.client)
        await session.subscribe(exchange.gateway, exchange.params["uri"])
        return {}

    async def unsubscribe(self, exchange: Exchange) -> Json:
        if session := self.sessions.find(exchange.gateway, exchange.client):
            await session.unsubscribe(exchange.params["uri"])
        return {}

    async def set_level(self, exchange: Exchange) -> Json:
        self.sessions.open(exchange.gateway, exchange.client).log_level = exchange.params["level"]
        return {}

    async def listen(self, exchange: Exchange) -> Json:
        return await self.listening.to_subscription(exchange)

    async def cancel(self, exchange: Exchange) -> None:
        self.open_calls.cancel(exchange.request, exchange.params.get("requestId"))

    async def roots_changed(self, exchange: Exchange) -> None:
        await notifications.roots_changed(exchange.gateway)

    async def _read(self, exchange: Exchange, read: Read) -> Json:
        admission = await self._follower.resume(exchange) or await self._follower.propose(
            exchange, calls.labelled(exchange, read.proposal)
        )
        operation = await self._follower.until_done(exchange, admission)
        return await read.result(operation, exchange.client.is_old)


async def _about(exchange: Exchange) -> dict[str, Json]:
    return {
        "capabilities": await server_info.capabilities(exchange.gateway),
        "instructions": await server_info.instructions(exchange.gateway),
    }
