"""What MCP's methods for resources and for prompts have in common: lists, reads and errors.

An item that the caller may not read gets the same error whether or not it exists.
"""

from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

from mcp import MCPError, types

from effectgate.interface.gateway import Gateway, Proposal
from effectgate.interface.mcp_servers import ServerUnavailable
from effectgate.mcp.catalogue import STATUS
from effectgate.mcp.offered import PROMPTS, Kind
from effectgate.mcp.routing import Route, Router
from effectgate.views import statuses
from effectgate_journal.errors import Refused
from effectgate_journal.model.operation import Json, Operation

_MASKED = "dev.effectgate/masked"
_SERVER_INFO = "io.modelcontextprotocol/serverInfo"
_OLD_NOT_FOUND = -32002
"""The newer protocol says `INVALID_PARAMS` instead."""
_CALLERS_FAULTS = ("invalid_arguments", "malformed_request", "too_large")


@dataclass(frozen=True, slots=True)
class Read:
    """A read of one resource or prompt. Its proposal is made and awaited as a tool call's is."""

    proposal: Proposal
    _gateway: Gateway
    _missing: MCPError
    _renamed: Callable[[Json], Awaitable[Json]]

    async def result(self, operation: Operation, is_old: bool) -> dict[str, Json]:
        """The server's own result. Raises `MCPError`."""
        shown, status = self._gateway.shown(operation), statuses.status_of(operation)
        if status == 403:
            raise self._missing
        match shown["attempts"][-1]["reply"] if shown["attempts"] else None:
            case {"result": dict(result)} if status == 200:
                with as_errors():
                    return own_result(await self._renamed(result), shown["masked"])
            case {"error": dict(error)} if operation.ending:
                raise server_error(error, is_old)
        told = shown["summary"]
        if shown["state"] == "awaiting_approval":
            told += f" A person must approve it: `effectgate approve {operation.id}`."
        if not operation.ending:
            told += f" The tool {STATUS} with operation_id {operation.id} gives its result."
        about = {"operation_id": operation.id, "state": shown["state"]}
        raise MCPError(types.INTERNAL_ERROR, told, about)


async def list_of(gateway: Gateway, kind: Kind, params: Mapping[str, Json]) -> dict[str, Json]:
    """The whole list, on one page."""
    if params.get("cursor"):
        raise MCPError(types.INVALID_PARAMS, "Invalid cursor: this list has only one page.")
    with as_errors():
        router = await Router.of(gateway, kind.offering)
        return {kind.key: await router.listed(kind)}


async def routed(gateway: Gateway, kind: Kind, name: str) -> Route:
    """Find the server that has this item. Raises `MCPError`."""
    with as_errors():
        router = await Router.of(gateway, kind.offering)
        if route := await router.route(kind, name):
            return route
        refusal = Refused("not_found", f"{name[:200]!r} is not among the caller's {kind.offering}")
        await gateway.journal_refusal(refusal)
    raise missing(kind, name)


def missing(kind: Kind, name: str) -> MCPError:
    if kind is PROMPTS:
        return MCPError(types.INVALID_PARAMS, f"Unknown prompt: {name}")
    return MCPError(types.INVALID_PARAMS, f"Unknown resource: {name}", {"uri": name})


def server_error(error: Mapping[str, Json], is_old: bool = True) -> MCPError:
    code = error.get("code")
    if not isinstance(code, int):  # it has been masked
        code = types.INTERNAL_ERROR
    elif code == _OLD_NOT_FOUND and not is_old:
        code = types.INVALID_PARAMS
    return MCPError(code, str(error.get("message")), error.get("data"))


def as_error(refusal: Refused) -> MCPError:
    code = types.INVALID_PARAMS if refusal.code in _CALLERS_FAULTS else types.INTERNAL_ERROR
    return MCPError(code, f"{refusal.code}: {refusal}", statuses.problem(refusal))


@contextmanager
def as_errors() -> Iterator[None]:
    try:
        yield
    except statuses.REFUSALS as error:
        raise as_error(statuses.as_refusal(error)) from None
    except ServerUnavailable as error:
        if error.error:
            raise server_error(error.error) from None
        raise MCPError(types.INTERNAL_ERROR, str(error)) from None


def own_result(result: Json, is_masked: bool = False) -> dict[str, Json]:
    """A server's result as the gateway's. The server may let others share it; the gateway not."""
    meta = {key: each for key, each in (result.get("_meta") or {}).items() if key != _SERVER_INFO}
    meta |= {_MASKED: True} if is_masked else {}
    kept = {key: each for key, each in result.items() if key not in ("_meta", "cacheScope")}
    return {**kept, "_meta": meta} if meta else kept
