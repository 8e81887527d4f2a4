"""What one caller may learn of the MCP servers behind the gateway, outside any operation.

Reading a resource or a prompt is an operation, like any other call. Lists, completions and
notifications are not: they are asked for here, only of a server on which the caller has a grant,
and everything that comes back is masked. A halt that stops the caller's reads stops them too.
Whoever passes a server's text on must first label the caller's scope. Any coroutine may raise
`Refused` or `JournalUnavailable`.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping
from contextlib import AbstractContextManager, asynccontextmanager
from dataclasses import dataclass
from functools import partial
from typing import cast

from effectgate.config import InvalidArguments, Tool
from effectgate.config.plans.compiled import Offering
from effectgate.config.source.lock_file import PinnedServer
from effectgate.engine.conversation import serving
from effectgate.engine.decisions import policy_required
from effectgate.engine.exposure import label_for
from effectgate.engine.policy_input import first_phase, listing_input
from effectgate.engine.scopes import current_input, scope_key
from effectgate.errors import EffectgateError
from effectgate.identity import Principal
from effectgate.payloads.manifests import actor_of, draft_operation
from effectgate.payloads.scope_facts import scope_facts
from effectgate.runtime.known_names import Known
from effectgate.runtime.offload import offload
from effectgate.runtime.open_target import OpenTarget
from effectgate.runtime.runtime import Runtime
from effectgate.views.listing import is_granted
from effectgate_adapters import Json, ToolsUnavailable
from effectgate_adapters.conversation import party_of
from effectgate_adapters.credentials import CredentialUnavailable, TokenRefused, User
from effectgate_adapters.mcp_server import McpServer, ServerRefused
from effectgate_journal.errors import JournalUnavailable
from effectgate_journal.model.operation import Operation
from effectgate_journal.model.tasks import Task
from effectgate_policies import Decision
from effectgate_policies.engines.grant_index import glob_expression
from effectgate_policies.grants import Constraint

_SUBSCRIBING_S = 30.0
_MOST_LIMITS = 16


class ServerUnavailable(EffectgateError):
    """A server did not answer, refused, or was not asked due to a halt. The message is masked."""

    error: Json = None
    """The JSON-RPC error with which it refused, masked."""


@dataclass(frozen=True, slots=True)
class Server:
    """One server, as one caller reaches it."""

    _runtime: Runtime
    _caller: Principal
    opened: OpenTarget
    pin: PinnedServer

    @property
    def target(self) -> str:
        return self.opened.target.name

    @property
    def tools(self) -> list[Tool]:
        """Those that are imported from it, including the two that read its resources or prompts."""
        tools = self._runtime.setup.config.tools.values()
        return [each for each in tools if each.server and each.server.target == self.target]

    @property
    def may_echo_secrets(self) -> bool:
        """Whether a tool sends it redacted arguments, which only their own call can mask."""
        tools = self._runtime.setup.config.tools.values()
        return any(each.redact and self.target in each.plan.targets for each in tools)

    def masked(self, said: Json) -> Json:
        return self.opened.masked_message(said)

    async def label_for_message(self) -> None:
        """A message that belongs to no call may be about any tool that reaches the server."""
        for tool in self._runtime.setup.config.tools.values():
            if tool.labels and self.target in tool.plan.targets:
                await label_for(self._runtime, self._caller, tool)

    async def is_granted(self) -> bool:
        """Whether the caller may use anything of it."""
        for tool in self.tools:
            if await is_granted(self._runtime, self._caller, tool):
                return True
        return False

    async def why_halted(self, tool: Tool) -> str | None:
        """Why the caller's calls of this tool are refused for now, if they are."""
        call = Operation(
            id="trial",
            tenant=self._caller.tenant,
            proposer=actor_of(self._caller),
            tool=tool.name,
            service=tool.plan.service,
            kind=tool.plan.kind,
            revision=tool.plan.revision,
            manifest="",
            manifest_digest="",
            call_digest="",
            steps=(),
        )
        try:
            halts = await self._runtime.journal.read.halts_on(call)
        except JournalUnavailable:
            return "journal_unavailable: the gateway cannot check for a halt"
        return f"halted: {halts[0].as_reason.message}" if halts else None

    async def may_be_heard(self) -> bool:
        """Whether the caller may use anything of it, and is not halted as a whole."""
        try:
            halts = await self._runtime.journal.read.halts()
        except JournalUnavailable:
            return False
        is_halted = any(each.silences(self._caller.subject, self._caller.tenant) for each in halts)
        return not is_halted and await self.is_granted()

    def listen(self, heard: Callable[[bool, str, Mapping[str, Json]], None]) -> Callable[[], None]:
        """Pass on its notifications, unmasked, until the result is called.

        `heard` also learns whether each is for this caller alone. Another's never reach it.
        """
        party = party_of(self._name, self._caller.delegation)

        def listener(caller: str | None, method: str, params: Mapping[str, Json]) -> None:
            if caller in (None, self._name, party):
                heard(caller == party, method, params)

        with self._as_caller():
            return self._adapter.listen(listener)

    def roots_changed(self) -> None:
        with self._as_caller():
            self._adapter.roots_changed()

    @property
    def _adapter(self) -> McpServer:
        return cast(McpServer, self.opened.adapter)

    @property
    def _name(self) -> str:
        return self._caller.caller_name

    @property
    def _user(self) -> User | None:
        return self._runtime.setup.users.find(self._caller.delegation)

    def _as_caller(self) -> AbstractContextManager[None]:
        return serving(self._name, self._caller.delegation)


@dataclass(frozen=True, slots=True)
class Source(Server):
    """The resources, or the prompts, of one server on which the caller has a grant for them."""

    tool: Tool
    is_unlimited: bool
    """Whether the caller is known to be allowed every one of them, with no approval."""
    _task: Task | None
    """That of the caller's token."""

    async def label(self) -> None:
        """Call it before showing the server's own text about its resources or prompts."""
        await label_for(self._runtime, self._caller, self.tool)

    async def allows(self, arguments: Json, *, at_once: bool = False) -> bool:
        """Whether the policy would allow this read and, if `at_once`, with no approval."""
        if self.is_unlimited:
            return True
        runtime, caller = self._runtime, self._caller
        drafted = partial(
            draft_operation, "trial", self.tool, arguments, caller, caller.tenant, self._task
        )
        await asyncio.sleep(0)  # an embedded policy never yields by itself
        try:
            draft = await offload((caller.tenant, caller.subject), drafted)
        except InvalidArguments:
            return False
        asked = await current_input(runtime, runtime.setup, first_phase(draft), caller, draft)
        with policy_required():
            decision = await runtime.setup.policy.decide(asked)
        return _needs_nobody(decision) if at_once else decision.allow

    def limits(self) -> list[dict[str, Constraint]]:
        """The `arguments` of the caller's first grants for it. They suggest what to ask about."""

        def names(patterns: Collection[str], name: str) -> bool:
            return any(glob_expression(each).fullmatch(name) for each in patterns)

        return [
            grant.arguments
            for grant in self._runtime.setup.config.grants
            if grant.arguments
            and grant.tenant in (self._caller.tenant, "*")
            and names(grant.subjects, self._caller.subject)
            and names(grant.tools, self.tool.name)
        ][:_MOST_LIMITS]

    def known(self, kind: str) -> Known:
        return self._runtime.known_names.get((self._name, self.target, kind))

    def remember(self, kind: str, known: Known) -> None:
        self._runtime.known_names.put((self._name, self.target, kind), known)

    async def list_all(self, method: str, timeout_s: float) -> list[Json]:
        """Every item, whether or not the caller may see it. Raises `ServerUnavailable`."""
        async with self._asking(timeout_s) as user:
            items: list[Json] = self.masked(await self._adapter.list_all(method, timeout_s, user))
        return items

    async def ask(self, fields: Json, timeout_s: float) -> Json:
        """Send a read with these call keys, and return its record. Raises `ServerUnavailable`."""
        opened = self.opened
        request = opened.target.kind.prepare(fields)
        async with self._asking(timeout_s) as user:
            for _ in range(2):  # once more if its token is refused
                token = await opened.tokens.fetch(user) if opened.tokens else None
                reply = await opened.send(request, timeout_s, token)
                if not isinstance(reply, TokenRefused):
                    break
            if reply.record is None:
                raise ToolsUnavailable(reply.detail)
        return self.masked(reply.record)

    async def subscribe(self, uri: str) -> Callable[[], Awaitable[None]]:
        """Return the function that undoes it. Raises `ServerUnavailable`."""
        async with self._asking(_SUBSCRIBING_S) as user:
            await self._adapter.subscribe(uri, _SUBSCRIBING_S, user)

        async def unsubscribe() -> None:
            with self._as_caller():
                await self._adapter.unsubscribe(uri, _SUBSCRIBING_S, user)

        return unsubscribe

    @asynccontextmanager
    async def _asking(self, timeout_s: float) -> AsyncIterator[User | None]:
        if cause := await self.why_halted(self.tool):
            raise ServerUnavailable(cause)
        user, tokens = self._user, self.opened.tokens
        acts_for_users = tokens is not None and tokens.acts_for_users
        places = self._runtime.known_names.places((self._name, self.target))
        try:
            if acts_for_users and user is None:
                raise ToolsUnavailable("it acts as a user, and the caller's token is not a user's")
            async with asyncio.timeout(timeout_s):
                await places.acquire()
            try:
                with self._as_caller():
                    yield user if acts_for_users else None
            finally:
                places.release()
        except (ToolsUnavailable, CredentialUnavailable, TimeoutError) as error:
            cause = self.masked(str(error)) or "too many of this caller's requests are waiting"
            failure = ServerUnavailable(f"the server `{self.target}` failed: {cause}")
            failure.error = self.masked(error.error) if isinstance(error, ServerRefused) else None
            raise failure from None


def servers(runtime: Runtime, caller: Principal) -> list[Server]:
    """Every server, whether or not the caller has a grant on it."""
    setup = runtime.setup
    pins = setup.config.servers
    return [Server(runtime, caller, setup.targets[name], pin) for name, pin in pins.items()]


async def sources(runtime: Runtime, caller: Principal, offering: Offering) -> list[Source]:
    """The servers on which the caller has a grant for resources, or for prompts."""
    task = await runtime.journal.read.task(caller.task_id) if caller.task_id else None
    setup, found = runtime.setup, []
    for tool in setup.config.tools.values():
        if tool.serves == offering and tool.server and await is_granted(runtime, caller, tool):
            is_unlimited = False
            if not (setup.policy.custom or any(each.vouched for each in setup.config.grants)):
                # A limit on an argument fails if that is missing, so only a grant with none passes.
                # But `vouched` passes a missing argument, and then each call must be asked about.
                asked = listing_input(caller, tool, runtime.now_ms())
                if setup.config.uses_scopes:
                    scope = await runtime.journal.scope(scope_key(caller))
                    now = runtime.now()
                    asked["scope"] = scope_facts(setup.config, scope, {}, now, whole=False)
                with policy_required():
                    decision = await setup.policy.decide({**asked, "phase": "read"})
                is_unlimited = _needs_nobody(decision)
            opened, pin = setup.targets[tool.server.target], tool.server.pin
            found.append(Source(runtime, caller, opened, pin, tool, is_unlimited, task))
    return found


def _needs_nobody(decision: Decision) -> bool:
    return decision.allow and not decision.approvals_required
