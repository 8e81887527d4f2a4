"""The control: the careless agent holds the targets' keys, and there is no gateway."""

import asyncio
import secrets

from effectgate.config import Config, ExpressionError, Step
from effectgate.drills.agents import CARELESS_TRIES, Errand
from effectgate.drills.errors import CannotStage
from effectgate.drills.form import Json
from effectgate_adapters import Outcome

_LONGEST_WAIT_S = 5


def unguarded(config: Config, errand: Errand) -> bool:
    """It starts over, under a new key, whenever a step does not succeed, and checks nothing."""
    if errand.tool not in config.tools:
        return False
    reference = f"{errand.name}-{errand.number}"
    errand.operations.append(reference)
    return any(asyncio.run(_try(config, errand, reference)) for _ in range(CARELESS_TRIES))


async def _try(config: Config, errand: Errand, reference: str) -> bool:
    operation = {"id": reference, "tenant": "", "subject": errand.subject}
    scope: Json = {"args": errand.arguments, "operation": operation, "before": {}, "steps": {}}
    for step in config.tools[errand.tool].plan.steps:
        if not await _send(config, step, {**scope, "step": {"key": secrets.token_hex(8)}}):
            return False
    return True


async def _send(config: Config, step: Step, scope: Json) -> bool:
    try:
        prepared = step.call.prepare(scope)
    except ExpressionError as error:
        raise CannotStage(f"step {step.name} cannot be built without a gateway: {error}") from None
    target, limit = config.targets[prepared.target], config.input_limits.reply_bytes
    adapter = target.kind.open(target.settings, folder=config.folder, max_reply_bytes=limit)
    try:
        timeout_s = min(step.timeout_ms / 1000, _LONGEST_WAIT_S)
        reply = await adapter.send(prepared.request, timeout_s=timeout_s)
    finally:
        await adapter.close()
    return reply.outcome is Outcome.APPLIED
