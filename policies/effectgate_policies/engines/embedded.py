"""The embedded engine: a decision is a function call, with no process to run or to fail.

An ordinary decision is quicker than a hop to a thread, so it runs on the event loop. A large
input, or one that turns out slow, goes to a worker thread, so that a halt is still answered.
"""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from effectgate_policies.decision import DECISION, Decision, read_decision
from effectgate_policies.engines.encoding import encode
from effectgate_policies.engines.grant_index import GrantIndex
from effectgate_policies.engines.wasm.evaluator import (
    SMALL_INPUT_BYTES,
    DeadlineExceeded,
    Evaluator,
    Program,
)
from effectgate_policies.errors import PolicyUnavailable
from effectgate_policies.policy import ArgumentUse
from effectgate_policies.policy_input import PolicyInput

_ON_LOOP_SECONDS = 0.025


class EmbeddedPolicy:
    """A custom program belongs to its policy. The built-in one is shared, and outlives it."""

    def __init__(
        self,
        program: Program,
        grants: GrantIndex,
        *,
        custom: bool,
        needs_grant: bool,
        revision: str,
        timeout_ms: int,
        arguments_read: tuple[ArgumentUse, ...],
    ) -> None:
        self.arguments_read = arguments_read
        self.custom = custom
        self.needs_grant = needs_grant
        self.revision = revision
        self._program = program
        self._grants = grants
        self._timeout_ms = timeout_ms
        self._on_loop = Evaluator(program)
        self._on_loop.start()
        self._on_worker = Evaluator(program)
        self._worker = ThreadPoolExecutor(1, thread_name_prefix="effectgate-policy")
        self._slow_calls = 0
        self._closed = False

    async def decide(self, policy_input: PolicyInput) -> Decision:
        if self._closed:
            raise PolicyUnavailable("the policy has been closed")
        document = encode(self._grants.with_grants(policy_input))
        now_ms = policy_input["time"]["unix_ms"]
        deadline = time.monotonic() + self._timeout_ms / 1000
        # While one slow question is being answered, more like it must not each stall the loop.
        if len(document) > SMALL_INPUT_BYTES or self._slow_calls:
            return read_decision(
                await self._on_worker_thread(document, now_ms, deadline), self.revision
            )
        try:
            envelope = self._on_loop.evaluate(DECISION, document, _ON_LOOP_SECONDS, now_ms)
        except DeadlineExceeded:
            self._slow_calls += 1
            try:
                envelope = await self._on_worker_thread(document, now_ms, deadline)
            finally:
                self._slow_calls -= 1
        return read_decision(envelope, self.revision)

    async def close(self) -> None:
        if not self._closed:
            self._closed = True
            self._on_loop.close()
            # Queued last, so questions already handed over still get their answers.
            released = self._worker.submit(self._release)
            self._worker.shutdown(wait=False)
            await asyncio.shield(asyncio.wrap_future(released))

    def _release(self) -> None:
        self._on_worker.close()
        if self.custom:
            self._program.close()

    async def _on_worker_thread(self, document: bytes, now_ms: int, deadline: float) -> Any:
        return await asyncio.wrap_future(
            self._worker.submit(self._evaluate, document, now_ms, deadline)
        )

    def _evaluate(self, document: bytes, now_ms: int, deadline: float) -> Any:
        # The queue is first come, first served and each question stops at its own deadline,
        # so none waits much past the timeout.
        seconds = deadline - time.monotonic()
        try:
            if seconds > 0:
                return self._on_worker.evaluate(DECISION, document, seconds, now_ms)
        except DeadlineExceeded:
            pass
        raise PolicyUnavailable(f"the policy did not decide within {self._timeout_ms} ms")
