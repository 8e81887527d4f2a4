"""Builds the ASGI application: its routes, and the handlers that turn errors into problems."""

from functools import partial

from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.routing import Route

from effectgate import console
from effectgate.api import (
    bulk,
    controls,
    monitoring,
    oauth_discovery,
    openapi,
    operations,
    scopes,
    tasks,
)
from effectgate.api.answers import problem_answer
from effectgate.api.queries import WithoutParameters, known_parameters_only
from effectgate.mcp.endpoint import Endpoint
from effectgate.runtime.runtime import Runtime
from effectgate.serving.middleware import Middleware
from effectgate.strict_json import malformed
from effectgate.telemetry import traces
from effectgate.views import statuses
from effectgate_journal.errors import Refused

_ROUTERS = (
    *(operations.router, operations.actions_router, bulk.router, controls.router),
    *(tasks.router, monitoring.report_router, controls.journal_router, monitoring.router),
    *(scopes.router, console.router),
)


def create_app(runtime: Runtime) -> FastAPI:
    app = FastAPI(
        docs_url=None,  # both pages load scripts from elsewhere
        redoc_url=None,
        openapi_url=None,  # its own route encodes the document afresh for every request
        redirect_slashes=False,
        dependencies=[Depends(known_parameters_only)],
        generate_unique_id_function=lambda route: route.name,
        # The framework's own telemetry would export exception text and invalid input.
        telemetry={"tracing": False, "metrics": False, "logs": False, "operation_spans": False},
    )
    app.state.runtime = runtime
    app.router.routes += [
        Route("/v1/operations", operations.propose_directly, methods=["POST"]),
        Route("/mcp", Endpoint(runtime)),
        Route("/openapi.json", openapi.Published(app).answer),
        *(Route(path, oauth_discovery.metadata) for path in oauth_discovery.METADATA_PATHS),
    ]
    for route in app.router.routes:
        if isinstance(route, Route):
            route.app = WithoutParameters(route.app)
    for router in _ROUTERS:
        app.include_router(router)
    app.openapi = partial(openapi.document, app)  # type: ignore[method-assign]
    for kind in statuses.REFUSALS:
        app.exception_handler(kind)(_refused)
    app.exception_handler(RequestValidationError)(_bad_parameter)
    app.exception_handler(HTTPException)(_no_such_route)
    app.exception_handler(Exception)(_fault)
    app.add_middleware(Middleware, runtime=runtime)
    traces.instrument(app)
    return app


async def _refused(request: Request, error: Exception) -> Response:
    refusal = statuses.as_refusal(error)
    headers = oauth_discovery.challenge(request) if refusal.code == "unauthenticated" else None
    return problem_answer(refusal, headers)


async def _bad_parameter(request: Request, error: RequestValidationError) -> Response:
    faults = (
        f"{each['loc'][1]}: {each['msg'].removeprefix('Value error, ')}" for each in error.errors()
    )
    return problem_answer(malformed("; ".join(faults)))


async def _no_such_route(request: Request, error: HTTPException) -> Response:
    codes = {404: "not_found", 405: "method_not_allowed"}
    code = codes.get(error.status_code, "malformed_request")
    return problem_answer(Refused(code, f"{error.detail}; see /openapi.json"), error.headers)


async def _fault(request: Request, error: Exception) -> Response:
    message = "the gateway had a fault and may have recorded the request; check before you retry"
    return problem_answer(Refused("internal_error", message))
