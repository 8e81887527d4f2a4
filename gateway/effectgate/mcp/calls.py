"""Performs an MCP tool call, with the same checks and guarantees as a call over REST."""

import logging
from contextlib import suppress
from dataclasses import replace
from functools import partial

from mcp import MCPError, types

from effectgate.config import InvalidArguments
from effectgate.config.plans.arguments import ArgumentSchema
from effectgate.identity.principal import is_name
from effectgate.interface.gateway import Gateway, Proposal
from effectgate.mcp import results
from effectgate.mcp.catalogue import OWN_TOOLS, REPEAT, STATUS
from effectgate.mcp.exchange import Exchange
from effectgate.mcp.following import Follower, InputRequired
from effectgate.runtime.offload import offload
from effectgate.strict_json import checked_key, malformed
from effectgate.views import statuses
from effectgate_journal.errors import Refused
from effectgate_journal.model.operation import Json, Operation
from effectgate_journal.rules.duplicates import PossibleDuplicate

log = logging.getLogger(__name__)

_LONGEST_CHAIN = 20
_PREFIX = "dev.effectgate/"
_KEY, _TASK = f"{_PREFIX}idempotency-key", f"{_PREFIX}task-id"
_OWN_SCHEMAS = {name: ArgumentSchema.of(tool["inputSchema"]) for name, tool in OWN_TOOLS.items()}


async def perform(exchange: Exchange, follower: Follower) -> dict[str, Json]:
    """Return a tool result even for a refusal, as models may never see protocol errors.

    Raises `InputRequired`, and `MCPError` for what a client, and not its model, must act on.
    """
    try:
        answer = _status if exchange.params["name"] == STATUS else _call
        result = await answer(exchange, follower)
    except (MCPError, InputRequired):
        raise
    except statuses.REFUSALS as error:
        return results.of_refusal(statuses.as_refusal(error))
    except Exception:
        log.exception("answering an MCP call failed")
        message = "the gateway had a fault and may have made the call; check before you retry"
        return results.of_refusal(Refused("internal_error", message))
    if exchange.client.is_old and not isinstance(result.get("structuredContent", {}), dict):
        del result["structuredContent"]  # the older generation can only carry an object
    return result


def labelled(exchange: Exchange, proposal: Proposal) -> Proposal:
    """Add the request's idempotency key and task id. Raises `Refused`."""
    key, task_id = _labels(exchange)
    return replace(proposal, key=key, task_id=task_id)


async def _call(exchange: Exchange, follower: Follower) -> dict[str, Json]:
    gateway, name = exchange.gateway, exchange.params["name"]
    if (admission := await follower.resume(exchange)) is None:
        async with gateway.refusals_journaled(tool=name):
            proposal = await _proposal(exchange)
        try:
            admission = await follower.propose(exchange, proposal)
        except PossibleDuplicate as duplicate:
            latest = await _latest_repeat(gateway, duplicate.earlier)
            return await results.of_duplicate(gateway, duplicate, latest)
    operation = await follower.until_done(exchange, admission)
    return await results.of_call(gateway, operation, name != REPEAT, admission.replayed)


async def _latest_repeat(gateway: Gateway, operation: Operation) -> str:
    """Return the last of a chain of repeats, which is the only one that can be repeated."""
    with suppress(Refused):
        for _ in range(_LONGEST_CHAIN):
            if operation.repeated_by is None:
                break
            repeat = await gateway.find(operation.repeated_by)
            if repeat.ended_with_nothing:
                break
            operation = repeat
    return operation.id


async def _status(exchange: Exchange, follower: Follower) -> dict[str, Json]:
    gateway, arguments = exchange.gateway, await _own_arguments(exchange)
    if "operation_id" not in arguments:
        return results.of_unheard(gateway, await gateway.unheard())
    resumed = await follower.resume(exchange)
    operation = resumed.operation if resumed else await gateway.find(arguments["operation_id"])
    operation = await follower.for_a_while(exchange, operation, arguments.get("wait_seconds", 0))
    return await results.of_status(gateway, operation)


async def _proposal(exchange: Exchange) -> Proposal:
    name, (key, task_id) = exchange.params["name"], _labels(exchange)
    if name == REPEAT:
        operation_id = (await _own_arguments(exchange))["operation_id"]
        return await exchange.gateway.repeat_of(operation_id, key, task_id)
    await _require_capabilities(exchange, name)
    return Proposal(name, exchange.params.get("arguments") or {}, key, task_id)


async def _require_capabilities(exchange: Exchange, name: str) -> None:
    """Refuse, before anything is sent, a tool that its server offers only to abler clients."""
    tool = exchange.gateway.config.tools.get(name)
    missing = sorted(tool.needs - exchange.client.capabilities.keys()) if tool else []
    if missing and any(each.name == name for each in await exchange.gateway.tools()):
        message = f"{name} needs a client that has {' and '.join(missing)}"
        if exchange.client.is_old:
            raise Refused("unknown_tool", message)
        required: Json = {"requiredCapabilities": {each: {} for each in missing}}
        raise MCPError(types.MISSING_REQUIRED_CLIENT_CAPABILITY, message, required)


async def _own_arguments(exchange: Exchange) -> dict[str, Json]:
    caller, arguments = exchange.gateway.caller, exchange.params.get("arguments") or {}
    try:
        check = partial(_OWN_SCHEMAS[exchange.params["name"]].check, arguments)
        await offload((caller.tenant, caller.subject), check)
    except InvalidArguments as error:
        raise Refused("invalid_arguments", str(error)) from None
    return arguments


def _labels(exchange: Exchange) -> tuple[str | None, str | None]:
    """Return the idempotency key and task id. A misspelt name is refused rather than ignored."""
    meta, longest_key = exchange.meta, exchange.gateway.config.input_limits.key_length
    for name, value in meta.items():
        if name.startswith(_PREFIX) and name not in (_KEY, _TASK):
            raise malformed(f"_meta has the unknown name {name[:80]!a}; use {_KEY} or {_TASK}")
        if name in (_KEY, _TASK) and not isinstance(value, str | None):
            raise malformed(f"{name} in _meta must be a string")
    key, task_id = meta.get(_KEY), meta.get(_TASK)
    if task_id is not None and not is_name(task_id):
        raise malformed(f"{_TASK} in _meta must be 1 to 255 printable characters")
    return (None if key is None else checked_key(key, longest_key)), task_id
