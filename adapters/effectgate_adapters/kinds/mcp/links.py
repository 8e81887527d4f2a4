"""Keeps a target's links: one for each user whom it acts for and, if asked, for each caller.

A server may keep state in a session, or tie it to whoever opened it, so users never share one. A
user's link ends with their token. With `sessions: per_caller`, callers share none either: the first
takes over the link that the gateway opened for itself, and the gateway then borrows any. When there
are too many links, the one that has been idle for longest ends.

A lost link is replaced at its next use, or after a pause if somebody has subscribed through it.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import Context
from functools import partial

from effectgate_adapters.contract import AdapterError
from effectgate_adapters.conversation import current_caller
from effectgate_adapters.credentials import Token, User
from effectgate_adapters.kinds.mcp.diagnosis import NoLink
from effectgate_adapters.kinds.mcp.link import CLOSED, Handover, Link
from effectgate_adapters.kinds.mcp.owner import Owner
from effectgate_adapters.kinds.mcp.settings import McpSettings

_MOST_USERS = 128
_MOST_PROCESSES = 32
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.5, 60.0
_CROWDED_OUT = "too many others are connected"

_Key = tuple[str | None, str | None]
"""The names of a user and a caller."""


class Links:
    def __init__(
        self,
        settings: McpSettings,
        new_link: Callable[[Owner, Handover | None], Link],
        token_for: Callable[[User | None], Awaitable[Token | None]],
    ) -> None:
        self._new_link, self._token_for = new_link, token_for
        self.is_per_caller = settings.sessions == "per_caller"
        self._most = _MOST_PROCESSES if settings.command else _MOST_USERS
        self._latest: dict[_Key, Link] = {}
        """The one that was used longest ago comes first. Some may have ended."""
        self._running: set[Link] = set()
        self._expiries: dict[Link, asyncio.TimerHandle] = {}
        self._reopening: dict[Owner, asyncio.Task[None]] = {}
        self.is_closed = False

    def of(self, token: Token | None, *, may_borrow: bool = True) -> Link:
        """The link for this token's user and the current caller. It may not be connected yet.

        Raises `NoLink`.
        """
        if self.is_closed:
            raise NoLink(CLOSED)
        user = token.user if token else None
        key = self._key(user)
        if self.is_per_caller and key[1] is None and may_borrow:
            key = self._to_borrow(key)
        elif key not in self._latest:
            self._take_over(key)
        link = self._latest.get(key)
        if link is None or link.ended:
            owner = link.owner if link else Owner(caller=key[1])
            self._make_room()
            link = self._new_link(owner, link.handover if link else None)
            self._running.add(link)
            link.task.add_done_callback(partial(self._forget, link), context=Context())
        self._latest.pop(key, None)
        self._latest[key], link.token, link.owner.user = link, token, user
        if user:
            if caller := current_caller.get():
                link.owner.note_caller(caller)
            self._cancel_expiry(link)
            self._expiries[link] = asyncio.get_running_loop().call_later(
                user.expires_s - time.time(), link.end, "its user's token expired"
            )
        return link

    def latest(self, user: User | None) -> Link | None:
        """The current caller's link, even if it has ended. This opens none."""
        return self._latest.get(self._key(user))

    def of_caller(self) -> list[Link]:
        """The current caller's own links, for any user."""
        return [link for key, link in self._latest.items() if key[1] == current_caller.get()]

    async def close(self) -> None:
        self.is_closed = True
        for task in (reopening := list(self._reopening.values())):
            task.cancel()
        for link in self._running:
            link.hang_up()
        ending = [link.closed() for link in self._running]
        await asyncio.gather(*reopening, *ending, return_exceptions=True)

    def _key(self, user: User | None) -> _Key:
        return user.name if user else None, current_caller.get() if self.is_per_caller else None

    def _to_borrow(self, own: _Key) -> _Key:
        """A link that has ended is started again, so that its caller does not start another."""
        keys = [key for key in reversed(self._latest) if key[0] == own[0]]
        return min(keys, key=lambda key: bool(self._latest[key].ended), default=own)

    def _take_over(self, key: _Key) -> None:
        spare = self._latest.get((key[0], None))
        if spare and not spare.owner.subscriptions:
            self._latest[key] = self._latest.pop((key[0], None))
            spare.owner.caller = key[1]

    def _make_room(self) -> None:
        live = [link for link in self._latest.values() if not link.ended]
        if len(live) >= self._most:
            idle = [link for link in live if not link.is_busy]
            if not idle and self.is_per_caller:
                raise NoLink(
                    f"all {self._most} of the target's sessions are busy with other callers"
                )
            # Even a busy link finishes its calls before it closes.
            min(idle or live, key=_loss_if_ended).end(_CROWDED_OUT)
        spent = [
            k for k, link in self._latest.items() if link.ended and not link.owner.subscriptions
        ]
        for key in spent[: -self._most]:
            del self._latest[key]

    def _forget(self, link: Link, _: object) -> None:
        self._running.discard(link)
        self._cancel_expiry(link)
        owner = link.owner
        is_wanted = owner.subscriptions and link.ended != _CROWDED_OUT and not self.is_closed
        if is_wanted and owner not in self._reopening:
            self._reopening[owner] = asyncio.create_task(self._reopen(owner), context=Context())

    async def _reopen(self, owner: Owner) -> None:
        current_caller.set(owner.caller)
        pause_s = _FIRST_PAUSE_S
        try:
            while True:
                await asyncio.sleep(pause_s)
                pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)
                if not owner.subscriptions or (owner.user and owner.user.expires_s <= time.time()):
                    return
                with suppress(AdapterError):
                    link = self.of(await self._token_for(owner.user), may_borrow=False)
                    # Only a link that lasts ends this loop, so a crashing server is left in peace.
                    await asyncio.wait([link.task], timeout=_LONGEST_PAUSE_S)
                    if not link.task.done() or link.ended == _CROWDED_OUT:
                        return
        finally:
            del self._reopening[owner]

    def _cancel_expiry(self, link: Link) -> None:
        if expiry := self._expiries.pop(link, None):
            expiry.cancel()


def _loss_if_ended(link: Link) -> tuple[bool, bool]:
    """One that has only listed things holds no state of its caller's."""
    return bool(link.owner.subscriptions), link.has_carried_a_call
