"""Wraps a target's adapter with a time limit, a memory budget and credential masking."""

import asyncio
import logging
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, cast

from msgspec.json import decode, encode

from effectgate.config import Target
from effectgate.payloads.masking import REDACTED, Masker
from effectgate.runtime.reply_budget import ReplyBudget
from effectgate_adapters import Adapter, Json, Outcome, Reply, backpressure
from effectgate_adapters.credentials import SignsIn, Token
from effectgate_adapters.credentials.recent import SIGNATURES, TOKENS, runs_in

log = logging.getLogger(__name__)

_READS_AT_ONCE = 64
_OVERRUN_S = 5.0
"""How long an adapter may take past its timeout, to end a process say."""


class OpenTarget:
    def __init__(self, target: Target, adapter: Adapter, secrets: Iterable[str]) -> None:
        self.target = target
        self.adapter = adapter
        self.tokens = adapter.tokens if isinstance(adapter, SignsIn) else None
        self.reads = asyncio.Semaphore(_READS_AT_ONCE)
        """Lookups and probes have this capacity to themselves: no mutation takes any of it."""
        self.replies = ReplyBudget()
        self._secrets = frozenset(secrets)
        self._masker = Masker(self._secrets)
        self._sending = 0
        self._idle = asyncio.Event()

    async def send(self, request: Any, timeout_s: float, token: Token | None = None) -> Reply:
        """Send the request. If the adapter raises or overruns, the outcome is unknown."""
        self._sending += 1
        try:
            async with backpressure.timeout(timeout_s + _OVERRUN_S):
                if token is None:
                    reply = await self.adapter.send(request, timeout_s=timeout_s)
                else:
                    signs_in = cast(SignsIn, self.adapter)
                    reply = await signs_in.send(request, timeout_s=timeout_s, token=token)
            return _without_tokens(reply, token)
        except Exception as error:
            detail = f"the {self.target.adapter} adapter failed with {type(error).__name__}"
            log.error("target %s: %s", self.target.name, detail)
            return Reply(Outcome.UNKNOWN, detail)
        finally:
            self._sending -= 1
            if not self._sending:
                self._idle.set()

    def masked(self, value: Json) -> Json:
        """Mask the credentials in what a target said. All of it passes through here."""
        self.secrets()
        value = self._masker(value)
        if not (self.tokens and self.tokens.gives_bearers):
            return value
        # Expressions have seen these, so one that is only a caller's own text fails no probe.
        written = encode(value)
        shown = TOKENS.without_lookalikes(written, REDACTED.encode())
        return value if shown == written else decode(shown)

    def masked_message(self, value: Json, token: Token | None = None) -> Json:
        """Mask what a target said outside a reply, from which `send` has not taken the tokens."""
        if token or TOKENS or SIGNATURES:
            value = _masked_tokens(value, token)
        return self.masked(value)

    def secrets(self) -> frozenset[str]:
        """Those of the configuration, and any that the adapter has read by itself."""
        self.learn_secrets(self.target.secrets_among(self.adapter.secrets()))
        return self._secrets

    def learn_secrets(self, secrets: frozenset[str]) -> None:
        if not secrets <= self._secrets:
            self._secrets |= secrets
            self._masker = Masker(self._secrets)

    async def until_idle(self) -> None:
        while self._sending:
            self._idle.clear()
            await self._idle.wait()


def _without_tokens(reply: Reply, token: Token | None) -> Reply:
    """Tokens are masked before any expression sees them, so that none is stored, even encrypted."""
    if not (token or TOKENS or SIGNATURES):
        return reply
    said = [reply.detail, reply.response and dict(reply.response), reply.record]
    detail, response, record = _masked_tokens(said, token)
    return replace(reply, detail=detail, response=response, record=record)


def _masked_tokens(said: Json, token: Token | None) -> Json:
    written = encode(said)
    runs = runs_in(written)
    secrets = TOKENS.found_in(written, runs) | SIGNATURES.found_in(written, runs)
    return Masker(secrets.union(token.secrets if token else ()))(said)
