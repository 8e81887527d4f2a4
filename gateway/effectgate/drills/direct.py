"""The agent of `--without-gateway`, which holds the targets' keys and calls them directly."""

import asyncio
import secrets

from effectgate.config import Config, ExpressionError, Step
from effectgate.drills.agents import CARELESS_TRIES, PlannedCall
from effectgate.drills.errors import CannotRun
from effectgate.drills.schema import Json
from effectgate_adapters import Outcome

_LONGEST_WAIT_S = 5


def unguarded(config: Config, call: PlannedCall) -> bool:
    """Start again with a new key whenever a step does not succeed, and verify nothing."""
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
