"""The embedded engine, which evaluates a policy inside the gateway's own process.

An ordinary decision takes less time than handing it to a thread, so it runs on the event loop. A
large input, or one that turns out slow, goes to a worker thread so that the loop stays responsive.
"""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from effectgate_policies.decision import ENTRY_POINT, Decision, read_decision
from effectgate_policies.engines.encoding import encode
from effectgate_policies.engines.grant_index import GrantIndex
from effectgate_policies.engines.wasm.evaluator import SMALL_INPUT_BYTES, Evaluator, Program
from effectgate_policies.errors import DeadlineExceeded, PolicyUnavailable
from effectgate_policies.policy import ArgumentUse, PreReadUse
from effectgate_policies.policy_input import PolicyInput

_ON_LOOP_SECONDS = 0.025


@dataclass(eq=False)
class EmbeddedPolicy:
    program: Program
    """A custom program closes with its policy. The built-in one is shared, and stays open."""
    grants: GrantIndex
    custom: bool
    needs_grant: bool
    revision: str
    timeout_ms: int
    arguments_read: tuple[ArgumentUse, ...]
    reads_before: bool = False
    pre_reads_used: tuple[PreReadUse, ...] = ()

    def __post_init__(self) -> None:
        self._on_loop = Evaluator(self.program)
        self._on_loop.start()
        self._on_worker = Evaluator(self.program)
        self._worker = ThreadPoolExecutor(1, thread_name_prefix="effectgate-policy")
        self._slow_calls = 0
        self._closed = False

    async def decide(self, policy_input: PolicyInput) -> Decision:
        if self._closed:
            raise PolicyUnavailable("the policy has been closed")
        document = encode(self.grants.with_grants(policy_input))
        now_ms = policy_input["time"]["unix_ms"]
        deadline = time.monotonic() + self.timeout_ms / 1000
        # While a slow evaluation runs, others may be slow too, so they stay off the loop.
        if len(document) > SMALL_INPUT_BYTES or self._slow_calls:
            return read_decision(await self._offload(document, now_ms, deadline), self.revision)
        try:
            envelope = self._on_loop.evaluate(ENTRY_POINT, document, _ON_LOOP_SECONDS, now_ms)
        except DeadlineExceeded:
            self._slow_calls += 1
            try:
                envelope = await self._offload(document, now_ms, deadline)
            finally:
                self._slow_calls -= 1
        return read_decision(envelope, self.revision)

    async def close(self) -> None:
        if not self._closed:
            self._closed = True
            self._on_loop.close()
            # This is queued last, so the evaluations already in the queue still finish.
            released = self._worker.submit(self._release)
            self._worker.shutdown(wait=False)
            await asyncio.shield(asyncio.wrap_future(released))

    def _release(self) -> None:
        self._on_worker.close()
        if self.custom:
            self.program.close()

    async def _offload(self, document: bytes, now_ms: int, deadline: float) -> Any:
        evaluation = self._worker.submit(self._evaluate, document, now_ms, deadline)
        return await asyncio.wrap_future(evaluation)

    def _evaluate(self, document: bytes, now_ms: int, deadline: float) -> Any:
        # The queue is first come, first served and each evaluation stops at its own deadline,
        # so none waits much past the timeout.
        seconds = deadline - time.monotonic()
        if seconds > 0:
            with suppress(DeadlineExceeded):
                return self._on_worker.evaluate(ENTRY_POINT, document, seconds, now_ms)
        raise PolicyUnavailable(f"the policy did not decide within {self.timeout_ms} ms")
