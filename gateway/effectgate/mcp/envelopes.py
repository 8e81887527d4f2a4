"""Checks that an HTTP request is one well-formed MCP message, by the official library's rules.

The `Mcp-Protocol-Version` header says which generation it belongs to. Only the oldest clients, and
`initialize` itself, come without one.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from mcp import MCPError, types
from mcp.server.streamable_http import check_accept_headers
from mcp.shared import inbound
from mcp.types.methods import validate_client_request
from mcp.types.version import HANDSHAKE_PROTOCOL_VERSIONS
from pydantic import ValidationError
from starlette.requests import Request

from effectgate.config import Tool
from effectgate.errors import EffectgateError
from effectgate.mcp import jsonrpc
from effectgate.mcp.clients import Client
from effectgate_journal.model.operation import Json


class Rejected(MCPError, EffectgateError):
    """A message that is turned away with an HTTP status of its own."""

    def __init__(self, status: int, message: str, code: int = types.INVALID_REQUEST) -> None:
        super().__init__(code, message)
        self.status = status


@dataclass(frozen=True, slots=True)
class Envelope:
    client: Client
    method: str | None
    """None for a client's response to a request of the gateway's."""
    id: int | str | None
    params: dict[str, Json]
    may_stream: bool


def old_client(request: Request) -> Client | None:
    """Return the client, if it is of the generation that has sessions."""
    version = request.headers.get(
        inbound.MCP_PROTOCOL_VERSION_HEADER, types.DEFAULT_NEGOTIATED_VERSION
    )
    if version not in HANDSHAKE_PROTOCOL_VERSIONS:
        return None
    return Client.old(version, request.headers.get(jsonrpc.SESSION_HEADER, ""))


def opened(request: Request, message: Json) -> Envelope:
    """Raises `MCPError`."""
    takes_json, may_stream = check_accept_headers(request)
    if not takes_json:
        raise Rejected(406, "the Accept header must include application/json")
    if (
        request.headers.get("content-type", "").partition(";")[0].strip().lower()
        != "application/json"
    ):
        raise Rejected(415, "the Content-Type header must be application/json")
    client = old_client(request)
    if not _is_one_message(message, may_be_response=client is not None):
        raise Rejected(400, "the body must be a single JSON-RPC message")
    if client is None:
        client = _new_client(request, message)
    elif not may_stream:  # it could not be shown a question
        client = Client(client.version, {}, client.label)
    params = message.get("params") or {}
    return Envelope(client, message.get("method"), message.get("id"), params, may_stream)


def check_params(envelope: Envelope, request: Request, tools: Mapping[str, Tool]) -> None:
    """Check a request against its method's schema in the client's version. Raises `MCPError`."""
    method, params = str(envelope.method), envelope.params
    try:
        validate_client_request(method, envelope.client.version, params)
    except KeyError:
        raise not_found(method) from None
    except ValidationError as error:
        raise _invalid(error) from None
    if (
        method == "tools/call"
        and not envelope.client.is_old
        and (tool := tools.get(params["name"]))
    ):
        arguments = params.get("arguments") or {}
        _raise(inbound.validate_mcp_param_headers(tool.input_schema, arguments, request.headers))


def not_found(method: str, why: str | None = None) -> MCPError:
    message = f"Method not found. {why}" if why else "Method not found"
    return MCPError(types.METHOD_NOT_FOUND, message, method[:200])


def status_of(error: MCPError, envelope: Envelope | None) -> int:
    """Return an error's HTTP status. `envelope` is None if the message could not be opened."""
    if isinstance(error, Rejected):
        return error.status
    is_handlers = error.code in (types.PARSE_ERROR, types.INVALID_REQUEST, types.INVALID_PARAMS)
    if envelope and (envelope.client.is_old or is_handlers):
        return 200
    return inbound.ERROR_CODE_HTTP_STATUS.get(error.code, 200)


def _is_one_message(message: Json, may_be_response: bool) -> bool:
    if not isinstance(message, dict) or message.get("jsonrpc") != "2.0":
        return False
    has_id = type(message.get("id")) in (int, str)
    if "method" not in message:
        return may_be_response and has_id and ("result" in message) != ("error" in message)
    is_shaped = isinstance(message["method"], str) and isinstance(
        message.get("params"), dict | None
    )
    return is_shaped and (has_id or "id" not in message)


def _new_client(request: Request, message: dict[str, Json]) -> Client:
    headers = request.headers
    version = headers[inbound.MCP_PROTOCOL_VERSION_HEADER]
    if "id" not in message:  # a notification says nothing of its sender
        _raise(inbound.unsupported_protocol_version_rejection(version))
        return Client(version, {}, "")
    if twice := inbound.find_duplicated_routing_header(headers.items()):
        raise MCPError(types.HEADER_MISMATCH, f"the {twice} header appears more than once")
    _raise(inbound.classify_inbound_request(message, headers=headers))
    meta = message["params"]["_meta"]
    try:
        validate_client_request("server/discover", version, {"_meta": meta})
    except ValidationError as error:
        raise _invalid(error) from None
    return Client.new(version, headers.get(jsonrpc.SESSION_HEADER, ""), meta)


def _raise(verdict: object) -> None:
    if isinstance(verdict, inbound.InboundLadderRejection):
        raise MCPError(verdict.code, verdict.message, verdict.data)


def _invalid(error: ValidationError) -> MCPError:
    fault = error.errors(include_input=False)[0]
    place = ".".join(map(str, fault["loc"]))[:200]
    return MCPError(types.INVALID_PARAMS, f"Invalid request parameters: {place}: {fault['msg']}")
