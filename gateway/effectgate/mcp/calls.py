"""Performs an MCP tool call, with the same checks and guarantees as a call over REST."""

import asyncio
import logging
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from effectgate.config import InvalidArguments
from effectgate.config.plans.arguments import ArgumentSchema
from effectgate.identity.principal import is_name
from effectgate.interface.gateway import Admission, Gateway, Proposal
from effectgate.mcp import results
from effectgate.mcp.cancellation import Gone
from effectgate.mcp.catalogue import OWN_TOOLS, REPEAT, STATUS, WAIT_S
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


@dataclass(frozen=True, slots=True)
class Call:
    tool: str
    arguments: Json
    meta: Mapping[str, Json]


class Calls:
    def __init__(self) -> None:
        self._waiting: dict[str, set[Gone]] = {}
        """The calls in this process that are waiting for each operation."""

    async def perform(self, gateway: Gateway, call: Call, gone: Gone) -> dict[str, Json]:
        """Return a tool result even for a refusal, as models may never see protocol errors."""
        try:
            if call.tool == STATUS:
                return await _status(gateway, call, gone)
            return await self._propose(gateway, call, gone)
        except statuses.REFUSALS as error:
            return results.of_refusal(statuses.as_refusal(error))
        except Exception:
            log.exception("answering an MCP call failed")
            message = "the gateway had a fault and may have made the call; check before you retry"
            return results.of_refusal(Refused("internal_error", message))

    async def _propose(self, gateway: Gateway, call: Call, gone: Gone) -> dict[str, Json]:
        async with gateway.refusals_journaled(tool=call.tool):
            proposal = await _proposal(gateway, call)
        try:
            admission = await gateway.propose(proposal)
        except PossibleDuplicate as duplicate:
            latest = await _latest_repeat(gateway, duplicate.earlier)
            return results.of_duplicate(gateway, duplicate, latest)
        operation = await self._wait(gateway, admission, gone)
        by_own_name = proposal.tool == call.tool
        return await results.of_call(gateway, operation, by_own_name, admission.replayed)

    async def _wait(self, gateway: Gateway, admission: Admission, gone: Gone) -> Operation:
        operation = admission.operation
        left = asyncio.create_task(self._cancel_on_leaving(gateway, admission, gone))
        waiters = self._waiting.setdefault(operation.id, set())
        waiters.add(gone)
        try:
            hang_up = partial(asyncio.shield, left)
            return await gateway.wait_for_call(operation, WAIT_S, hang_up)
        finally:
            if gone.done():
                gateway.keep_running(left)  # a cancellation outlasts its request
            else:
                left.cancel()
            waiters.remove(gone)
            if not waiters:
                del self._waiting[operation.id]

    async def _cancel_on_leaving(self, gateway: Gateway, admission: Admission, gone: Gone) -> None:
        """Wait until the client leaves, and cancel the operation if the client asked for that.

        It is cancelled only if this call started it, no other call wants it, and it is unsent.
        """
        operation_id = admission.operation.id
        if not await asyncio.shield(gone) or admission.replayed:
            return
        if not all(each.done() for each in self._waiting.get(operation_id, ())):
            return
        try:
            await gateway.cancel_if_unsent(operation_id, "its MCP client cancelled the request")
        except statuses.REFUSALS as error:
            log.warning("%s was not cancelled as its client asked: %s", operation_id, error)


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


async def _status(gateway: Gateway, call: Call, gone: Gone) -> dict[str, Json]:
    operation = await gateway.find(await _operation_id(gateway, call))
    wait_s, hang_up = call.arguments.get("wait_seconds", 0), partial(asyncio.shield, gone)
    operation = await gateway.wait(operation, wait_s, hang_up)
    return results.of_status(gateway, operation)


async def _proposal(gateway: Gateway, call: Call) -> Proposal:
    key, task_id = _labels(call.meta, gateway.config.input_limits.key_length)
    if call.tool != REPEAT:
        return Proposal(call.tool, call.arguments, key, task_id)
    return await gateway.repeat_of(await _operation_id(gateway, call), key, task_id)


async def _operation_id(gateway: Gateway, call: Call) -> str:
    try:
        check = partial(_OWN_SCHEMAS[call.tool].check, call.arguments)
        await offload((gateway.caller.tenant, gateway.caller.subject), check)
    except InvalidArguments as error:
        raise Refused("invalid_arguments", str(error)) from None
    return str(call.arguments["operation_id"])


def _labels(meta: Mapping[str, Json], longest_key: int) -> tuple[str | None, str | None]:
    """Return the idempotency key and task id. A misspelt name is refused rather than ignored."""
    for name, value in meta.items():
        if name.startswith(_PREFIX) and name not in (_KEY, _TASK):
            raise malformed(f"_meta has the unknown name {name[:80]!a}; use {_KEY} or {_TASK}")
        if name in (_KEY, _TASK) and not isinstance(value, str | None):
            raise malformed(f"{name} in _meta must be a string")
    key, task_id = meta.get(_KEY), meta.get(_TASK)
    if task_id is not None and not is_name(task_id):
        raise malformed(f"{_TASK} in _meta must be 1 to 255 printable characters")
    return (None if key is None else checked_key(key, longest_key)), task_id
