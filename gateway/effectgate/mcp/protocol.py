"""Speaks both generations of MCP over HTTP, dispatching each message by the table in `methods.py`.

The official library checks what comes in and what goes out. Its transport is not used, because it
abandons a call whose client has left, and it can ask a client for input only in a stored session.
Here any replica can answer any request, and clients survive a restart.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from mcp import MCPError, types
from mcp.server.streamable_http import check_accept_headers
from mcp.types.methods import CACHEABLE_METHODS, serialize_server_result
from pydantic import ValidationError
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Send

from effectgate.mcp import envelopes, jsonrpc, server_info
from effectgate.mcp.envelopes import Envelope, Rejected
from effectgate.mcp.exchange import Credential, Exchange
from effectgate.mcp.following import InputRequired
from effectgate.mcp.handlers import IDENTITY, Handlers
from effectgate.mcp.jsonrpc import Message
from effectgate.mcp.methods import FROM_CLIENT, Treatment
from effectgate.mcp.replies import Reply
from effectgate.mcp.server_reads import as_error
from effectgate.runtime.runtime import Runtime
from effectgate.views import statuses
from effectgate_journal.errors import Refused
from effectgate_journal.model.operation import Json

log = logging.getLogger(__name__)

_UNCACHED = {"ttlMs": 0, "cacheScope": "private"}
"""Grants change, a tool that drifts is withheld, and each caller is shown something else."""


class Protocol:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._handlers = Handlers(runtime.data_key, runtime.stopped)

    async def answer(self, request: Request, message: Json, send: Send) -> None:
        """Answer a request whose body, if it has one, has been parsed strictly as `message`."""
        credential = Credential(self._runtime, request)
        reply, envelope = Reply(send, credential.is_good), None
        try:
            try:
                is_post = request.method == "POST"
                envelope = envelopes.opened(request, message) if is_post else _bare(request, reply)
                if self._handlers.sessions.has_ended(request.user, envelope.client):
                    raise Rejected(404, "this session has ended")
                with self._exchange(request, envelope, reply, credential) as exchange:
                    last, status = await self._dispatch(exchange, envelope, message)
            except Exception as fault:
                error = _as_error(fault, is_request=bool(envelope and envelope.method))
                last, status = _error_reply(message, error), envelopes.status_of(error, envelope)
            await reply.finish(last, status)
        finally:
            reply.abandon()

    @staticmethod
    def unreadable(raw: bytes, refusal: Refused) -> Response:
        """Answer a refused body with REST's status and problem, inside a JSON-RPC error."""
        problem = statuses.problem(refusal)
        code = types.PARSE_ERROR if raw else types.INVALID_REQUEST
        error = jsonrpc.error(code, problem["detail"], data=problem)
        body = jsonrpc.reply_to(jsonrpc.envelope(raw), error)
        wait_s = statuses.retry_after_s(refusal)
        headers = {"Retry-After": str(wait_s)} if wait_s else None
        return Response(body, problem["status"], headers, "application/json")

    @contextmanager
    def _exchange(
        self, request: Request, envelope: Envelope, reply: Reply, credential: Credential
    ) -> Iterator[Exchange]:
        client, request_id = envelope.client, envelope.id if envelope.method else None
        with self._handlers.open_calls.watch(request, request_id, not client.is_old) as gone:
            credential.gone = gone
            yield Exchange(
                *(request, client, envelope.method or "", request_id, envelope.params),
                *(reply, envelope.may_stream, credential, gone),
            )

    async def _dispatch(
        self, exchange: Exchange, envelope: Envelope, message: Json
    ) -> tuple[Message | None, int]:
        """Return the last message of the reply, if there is one, and its status."""
        handlers, row = self._handlers, FROM_CLIENT.get(exchange.method)
        if exchange.request.method == "GET":
            await handlers.listening.to_session(exchange)
            return None, 200
        if exchange.request.method == "DELETE":
            handlers.sessions.end(exchange.gateway, exchange.client)
            return None, 204
        if envelope.method is None:
            await handlers.questions.take(exchange.gateway, exchange.client, message)
            return None, 202
        if exchange.id is None:
            if row and row.handler and exchange.method.startswith("notifications/"):
                await getattr(handlers, row.handler)(exchange)
            return None, 202
        if row is None or row.handler is None:
            is_refused = row and row.treatment is Treatment.REFUSED
            raise envelopes.not_found(exchange.method, row.how if row and is_refused else None)
        envelopes.check_params(envelope, exchange.request, exchange.gateway.config.tools)
        if row.capability and row.capability not in await server_info.capabilities(
            exchange.gateway
        ):
            raise envelopes.not_found(exchange.method)
        try:
            result = _in_clients_version(exchange, await getattr(handlers, row.handler)(exchange))
        except InputRequired as asking:
            result = asking.result
        if not exchange.client.is_old:
            result["_meta"] = {**result.get("_meta", {}), types.SERVER_INFO_META_KEY: IDENTITY}
        return {"id": exchange.id, "result": result}, 200


def _bare(request: Request, reply: Reply) -> Envelope:
    """Open a `GET` or `DELETE`, which only a session can send. Raises `MCPError`."""
    client = envelopes.old_client(request)
    if not (request.method in ("GET", "DELETE") and client and client.label):
        reply.headers.append((b"allow", b"POST"))
        raise Rejected(405, "use POST. GET and DELETE need the Mcp-Session-Id that initialize gave")
    return Envelope(client, None, None, {}, check_accept_headers(request)[1])


def _in_clients_version(exchange: Exchange, result: dict[str, Json]) -> dict[str, Json]:
    if exchange.client.is_old:
        result = {key: result[key] for key in result if key not in ("resultType", *_UNCACHED)}
    else:
        caching = _UNCACHED if exchange.method in CACHEABLE_METHODS else {}
        result = {**result, **caching, "resultType": "complete"}
    try:
        return serialize_server_result(exchange.method, exchange.client.version, result)
    except ValidationError:  # its text quotes the result
        message = f"the server's answer is not valid in MCP {exchange.client.version}"
        raise MCPError(types.INTERNAL_ERROR, message) from None


def _as_error(fault: Exception, is_request: bool) -> MCPError:
    if isinstance(fault, MCPError):
        return fault
    if isinstance(fault, statuses.REFUSALS):
        refusal = statuses.as_refusal(fault)
    else:
        log.error("answering an MCP request failed", exc_info=fault)
        refusal = Refused("internal_error", "the gateway had a fault")
    if is_request:
        return as_error(refusal)
    return Rejected(statuses.PROBLEMS[refusal.code], f"{refusal.code}: {refusal}")


def _error_reply(message: Json, error: MCPError) -> Message:
    is_request = isinstance(message, dict) and "method" in message
    request_id = message["id"] if is_request and type(message.get("id")) in (int, str) else None
    data = {} if error.data is None else {"data": error.data}
    return {"id": request_id, **jsonrpc.error(error.code, error.message, **data)}
