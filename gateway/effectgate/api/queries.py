"""The query parameters that lists share, and refusing one that a route does not take.

Ignoring a misspelt filter would answer with more than was asked for, and look like a match.
"""

from collections.abc import Collection, Iterator
from typing import Annotated

from fastapi import Depends, Query, Request
from fastapi.dependencies.models import Dependant
from starlette.types import ASGIApp, Receive, Scope, Send

from effectgate.api.bodies import Name
from effectgate.config.errors import dotted, suggestion
from effectgate.strict_json import malformed
from effectgate.views.filters import Filter
from effectgate_journal.model.states import State

Cursor = Annotated[
    int | None, Query(ge=0, lt=2**63, description="The `next_cursor` of the page before.")
]
Limit = Annotated[int, Query(ge=1, le=500, description="The most items in a page.")]
Tenant = Annotated[Name | None, Query(description='For a caller of tenant "*": only this tenant.')]

DEFAULT_LIMIT = 100


async def _filter(
    state: State | None = None,
    tool: str | None = None,
    service: str | None = None,
    task_id: str | None = None,
    subject: str | None = None,
    unresolved: Annotated[bool | None, Query(description="Those that have not ended.")] = None,
    handed_off: Annotated[bool | None, Query(description="Those that have a handoff.")] = None,
    accepted_by: Annotated[str | None, Query(description="Who accepted the handoff.")] = None,
    reason_code: Annotated[str | None, Query(description="A `code` among its `reasons`.")] = None,
    tenant: Tenant = None,
) -> Filter:
    indexed = (tenant, subject, state, tool, service, task_id, unresolved)
    return Filter(*indexed, handed_off=handed_off, accepted_by=accepted_by, reason_code=reason_code)


Wanted = Annotated[Filter, Depends(_filter)]
"""The filters of the list of operations, which every preview of a bulk action takes too."""


async def _any_paging(
    cursor: Annotated[str | None, Query(include_in_schema=False)] = None,
    limit: Annotated[str | None, Query(include_in_schema=False)] = None,
) -> None:
    """A client pages through every list in the same way, so these are never unknown to one."""


ONE_PAGE = (Depends(_any_paging),)
"""The dependencies of a list that always comes whole."""


async def known_parameters_only(request: Request) -> None:
    """A dependency of every route that declares its parameters. Raises `Refused`."""
    if request.scope["query_string"]:
        _check(request, set(_declared(request.scope["route"].dependant)))


class WithoutParameters:
    """Goes around a route that the framework passes straight through."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["query_string"]:
            _check(Request(scope), ())
        await self._app(scope, receive, send)


def _declared(dependant: Dependant) -> Iterator[str]:
    yield from (each.alias for each in dependant.query_params)
    for inner in dependant.dependencies:
        yield from _declared(inner)


def _check(request: Request, known: Collection[str]) -> None:
    for name in request.query_params:
        if name not in known:
            advice = suggestion(name, known) if known else "; this route takes none"
            raise malformed(f"{dotted((name,))}: unknown query parameter{advice}")
