"""One authenticated request: who is calling, and what they sent."""

import asyncio
import re
from collections import Counter
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

from fastapi import Depends, Request
from pydantic import ValidationError
from starlette.requests import ClientDisconnect

from effectgate.api.bodies import Body
from effectgate.config.errors import dotted
from effectgate.config.schema.settings import InputLimitSettings
from effectgate.identity import Principal
from effectgate.interface import sessions
from effectgate.interface.gateway import Gateway
from effectgate.json_shape import count_values
from effectgate.runtime.byte_budget import SMALL_BYTES, ByteBudget
from effectgate.runtime.pacing import give_way
from effectgate.runtime.runtime import Runtime
from effectgate.strict_json import check_nesting, checked_key, malformed, parse_json
from effectgate_journal.errors import Refused

B = TypeVar("B", bound=Body)

HOLDER = "effectgate.holder"
"""The key, in a request's scope, of the name under which memory is reserved for its body."""
CALLER = "effectgate.caller"
"""The key of the caller, if it was authenticated in this same turn of the event loop."""

BODY_TIMEOUT_S = 30
MEMORY_WAIT_S = 20
_WIDE_TEXT_COST = 4
"""One emoji makes every character of its string take this many bytes."""
_BYTES_PER_VALUE = 64
"""What each of many small values costs once it is parsed, beyond its own text."""
_WAIT = re.compile(r'(?:^|,)\s*wait\s*=\s*"?([0-9]{1,12}(?:\.[0-9]+)?)', re.IGNORECASE)
_QUOTED = re.compile(r'"((?:[^"\\]|\\["\\])*)"')


async def authenticate(runtime: Runtime, request: Request) -> Principal:
    """Raises `Refused`."""
    caller: Principal | None = request.scope.pop(CALLER, None)
    if caller:
        return caller
    offered = request.headers.getlist("authorization")
    scheme, _, token = (offered[0] if len(offered) == 1 else "").partition(" ")
    if scheme.lower() != "bearer":
        raise Refused("unauthenticated", "send one header `Authorization: Bearer TOKEN`")
    return await sessions.authenticate(runtime, token.strip())


async def read_body(request: Request, most_bytes: int, caller: Principal | None = None) -> bytes:
    """Raises `Refused` as soon as the body is too large or too slow, or finds no memory."""
    load = request.app.state.runtime.load
    budget = load.bodies if caller else load.forms
    if (reserved_bytes := int(request.headers.get("content-length", 0))) > most_bytes:
        raise _too_large(most_bytes, caller)
    await _reserve(budget, request, caller, reserved_bytes)
    body = bytearray()
    try:
        async with asyncio.timeout(BODY_TIMEOUT_S):
            async for chunk in request.stream():
                body += chunk
                if len(body) > most_bytes:
                    raise _too_large(most_bytes, caller)
                if len(body) > max(reserved_bytes, SMALL_BYTES):
                    # Its size is unknown. Bodies that grew by steps could wait for each other.
                    await _reserve(budget, request, caller, reserved_bytes := most_bytes)
        if len(body) < reserved_bytes:
            await _reserve(budget, request, caller, len(body))
        return bytes(body)
    except (TimeoutError, ClientDisconnect):
        raise malformed(f"the whole body did not arrive within {BODY_TIMEOUT_S}s") from None
    finally:
        body.clear()  # a refusal's traceback would keep it


async def parse_body(
    request: Request,
    caller: Principal,
    raw: bytes,
    limits: InputLimitSettings,
    envelope_levels: int = 0,
) -> Any:
    """Raises `Refused`."""
    await give_way(len(raw))
    if (values := count_values(raw, limits.values)) > limits.values:
        check_nesting(raw[:SMALL_BYTES], limits.nesting + envelope_levels)  # the plainer fault
        message = f"the body has more than {limits.values} items of lists and members of objects"
        raise Refused("too_large", message)
    is_narrow = raw.isascii() and b"\\u" not in raw
    weight_bytes = len(raw) * (1 if is_narrow else _WIDE_TEXT_COST) + values * _BYTES_PER_VALUE
    if len(raw) > SMALL_BYTES:
        await _reserve(request.app.state.runtime.load.parsed, request, caller, weight_bytes)
    await give_way(weight_bytes)
    return parse_json(raw, limits.nesting + envelope_levels)


def _too_large(most_bytes: int, caller: Principal | None) -> Refused:
    message = f"the body is larger than {most_bytes} bytes"
    if caller:  # a console form has a fixed limit
        message += ", the limit set by `input_limits.body`. Every byte of a JSON escape counts"
    return Refused("too_large", message)


async def _reserve(
    budget: ByteBudget, request: Request, caller: Principal | None, size_bytes: int
) -> None:
    """Wait for memory, for at most `MEMORY_WAIT_S` over the whole request. Raises `Refused`."""
    scope, party = request.scope, caller and (caller.tenant, caller.subject)
    latest_s = asyncio.get_running_loop().time() + MEMORY_WAIT_S
    deadline_s = scope.setdefault("effectgate.memory_deadline", latest_s)
    await budget.acquire(scope[HOLDER], party, size_bytes, deadline_s)


async def hang_up(request: Request) -> None:
    """Return once the caller has gone. Whatever is left of its body is dropped."""
    while (await request.receive())["type"] != "http.disconnect":
        pass


@dataclass(slots=True)
class RequestContext(Gateway):
    request: Request

    async def body(self, model: type[B]) -> B:
        """An empty body is an empty object."""
        setup, limits = self._runtime.setup, self.config.input_limits
        async with self.refusals_journaled():
            raw = await read_body(self.request, limits.body_bytes, self.caller)
            value = await parse_body(self.request, self.caller, raw or b"{}", limits)
            parsed = validated(model, value)
        if setup is not self._runtime.setup or self.caller.may_lapse:  # a body can take a while
            self.caller = await authenticate(self._runtime, self.request)
        return parsed

    async def idempotency_key(self) -> str | None:
        if not (offered := self.request.headers.getlist("idempotency-key")):
            return None
        async with self.refusals_journaled():
            return checked_key(_key(offered), self.config.input_limits.key_length)

    def wait_s(self, default: float) -> float:
        """A preference that cannot be read is ignored, as RFC 7240 asks."""
        asked = _WAIT.search(",".join(self.request.headers.getlist("prefer")))
        return float(asked[1]) if asked else default


def _key(offered: list[str]) -> str:
    if len(offered) > 1:
        raise malformed("send one Idempotency-Key header")
    try:
        key = offered[0].encode("latin-1").decode().strip()
    except UnicodeDecodeError:
        raise malformed("the Idempotency-Key header is not UTF-8") from None
    quoted = _QUOTED.fullmatch(key)
    return re.sub(r"\\(.)", r"\1", quoted[1]) if quoted else key


def validated(model: type[B], value: object) -> B:
    if not isinstance(value, dict):
        raise malformed("the body must be a JSON object")
    try:
        return model.model_validate(value)
    except ValidationError as error:
        faults = error.errors(include_input=False)[:5]
        message = "; ".join(f"{dotted(each['loc']) or 'body'}: {each['msg']}" for each in faults)
        raise malformed(message.replace("Value error, ", "")) from None


async def context_of(request: Request) -> RequestContext:
    runtime: Runtime = request.app.state.runtime
    caller = await authenticate(runtime, request)
    if request.scope["query_string"]:
        # The framework would take the last, and a list would look complete without the others.
        for name, count in Counter(name for name, _ in request.query_params.multi_items()).items():
            if count > 1:
                raise malformed(f"{name[:80]}: takes one value, and was given {count}")
    return RequestContext(runtime, caller, request)


Context = Annotated[RequestContext, Depends(context_of)]
