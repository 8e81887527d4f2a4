"""Carries a server's requests for input to a client, and the client's answers back.

The journal holds the question, so the answer may come to any replica. What the client must send
back is a ticket, which names the operation and the number of its question:

    before 2026-07-28    the id of a JSON-RPC request, which is good in the same session only
    2026-07-28           `requestState`, which is good for a retry of the same request only

A ticket is signed, and bound to its caller. A question takes one answer, so a ticket that is used
again changes nothing.
"""

import hmac
import re
from collections.abc import Mapping
from dataclasses import dataclass

from mcp import MCPError, types
from msgspec.json import encode

from effectgate.interface.gateway import Gateway, InputRequests
from effectgate.mcp import jsonrpc
from effectgate.mcp.clients import Client
from effectgate.mcp.envelopes import Rejected
from effectgate.mcp.exchange import Exchange
from effectgate.runtime.listeners import CLIENT_ERROR
from effectgate_journal.errors import Refused
from effectgate_journal.model.encryption import DataKey
from effectgate_journal.model.operation import Json

_TICKET = re.compile(r"(\w{1,64})\.([0-9]{1,9})\.([0-9a-f]{32})(?:\.(.*))?", re.ASCII | re.DOTALL)


@dataclass(frozen=True, slots=True)
class Ticket:
    operation_id: str
    number: int
    key: str | None = None
    """Which request of the question it is for. None if it is for them all."""


class Questions:
    def __init__(self, data_key: DataKey) -> None:
        # These bytes are not text, so no argument of a call can have the same digest.
        self._secret = data_key.digest(b"\xff tickets for MCP input").encode()
        self._unanswered: set[str] = set()
        """The requests that are on this process's streams, and that it has had no answer to."""

    def input_required(self, exchange: Exchange, id: str, asked: InputRequests) -> dict[str, Json]:
        """Return the result that asks a client of 2026-07-28."""
        state = self._signed(exchange.gateway, Ticket(id, asked.number), _what_is_asked(exchange))
        return {
            "resultType": "input_required",
            "inputRequests": asked.requests,
            "requestState": state,
        }

    def resumed(self, exchange: Exchange) -> Ticket | None:
        """Return the ticket of a retry, or None for a first request. Raises `MCPError`."""
        state = exchange.params.get("requestState")
        if state is None or exchange.client.is_old:
            return None
        if ticket := self._verified(exchange.gateway, state, _what_is_asked(exchange)):
            return ticket
        raise MCPError(types.INVALID_PARAMS, "requestState was not given to you for this request")

    def ask(self, exchange: Exchange, operation_id: str, asked: InputRequests) -> list[str]:
        """Send an older client each request, and return their ids, for `withdraw`."""
        ids = []
        for key, request in asked.requests.items():
            ticket = Ticket(operation_id, asked.number, key)
            ids.append(request_id := self._signed(exchange.gateway, ticket, exchange.client.label))
            params = request.get("params") or {}
            if request["method"] == "elicitation/create" and params.get("mode") == "url":
                params = {"elicitationId": request_id, **params}  # 2026-07-28 has none
            message = {"id": request_id, "method": request["method"], "params": params}
            exchange.reply.tell(message, is_vital=True)
        self._unanswered.update(ids)
        return ids

    def withdraw(self, exchange: Exchange, request_ids: list[str]) -> None:
        """Tell an older client to stop asking its user for what nobody waits for any more."""
        for each in request_ids:
            if each in self._unanswered:
                self._unanswered.remove(each)
                reason = "the call no longer waits for this"
                exchange.notify(jsonrpc.CANCELLED, {"requestId": each, "reason": reason})

    async def take(self, gateway: Gateway, client: Client, response: Mapping[str, Json]) -> None:
        """Take an older client's response. Raises `MCPError` and `statuses.REFUSALS`."""
        ticket = self._verified(gateway, response["id"], client.label)
        if ticket is None or ticket.key is None:
            raise Rejected(400, "the response's id is not that of a request to this session")
        self._unanswered.discard(response["id"])
        given = response["result"] if "result" in response else {CLIENT_ERROR: response["error"]}
        try:
            await gateway.answer_input(ticket.operation_id, ticket.number, {ticket.key: given})
        except Refused as refusal:
            if refusal.code in ("invalid_arguments", "too_large"):  # it will not answer again
                await gateway.answer_input(ticket.operation_id, ticket.number, None)
            raise

    def _signed(self, gateway: Gateway, ticket: Ticket, bound_to: Json) -> str:
        facts = gateway.caller.caller_name, ticket, bound_to
        signature = hmac.digest(self._secret, encode(facts, order="sorted"), "sha256").hex()[:32]
        text = f"{ticket.operation_id}.{ticket.number}.{signature}"
        return text if ticket.key is None else f"{text}.{ticket.key}"

    def _verified(self, gateway: Gateway, text: object, bound_to: Json) -> Ticket | None:
        if not (isinstance(text, str) and (parts := _TICKET.fullmatch(text))):
            return None
        ticket = Ticket(parts[1], int(parts[2]), parts[4])
        expected = self._signed(gateway, ticket, bound_to)
        return ticket if hmac.compare_digest(expected.encode(), text.encode()) else None


def _what_is_asked(exchange: Exchange) -> Json:
    params = exchange.params
    return [exchange.method, params.get("name"), params.get("uri"), params.get("arguments") or {}]
