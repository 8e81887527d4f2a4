"""Makes the reads that the gateway needs for its own decisions: pre-reads, lookups and probes."""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from msgspec.json import encode

from effectgate.config import Condition, ExpressionError, Plan, PreRead, Read, Scope, Step
from effectgate.config.expressions.cel import MASKED, at
from effectgate.engine.health import fault_in
from effectgate.engine.signing_in import USER_TOKEN_NEEDED, no_credential
from effectgate.errors import EffectgateError
from effectgate.payloads.manifests import DELEGATION
from effectgate.runtime.offload import offload
from effectgate.runtime.open_target import OpenTarget
from effectgate.runtime.setup import Setup
from effectgate_adapters import Capabilities, Json, Outcome, Reply
from effectgate_adapters.credentials import CredentialUnavailable, Token, TokenRefused
from effectgate_journal.model.operation import Fault, Reason

FIRST_PAGE = {"number": 1}
_LONGEST_OBSERVATION = 8192
T = TypeVar("T")


class Inconclusive(EffectgateError):
    """A read, or an expression over its answer, shows nothing either way."""

    def __init__(self, detail: str, observed: Json = None) -> None:
        super().__init__(detail)
        self.observed = observed


class Unreachable(Inconclusive):
    """A read got no answer, or only an error."""

    def __init__(self, detail: str, observed: Json = None, reply: Reply | None = None) -> None:
        super().__init__(detail, observed)
        self.fault = fault_in(reply) if reply else None
        self.status = reply.http_status if reply else None


class NoToken(Unreachable):
    """A read was never sent, because there was no token for it."""

    def __init__(self, reason: Reason) -> None:
        super().__init__(reason.message)
        self.reason = reason


@dataclass(frozen=True, slots=True)
class Answer:
    """What a target said to a read."""

    opened: OpenTarget
    scope: Scope
    """What expressions see. It includes the answer, as `response`."""
    detail: str
    observed: Json
    """The part that the journal keeps."""
    is_error: bool
    is_not_found: bool

    async def judged(self, judge: Callable[[], T]) -> T:
        """Run `judge`, which evaluates expressions over the answer, without stalling the loop."""
        return await offload(self.opened.target.name, judge)

    def holds(self, condition: Condition) -> bool:
        """Raises `Inconclusive`."""
        if self.is_error and not self._checks_for_errors(condition):
            # A command that crashed prints nothing, which is no proof that there is nothing.
            raise Unreachable(f"{self.detail}, which the expression ignores", self.observed)
        try:
            return condition.holds(self.scope)
        except ExpressionError as error:
            raise Inconclusive(f"{self.detail}, but {error}", self.observed) from None

    def _checks_for_errors(self, condition: Condition) -> bool:
        signs = {("response", key) for key in Capabilities.of(self.opened.target.kind).error_keys}
        return any(each[:2] in signs for each in condition.expression.syntax.references)


async def read(setup: Setup, planned: Read, scope: Scope) -> Answer:
    """Raises `Inconclusive`."""
    try:
        prepared = await offload(planned.call.target, partial(planned.call.prepare, scope))
    except ExpressionError as error:
        raise Inconclusive(f"the call cannot be made: {error}") from None
    opened = setup.targets[prepared.target]
    for _ in range(2):  # once more if its token is refused
        token = await _token_for(setup, opened, scope)
        async with opened.reads:
            with opened.replies.reservation() as reservation:
                reply = await opened.send(prepared.request, planned.timeout_ms / 1000, token)
                await reservation.arrived(reply)
        if not isinstance(reply, TokenRefused):
            break
    detail, observed = opened.masked(reply.detail), _kept(opened.masked(reply.record))
    status = reply.http_status
    is_usual = not status or status // 100 == 2 or status == 404
    if reply.response is None or not (status in planned.statuses if planned.statuses else is_usual):
        raise Unreachable(detail, observed, reply)
    is_error = reply.outcome is not Outcome.APPLIED and not status
    scope = {**scope, "response": reply.response}
    return Answer(opened, scope, detail, observed, is_error, is_not_found=status == 404)


async def _token_for(setup: Setup, opened: OpenTarget, scope: Scope) -> Token | None:
    """Raises `NoToken`."""
    if opened.tokens is None:
        return None
    delegation = scope.get(DELEGATION)
    user = setup.users.find(delegation)
    if opened.tokens.acts_for_users and delegation and user is None:
        raise NoToken(USER_TOKEN_NEEDED)
    try:
        return await opened.tokens.fetch(user)
    except CredentialUnavailable as error:
        raise NoToken(no_credential(opened.target.name, error)) from None


@dataclass(frozen=True, slots=True)
class PreReads:
    """Each response by its pre-read's name."""

    responses: dict[str, Json]
    without_credentials: dict[str, Json]
    probe_names: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Unmet:
    reason: Reason
    fault: Fault | None = None
    no_token: Reason | None = None
    """Why the pre-read had no token, if it was never sent."""


async def read_before(
    setup: Setup, plan: Plan, scope: Scope, now_ms: Callable[[], int]
) -> PreReads | Unmet:
    """Run a plan's pre-reads. Give their responses, or the reason that the call cannot go on."""
    responses: dict[str, Json] = {}
    masked: dict[str, Json] = {}
    masks = [path for path in scope.get(MASKED, ()) if path[0] != "before"]
    scope = {**scope, "before": responses, MASKED: masks}
    for each in plan.before:
        try:
            answer = await _read_with_retries(setup, each, at(scope, now_ms()), plan)
            if each.require and not await answer.judged(partial(answer.holds, each.require)):
                cause = (
                    each.message or f"pre-read {each.name} does not meet `{each.require.source}`"
                )
                return Unmet(Reason("precondition_failed", cause))
            if answer.is_error and not each.require:
                raise Inconclusive(answer.detail)
        except Inconclusive as error:
            reason = Reason("precondition_unknown", f"pre-read {each.name} could not tell: {error}")
            if isinstance(error, NoToken):
                return Unmet(reason, no_token=error.reason)
            return Unmet(reason, error.fault if isinstance(error, Unreachable) else None)
        responses[each.name] = dict(answer.scope["response"])
        masked[each.name] = answer.opened.masked(responses[each.name])
    try:
        probe_names = await offload(("when", plan.revision), partial(plan.probes_for, scope))
    except ExpressionError as error:
        return Unmet(Reason("precondition_unknown", f"a probe's `when` could not tell: {error}"))
    return PreReads(responses, masked, probe_names)


async def _read_with_retries(setup: Setup, each: PreRead, scope: Scope, plan: Plan) -> Answer:
    for tried in range(min(plan.retry.attempts, 3) - 1):
        try:
            return await read(setup, each, scope)
        except Inconclusive:
            await asyncio.sleep(min(plan.retry.backoff_ms << tried, 1000) / 1000)
    return await read(setup, each, scope)


async def try_target(setup: Setup, plan: Plan, step: Step, scope: Scope) -> Fault | None:
    """Make the step's lookup, or else a probe, only to learn whether the target is back."""
    for planned in filter(None, (step.reconcile, *plan.probes)):
        try:
            await read(setup, planned, {**scope, "page": FIRST_PAGE})
        except Unreachable as error:
            # Some targets answer 500 when asked about something that does not exist yet.
            return None if error.status == 500 else error.fault
        except Inconclusive:
            continue  # it is built from a result that there is not yet
        break
    return None


def default_result(response: Mapping[str, Json]) -> Json:
    return response["body"] if "body" in response else dict(response)


def _kept(record: Json) -> Json:
    written = encode(record)
    if len(written) <= _LONGEST_OBSERVATION:
        return record
    return {"excerpt": written[:_LONGEST_OBSERVATION].decode(errors="ignore")}
