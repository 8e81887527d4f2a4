"""One MCP request while it is being answered: who sent it, and the way back to them."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from starlette.requests import Request

from effectgate.api.context import authenticate
from effectgate.interface.gateway import Gateway
from effectgate.mcp.cancellation import Gone, leave
from effectgate.mcp.clients import Client
from effectgate.mcp.replies import Reply
from effectgate.runtime.runtime import Runtime
from effectgate_journal.errors import JournalUnavailable, Refused
from effectgate_journal.model.operation import Json

SIGNED_OUT = "the credential that made this request is no longer valid"


class Credential:
    """Tells whether the token that began a request is still good.

    A request that merely outlasts its token's lifetime is still answered, as it is over REST. A
    stream of notifications has no end of its own, so it sets `minds_expiry`. Cancelling a task
    revokes its tokens, as a reload may revoke any other.
    """

    def __init__(self, runtime: Runtime, request: Request) -> None:
        self.minds_expiry = False
        self.gone: Gone | None = None
        """Completed when the credential is found to be bad, which ends the request's wait."""
        self._runtime, self._request = runtime, request
        self._setup, self._is_good = runtime.setup, True

    async def is_good(self) -> bool:
        setup, caller = self._runtime.setup, self._request.user.caller
        may_have_changed = setup is not self._setup or (self.minds_expiry and caller.may_lapse)
        if self._is_good and may_have_changed:
            try:
                now = await authenticate(self._runtime, self._request)
                is_same = (now.tenant, now.subject) == (caller.tenant, caller.subject)
                self._is_good = is_same and now.roles >= caller.roles
            except (Refused, JournalUnavailable):  # a task token is checked in the journal
                self._is_good = False
            self._setup = setup
        elif self._is_good and caller.task_id:
            with suppress(JournalUnavailable):  # an outage must not end a call's wait
                task = await self._runtime.journal.read.task(caller.task_id)
                if task is None or task.state == "cancelled":
                    self._is_good = False
        if self.gone and not self._is_good:
            leave(self.gone, cancelled=False)
        return self._is_good


@dataclass(frozen=True, slots=True)
class Exchange:
    request: Request
    client: Client
    method: str
    id: int | str | None
    params: Mapping[str, Json]
    reply: Reply
    may_stream: bool
    credential: Credential
    gone: Gone

    @property
    def gateway(self) -> Gateway:
        gateway: Gateway = self.request.user
        return gateway

    @property
    def meta(self) -> Mapping[str, Json]:
        meta: Mapping[str, Json] = self.params.get("_meta") or {}
        return meta

    def notify(self, method: str, params: Mapping[str, Json]) -> bool:
        """Send a notification before the answer. Return False if it had to be dropped."""
        message = {"method": method, "params": params} if params else {"method": method}
        return self.may_stream and self.reply.tell(message)
