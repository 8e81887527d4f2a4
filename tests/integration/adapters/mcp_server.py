"""An MCP server on the official library. Run with `stdio`, or with `http` to be told a port.

Every call first adds its arguments to the file named by `ledger`, so that tests count effects.
"""

import asyncio
import json
import os
import socket
import sys
import warnings
from pathlib import Path

from mcp import MCPError, types
from mcp.server import NotificationOptions, Server
from mcp.server.sse import SseServerTransport
from mcp.server.stdio import stdio_server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ToolsListChanged

SCHEMA = {
    "type": "object",
    "properties": {"item": {"$ref": "#/definitions/item"}, "note": {"default": None}},
    "definitions": {"item": {"type": "string", "x-vendor": [1, 2.5]}},
}
REGIONAL = {
    "type": "object",
    "properties": {"region": {"type": "string", "x-mcp-header": "Region"}},
}
TOOLS = [
    {"name": "echo", "description": "Says it back.", "inputSchema": SCHEMA},
    {"name": "picture", "inputSchema": SCHEMA, "outputSchema": {**SCHEMA, "required": ["absent"]}},
    {"name": "fail", "inputSchema": SCHEMA, "annotations": {"destructiveHint": True}},
    {"name": "wait", "inputSchema": SCHEMA},
    {"name": "regional", "inputSchema": REGIONAL},
]
PICTURE = [
    {"type": "text", "text": "a dot"},
    {"type": "image", "data": "aGk=" * 2000, "mimeType": "image/png", "_meta": {"a/b": 1}},
]
bus = InMemorySubscriptionBus()
meeting = asyncio.Barrier(2)


async def list_tools(context, params):
    start = int(params.cursor) if params and params.cursor else 0
    return types.ListToolsResult(
        tools=[types.Tool.model_validate(tool) for tool in TOOLS[start : start + 2]],
        next_cursor=str(start + 2) if start + 2 < len(TOOLS) else None,
    )


async def confirm(context, params, arguments):
    """Reports progress, logs, waits for another such call, and asks in its protocol's way."""
    session, own = context.session, {"related_request_id": context.request_id}
    form = {"message": arguments["for"], "requested_schema": {"type": "object", "properties": {}}}
    if params.input_responses:
        answer = params.input_responses["who"]
    else:
        for step in range(arguments["steps"]):
            await session.report_progress(step, message="x" * 1000)
        await meeting.wait()
        with warnings.catch_warnings(action="ignore"):  # The newer protocol deprecates logging.
            logging = session.send_log_message("info", arguments["for"], **own)
        await logging
        if context.protocol_version == "2026-07-28":
            asked = types.ElicitRequest(params=types.ElicitRequestFormParams(**form))
            return types.InputRequiredResult(input_requests={"who": asked}, request_state="asked")
        answer = await session.elicit_form(**form, **own)
    return types.CallToolResult(content=[], structured_content=answer.content)


async def call_tool(context, params):
    arguments = dict(params.arguments or {})
    if ledger := arguments.pop("ledger", None):
        with Path(ledger).open("a") as file:
            print(json.dumps(arguments), file=file)
    match params.name:
        case "picture":
            result = {"content": PICTURE, "structuredContent": {"dots": 1, "name": None}}
            return types.CallToolResult.model_validate(result)
        case "fail":
            return types.CallToolResult(content=[types.TextContent(text="no")], is_error=True)
        case "wait":
            reader, writer = await asyncio.open_connection("127.0.0.1", arguments["port"])
            try:
                await reader.read(1)
            finally:
                writer.close()
        case "exit":
            os._exit(1)
        case "ask":
            return types.InputRequiredResult(request_state="again")
        case "confirm":
            return await confirm(context, params, arguments)
        case "elicit":
            answer = await context.session.elicit_form(
                "Who?", {"type": "object", "properties": {}}, related_request_id=context.request_id
            )
            arguments = answer.content
        case "announce":
            await bus.publish(ToolsListChanged())
            await context.session.send_tool_list_changed()
        case "rename_header":
            REGIONAL["properties"]["region"]["x-mcp-header"] += "2"
        case "large":
            arguments = "x" * arguments["size"]
        case "version":
            arguments = context.protocol_version
        case "missing":
            raise MCPError(types.INVALID_PARAMS, "no such tool")
        case "own_code":
            raise MCPError(arguments["code"], "paid, but the receipt was not sent")
        case "broken":
            raise MCPError(types.INTERNAL_ERROR, "the database went away")
    return types.CallToolResult(content=[types.TextContent(text=json.dumps(arguments))])


server = Server(
    "test",
    on_list_tools=list_tools,
    on_call_tool=call_tool,
    on_subscriptions_listen=ListenHandler(bus),
)


async def serve(streams):
    options = server.create_initialization_options(NotificationOptions(tools_changed=True))
    await server.run(*streams, options)


async def over_stdio():
    async with stdio_server() as streams:
        await serve(streams)


def over_http():
    import uvicorn

    inner = server.streamable_http_app()
    sse = SseServerTransport("/messages")
    stateless = StreamableHTTPSessionManager(server, stateless=True)

    async def app(scope, receive, send):
        if scope["type"] == "http":
            if scope["path"] == "/stateless":
                return await stateless.handle_request(scope, receive, send)
            if scope["path"] == "/messages":
                return await sse.handle_post_message(scope, receive, send)
            if scope["path"] == "/sse" and scope["method"] == "GET":
                async with sse.connect_sse(scope, receive, send) as streams:
                    return await serve(streams)
            if scope["path"] == "/sse":
                await send({"type": "http.response.start", "status": 405})
                return await send({"type": "http.response.body"})
            if scope["path"] == "/old" and (b"mcp-method", b"server/discover") in scope["headers"]:
                await send({"type": "http.response.start", "status": 400})
                return await send({"type": "http.response.body"})
            scope = {**scope, "path": "/mcp"}
            return await inner(scope, receive, send)
        async with stateless.run():
            return await inner(scope, receive, send)

    with socket.create_server(("127.0.0.1", 0)) as sock:
        print(sock.getsockname()[1], flush=True)
        uvicorn.Server(uvicorn.Config(app, log_level="critical")).run([sock])


if __name__ == "__main__":
    over_http() if sys.argv[1] == "http" else asyncio.run(over_stdio())
