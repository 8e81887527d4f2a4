"""Waits for an operation on behalf of an MCP request, and passes on what its server says meanwhile.

Tool calls, reads of resources and prompts all wait here. A client that asks for progress shows that
it can wait, so its wait has no end of the gateway's making. Any other wait ends in time for the
client to be told how to pick the result up.
"""

import asyncio
import logging
import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from mcp import types

from effectgate.errors import EffectgateError
from effectgate.interface.gateway import Admission, Gateway, InputRequests, Proposal
from effectgate.mcp.cancellation import Gone
from effectgate.mcp.clients import LOG
from effectgate.mcp.exchange import SIGNED_OUT, Exchange
from effectgate.mcp.progress import PROGRESS, Progress
from effectgate.mcp.questions import Questions, Ticket
from effectgate.mcp.sessions import Sessions
from effectgate.views import statuses
from effectgate_journal.errors import Refused
from effectgate_journal.model.operation import Json, Operation

log = logging.getLogger(__name__)

_MUTATION_WAIT_S = 25
_READ_WAIT_S = 55
"""Just short of the minute after which the official TypeScript client gives up."""


class InputRequired(EffectgateError):
    """A request ends early, so that its client can make it again with an answer."""

    def __init__(self, result: dict[str, Json]) -> None:
        self.result = result


class Follower:
    """Its methods raise `MCPError`, `InputRequired` and `statuses.REFUSALS`."""

    def __init__(self, questions: Questions, sessions: Sessions) -> None:
        self._questions, self._sessions = questions, sessions
        self._waiting: dict[str, set[Gone]] = {}
        """The calls in this process that are waiting for each operation."""

    async def resume(self, exchange: Exchange) -> Admission | None:
        """If the request is a retry, give its answers to the operation that asked for them."""
        if not (ticket := self._questions.resumed(exchange)):
            return None
        gateway = exchange.gateway
        operation = await gateway.find(ticket.operation_id)
        asked = gateway.input_requests(operation, exchange.client.info)
        if not (asked and asked.number == ticket.number):
            # A server may finish without the answer, so this can be the client's only retry.
            # Of a mutation, the client must still hear that these answers did not shape it.
            return Admission(operation, replayed=not operation.only_reads)
        await _answer(exchange, ticket, asked)
        return Admission(await gateway.find(operation.id))

    async def propose(self, exchange: Exchange, proposal: Proposal) -> Admission:
        return await exchange.gateway.propose(replace(proposal, client=exchange.client.info))

    async def until_done(self, exchange: Exchange, admission: Admission) -> Operation:
        """Wait for the operation that this request made, or that it joined."""
        gateway, gone, operation = exchange.gateway, exchange.gone, admission.operation
        left = asyncio.create_task(self._cancel_on_leaving(gateway, admission, gone))
        waiters = self._waiting.setdefault(operation.id, set())
        waiters.add(gone)
        listener = _Listener(exchange, operation.id, self._questions, self._sessions)
        wait_s = math.inf if listener.progress else _wait_s(gateway, operation)
        try:
            hang_up = partial(asyncio.shield, left)
            latest = await gateway.wait_for_call(operation, wait_s, hang_up, listener)
        finally:
            listener.close()
            if gone.done():
                gateway.keep_running(left)  # a cancellation outlasts its request
            else:
                left.cancel()
            waiters.remove(gone)
            if not waiters:
                del self._waiting[operation.id]
        if latest.ending and not (latest.only_reads or gone.done()):
            # It counts as answered now, so a client that was refused here might do it again.
            return latest
        return await listener.outcome(latest)

    async def for_a_while(self, exchange: Exchange, op: Operation, wait_s: float) -> Operation:
        """Wait for an operation that this request only asks about."""
        listener = _Listener(exchange, op.id, self._questions, self._sessions)
        try:
            hang_up = partial(asyncio.shield, exchange.gone)
            latest = await exchange.gateway.wait(op, wait_s, hang_up, listener)
        finally:
            listener.close()
        return await listener.outcome(latest)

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


class _Listener:
    """Turns what an operation's server says into messages for one request's client."""

    def __init__(
        self, exchange: Exchange, operation_id: str, questions: Questions, sessions: Sessions
    ) -> None:
        self.client = exchange.client.info
        token = exchange.meta.get("progressToken") if exchange.may_stream else None
        self.progress = None if token is None else Progress(token, exchange.notify)
        self._exchange, self._operation_id = exchange, operation_id
        self._questions, self._sessions = questions, sessions
        self._request_ids: list[str] = []
        self._ends_for: InputRequests | None = None
        # A retry that lacks its `requestState` does not say which question it answers. The
        # next one may have the same keys, so its answers count only for an operation's first.
        is_bare_retry = not exchange.client.is_old and exchange.params.get("requestState") is None
        self._has_answers = is_bare_retry

    def notify(self, method: str, params: Mapping[str, Json]) -> None:
        exchange = self._exchange
        if method == PROGRESS:
            if self.progress:
                self.progress.report(params)
            return
        session = self._sessions.find(exchange.gateway, exchange.client)
        level = exchange.meta.get(types.LOG_LEVEL_META_KEY)
        if exchange.client.is_old:
            level = (session and session.log_level) or "debug"
        if exchange.client.takes(method, params, level):
            # Some clients take a large result only as plain JSON. So a client that has asked for
            # neither progress nor logs gets them on its session's stream, if it has one.
            is_unasked = method == LOG and session and not (self.progress or session.log_level)
            ((is_unasked and session and session.reader) or exchange).notify(method, params)

    async def on_input(self, asked: InputRequests) -> bool:
        exchange = self._exchange
        if exchange.client.is_old:
            self._questions.withdraw(exchange, self._request_ids)
            self._request_ids = self._questions.ask(exchange, self._operation_id, asked)
            return False
        if self._has_answers and asked.number == 1:
            self._has_answers = False
            if await _answer(exchange, Ticket(self._operation_id, asked.number), asked):
                return False
        self._ends_for = asked
        return True

    def close(self) -> None:
        self._questions.withdraw(self._exchange, self._request_ids)
        if self.progress:
            self.progress.stop()

    async def outcome(self, operation: Operation) -> Operation:
        if not await self._exchange.credential.is_good():
            raise Refused("unauthenticated", SIGNED_OUT, operation_id=operation.id)
        if self._ends_for and not operation.ending:
            asking = self._questions.input_required(self._exchange, operation.id, self._ends_for)
            raise InputRequired(asking)
        return operation


async def _answer(exchange: Exchange, ticket: Ticket, asked: InputRequests) -> bool:
    """Record a retry's answers. If any is missing, return False, and all are asked for again."""
    given = exchange.params.get("inputResponses") or {}
    if not asked.requests.keys() <= given.keys():
        return False
    await exchange.gateway.answer_input(ticket.operation_id, ticket.number, given)
    return True


def _wait_s(gateway: Gateway, operation: Operation) -> float:
    if (wait_ms := gateway.config.mcp.wait_ms) is not None:
        return wait_ms / 1000
    return _READ_WAIT_S if operation.kind == "read" or operation.hinted_read else _MUTATION_WAIT_S
