"""Passes each of one session's notifications to whoever is proved to be its owner, or drops it.

A server may log about a call long after it has answered. So on a stream that calls share, the calls
in flight prove nothing about a log message, and only a session with one caller passes any on.
"""

from collections.abc import Callable, Mapping
from typing import get_args

from mcp import types

from effectgate_adapters.contract import Json
from effectgate_adapters.kinds.mcp.in_flight import InFlight, Pending
from effectgate_adapters.kinds.mcp.owner import Owner
from effectgate_adapters.mcp_server import Listener

TOOLS_CHANGED = "notifications/tools/list_changed"
PROMPTS_CHANGED = "notifications/prompts/list_changed"
RESOURCES_CHANGED = "notifications/resources/list_changed"
RESOURCE_UPDATED = "notifications/resources/updated"

_PROGRESS = "notifications/progress"
_LOG = "notifications/message"
_ELICITATION_COMPLETE = "notifications/elicitation/complete"
_SUBSCRIPTION_ID = "io.modelcontextprotocol/subscriptionId"
_LEVELS = get_args(types.LoggingLevel)
_MOST_ELICITATIONS = 1024


class Notifications:
    def __init__(
        self,
        owner: Owner,
        in_flight: InFlight,
        listener: Listener,
        on_tools_changed: Callable[[], None],
    ) -> None:
        self._owner, self._in_flight = owner, in_flight
        self._listener, self.tools_may_have_changed = listener, on_tools_changed
        self._elicited: dict[int, str | None] = {}
        """The caller of each elicitation in a browser, by the hash of its id, which may be long."""

    def pass_on(self, method: str, params: dict[str, Json], stream_of: Pending | None) -> None:
        if isinstance(meta := params.get("_meta"), dict):
            meta.pop(_SUBSCRIPTION_ID, None)
            if not meta:
                del params["_meta"]
        if method == _PROGRESS:
            call = self._in_flight.with_token(params.pop("progressToken", None))
            if call and call.conversation and type(params.get("progress")) in (int, float):
                call.conversation.notify(method, params)
        elif method == _LOG and params.get("level") in _LEVELS:
            self._log(params, stream_of)
        elif method == _ELICITATION_COMPLETE and isinstance(params.get("elicitationId"), str):
            asked = self._elicited.pop(hash(params["elicitationId"]), None)
            if caller := asked or (stream_of and stream_of.caller) or self._only_caller:
                self._listener(caller, method, params)
        elif method in (TOOLS_CHANGED, PROMPTS_CHANGED, RESOURCES_CHANGED) or (
            method == RESOURCE_UPDATED and isinstance(params.get("uri"), str)
        ):
            self.announce(method, params)

    def announce(self, method: str, params: Mapping[str, Json]) -> None:
        if method == TOOLS_CHANGED:
            self.tools_may_have_changed()
        for caller in self._owner.audience:
            self._listener(caller, method, params)

    def note_elicitation(self, params: Json, caller: str | None) -> None:
        """Remember whom to tell when an elicitation in a browser is complete."""
        if isinstance(params, dict) and isinstance(name := params.get("elicitationId"), str):
            self._elicited[hash(name)] = caller
            if len(self._elicited) > _MOST_ELICITATIONS:
                del self._elicited[next(iter(self._elicited))]

    @property
    def _only_caller(self) -> str | None:
        in_flight = self._in_flight
        return in_flight.only_caller if in_flight.has_had_callers else self._owner.caller

    def _log(self, params: Mapping[str, Json], stream_of: Pending | None) -> None:
        if stream_of:
            caller, calls = stream_of.caller, [stream_of] if stream_of.is_call else []
        elif caller := self._only_caller:
            calls = [each for each in self._in_flight.running if each.is_call]
        else:
            return
        conversations = [each.conversation for each in calls if each.conversation]
        if len(conversations) < len(calls):
            return  # It may be about a probe, which can read what the caller may not.
        if len({each.client for each in conversations}) == 1:
            for each in conversations[:-1]:
                params = each.masked(params)
            conversations[-1].notify(_LOG, params)
        elif caller:
            self._listener(caller, _LOG, params)
