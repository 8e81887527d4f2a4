"""What the REST and MCP doors do with a request, and the record of what each caller was told."""

import asyncio
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any

from effectgate.engine import waiting
from effectgate.views import documents, statuses
from effectgate_journal.model.operation import Operation

CURRENT_CALL = ContextVar("call")

_ANSWERED_BY_OUTCOME = ("propose", "compensate", "resume")
_PATIENCE_S = 2.5


@dataclass
class Call:
    id: str
    who: tuple[str, str]
    action: str
    about: Any
    """The proposal, or the operation as the caller last saw it."""
    gateway: str
    at_ms: int
    seq: int
    """The journal's last event when the call was made."""
    wait_s: float = 0
    variants: set[str] = field(default_factory=set)
    """The configurations that its replica had while it was judged."""
    answer: Any = None
    refusal: str | None = None
    told: dict | None = None
    """The operation or the problem, as the door would send it."""
    told_ms: int | None = None
    is_success: bool = False
    """A 200 on a route that gives one only if the call worked."""
    hung_up_ms: int | None = None
    met_an_outage: bool = False
    heard: list[str] = field(default_factory=list)
    """The operation of each message or question that it was given."""

    @property
    def hung_up(self):
        return self.hung_up_ms is not None

    @property
    def operation_id(self):
        """Of the operation that the caller was told about."""
        told = self.told or {}
        return told.get("operation_id" if self.refusal else "id") if "summary" in told else None


def current_trace():
    """Stands in for a proposal's `traceparent`, so that each operation names its call."""
    return CURRENT_CALL.get().id


async def ask(gateway, who, action, about, request, wait_s):
    """The call, once it has been answered or its caller has hung up."""
    world, chance = gateway.world, gateway.world.chance
    when = (gateway.name, world.clock.now_ms, world.store.tip)
    call = Call(f"call-{len(world.calls)}", who, action, about, *when, wait_s)
    world.calls.append(call)
    gone = gateway.process.create_future()
    handler = gateway.process.create_task(_handle(gateway, call, request, wait_s, gone))
    patience_s = _PATIENCE_S
    if chance.strikes("caller hangs up"):
        patience_s = chance.latency_s() * 3 + chance.random.choice([0, chance.random.random() / 3])
    await asyncio.wait([handler], timeout=patience_s)
    if not handler.done():
        call.hung_up_ms = world.clock.now_ms
        # The MCP door cancels its handler, and the REST door lets it see the closed connection.
        chance.random.choice([handler.cancel, lambda: gone.set_result(None)])()
    return call


async def _handle(gateway, call, request, wait_s, gone):
    CURRENT_CALL.set(call)
    runtime = gateway.runtime
    callers = runtime.setup.config.directory.find(*call.who)
    if not callers:
        call.refusal = "unauthenticated"
        return
    call.variants.add(gateway.variant)
    try:
        answer = await request(runtime, callers[0])
        call.variants.add(gateway.variant)
        if isinstance(operation := getattr(answer, "operation", answer), Operation):
            is_admission = operation is not answer
            wait = waiting.answer_to_call if call.action == "propose" else waiting.answer
            listener = gateway.world.listener_for(call)
            operation = await wait(
                runtime, callers[0], operation, wait_s, lambda: asyncio.shield(gone), listener
            )
            answer = replace(answer, operation=operation) if is_admission else operation
            replayed = is_admission and answer.replayed
            call.told = documents.operation(runtime, operation, callers[0], replayed=replayed)
            worked = statuses.status_of(operation) == 200
            call.is_success = worked and call.action in _ANSWERED_BY_OUTCOME
        call.answer = answer
    except statuses.REFUSALS as error:
        call.told = statuses.problem(statuses.as_refusal(error))
        call.refusal = call.told["code"]
    call.told_ms = gateway.world.clock.now_ms
