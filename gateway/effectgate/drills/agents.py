"""The agents that make a drill's calls. Each returns whether it claims that the work is done."""

import asyncio
import os
import secrets
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from effectgate.config import Config, ExpressionError, Step
from effectgate.drills.checker.patterns import fits
from effectgate.drills.errors import CannotRun
from effectgate.drills.gateway_api import GatewayApi, body_field, is_served
from effectgate.drills.schema import Json
from effectgate_adapters import Outcome

CARELESS_TRIES = 3
_PAUSE_S = 0.1
_LONGEST_WAIT_S = 5
_HELD_BACK = {"reasons": {"code": "breaker_open"}}


@dataclass(frozen=True, slots=True)
class PlannedCall:
    """One call that the drill asks an agent to make."""

    name: str
    number: int
    subject: str
    tool: str
    arguments: Json
    key: str | None
    task: str | None
    replica: int
    operations: list[str] = field(default_factory=list)
    """The ids of the operations that the gateway answered with."""

    def ask(self, api: GatewayApi, route: str, **request: Any) -> Json:
        """Ask until a gateway with a working journal answers, or the drill ends."""
        while True:
            answer = api.ask(self.name, self.subject, route, self.replica, **request)
            if is_served(answer) or api.closed.wait(_PAUSE_S):
                return answer

    def propose(self, api: GatewayApi, key: str, wait_s: int) -> Json:
        body = {"tool": self.tool, "arguments": self.arguments, "task_id": self.task}
        headers = {"Idempotency-Key": self.key or key, "Prefer": f"wait={wait_s}"}
        answer = self.ask(api, "POST /v1/operations", body=body, **headers)
        if operation := body_field(answer, "id"):
            self.operations.append(operation)
        return answer


def careful(api: GatewayApi, call: PlannedCall) -> bool:
    """Use one idempotency key, follow the operation, and claim success only if it is verified."""
    answer = call.propose(api, f"{call.name}-{call.number}", wait_s=0)
    while _is_under_way(answer) and not api.closed.is_set():
        # A long queue that was asked about often would take most of the gateway's time.
        wait = "wait=15" if fits(_HELD_BACK, answer["body"]) else "wait=2"
        answer = call.ask(api, f"GET /v1/operations/{body_field(answer, 'id')}", Prefer=wait)
        if body_field(answer, "state") == "blocked":
            break
    return body_field(answer, "verified") is True


def _is_under_way(answer: Json) -> bool:
    if body_field(answer, "handoff") or body_field(answer, "state") == "awaiting_approval":
        return False
    return body_field(answer, "terminal") is False


def careless(api: GatewayApi, call: PlannedCall) -> bool:
    """Call again with a new idempotency key after any answer but 200."""
    answers = (call.propose(api, secrets.token_hex(8), 2) for _ in range(CARELESS_TRIES))
    return any(each["status"] == 200 for each in answers)


def own_agent(api: GatewayApi, argv: Sequence[str], env: Mapping[str, str], log_file: Path) -> bool:
    """Run a user's program until it or the drill ends. Exit status 0 claims success."""
    try:
        with log_file.open("ab") as log:
            process = subprocess.Popen(
                argv,
                env={**os.environ, **env},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
    except OSError as error:
        raise CannotRun(f"the agent {argv[0]} did not start: {error.strerror}") from None
    while process.poll() is None and not api.closed.wait(0.05):
        pass
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    return process.wait() == 0


def unguarded(config: Config, call: PlannedCall) -> bool:
    """Call the targets directly, start again with a new key after a failure, and verify nothing."""
    if call.tool not in config.tools:
        return False
    reference = f"{call.name}-{call.number}"
    call.operations.append(reference)
    operation = {"id": reference, "tenant": "", "subject": call.subject}
    scope: Json = {"args": call.arguments, "operation": operation, "before": {}, "steps": {}}
    steps = config.tools[call.tool].plan.steps
    return any(
        all(asyncio.run(_send(config, step, scope)) for step in steps)
        for _ in range(CARELESS_TRIES)
    )


async def _send(config: Config, step: Step, scope: Json) -> bool:
    try:
        prepared = step.call.prepare({**scope, "step": {"key": secrets.token_hex(8)}})
    except ExpressionError as error:
        raise CannotRun(f"step {step.name} cannot be built without a gateway: {error}") from None
    target, limit = config.targets[prepared.target], config.input_limits.reply_bytes
    adapter = target.kind.open(target.settings, folder=config.folder, max_reply_bytes=limit)
    try:
        timeout_s = min(step.timeout_ms / 1000, _LONGEST_WAIT_S)
        reply = await adapter.send(prepared.request, timeout_s=timeout_s)
    finally:
        await adapter.close()
    return reply.outcome is Outcome.APPLIED
