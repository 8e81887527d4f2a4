"""The OpenAPI document. Bodies and headers are read by `context`, so they are declared here."""

import asyncio
from collections.abc import Iterable
from importlib.metadata import version
from typing import Any, Literal

from fastapi import FastAPI, Request, Response
from fastapi.openapi.utils import get_openapi
from msgspec.json import encode
from pydantic import TypeAdapter

from effectgate import wire
from effectgate.api.bodies import Body
from effectgate.interface.gateway import LONGEST_WAIT_S
from effectgate.views.statuses import PROBLEMS

_REFERENCE = "#/components/schemas/{model}"
_ANY_ROUTE = ("malformed_request", "unauthenticated", "journal_unavailable")
REFUSALS_OF_AN_ACTION = ("forbidden", "not_found", "wrong_state", "halted")
_OUTCOMES = {
    200: "It worked: `outcome_verified`, `answered`, or applied under `validation: none`.",
    202: "Not settled. Follow `Location`, and do not report it as done.",
    403: "`denied`.",
    424: "`failed`, `validation_failed`, `cancelled`, or closed by an operator.",
}
_ABOUT = """\
effectgate performs an agent's tool calls. It decides whether each may happen now, never repeats one
without proof that this is safe, and calls it done only after reading the result back.

Treat only **200** from a proposal as success. After a timeout or a 503, send the very same request
again: with an `Idempotency-Key` it is recognised, and causes no second effect. Refusals are
RFC 9457 problems with a `code`.
"""

WAIT = {
    "name": "Prefer",
    "in": "header",
    "description": "`wait=N`: wait up to N seconds for the operation to end or to need a person. "
    f"Default 25 where the status tells the outcome, else 0; at most {LONGEST_WAIT_S}.",
    "schema": {"type": "string", "examples": ["wait=10"]},
}
KEY = {
    "name": "Idempotency-Key",
    "in": "header",
    "description": "Quoted or bare. The same key, tool and arguments are the same operation; "
    "one that is still running is joined. Reads ignore it.",
    "schema": {"type": "string", "minLength": 1},
}

# Each reference waits here with its type: building schemas at import would double start-up time.
_references: list[tuple[Any, dict[str, Any]]] = []


def described(
    reply: Any,
    *problems: str,
    body: type[Body] | None = None,
    headers: Iterable[dict[str, Any]] = (),
    outcomes: bool = False,
    creates: Literal["always", "once"] | None = None,
) -> dict[str, Any]:
    """A route's options. With `outcomes`, its status tells how the operation ended."""
    status = 201 if creates else 200
    plain = {status: "Done.", **({200: "It had been done before."} if creates == "once" else {})}
    responses: dict[int, dict[str, Any]] = {
        code: {"description": text, "content": {"application/json": _schema(reply)}}
        for code, text in (_OUTCOMES if outcomes else plain).items()
    }
    codes = {*_ANY_ROUTE, *problems, *(["too_large", "queue_full"] if body else [])}
    for code in sorted({PROBLEMS[each] for each in codes}):
        names = ", ".join(f"`{each}`" for each in sorted(codes) if PROBLEMS[each] == code)
        response = responses.setdefault(code, {"description": ""})
        response["description"] = f"{response['description']} Refused: {names}.".strip()
        response.setdefault("content", {})["application/problem+json"] = _schema(wire.Problem)
    extra: dict[str, Any] = {"parameters": list(headers), "security": [{"bearer": []}]}
    if body:
        extra["requestBody"] = {
            "required": any(field.is_required() for field in body.model_fields.values()),
            "content": {"application/json": _schema(body)},
        }
    return {"status_code": status, "responses": responses, "openapi_extra": extra}


class Published:
    """Serves the document. Anyone may ask for it, so it is made once, off the event loop."""

    def __init__(self, app: FastAPI) -> None:
        self._app = app
        self._making = asyncio.Lock()
        self._encoded = b""

    async def answer(self, _: Request) -> Response:
        async with self._making:
            if not self._encoded:
                self._encoded = encode(await asyncio.to_thread(document, self._app))
        return Response(self._encoded, media_type="application/json")


def document(app: FastAPI) -> dict[str, Any]:
    if app.openapi_schema:
        return app.openapi_schema
    adapters = {kind: TypeAdapter(kind) for kind in dict.fromkeys(kind for kind, _ in _references)}
    found, definitions = TypeAdapter.json_schemas(
        [(kind, "validation", adapter) for kind, adapter in adapters.items()],
        ref_template=_REFERENCE,
    )
    for kind, reference in _references:
        reference.update(found[kind, "validation"])
    made = get_openapi(
        title="effectgate", version=version("effectgate"), description=_ABOUT, routes=app.routes
    )
    schemas = made["components"]["schemas"] | definitions["$defs"]
    # A bad parameter is a 400 here, so the framework's own 422 never appears.
    for name in ("HTTPValidationError", "ValidationError"):
        schemas.pop(name, None)
    for route in (route for path in made["paths"].values() for route in path.values()):
        if route["responses"].get("422", {}).get("description") == "Validation Error":
            del route["responses"]["422"]
    made["components"] = {
        "schemas": dict(sorted(schemas.items())),
        "securitySchemes": {"bearer": {"type": "http", "scheme": "bearer"}},
    }
    app.openapi_schema = made
    return made


def _schema(kind: Any) -> dict[str, Any]:
    reference: dict[str, Any] = {}
    _references.append((kind, reference))
    return {"schema": reference}
