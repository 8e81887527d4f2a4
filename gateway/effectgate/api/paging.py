"""The query parameters that lists share."""

from typing import Annotated

from fastapi import Query

from effectgate.api.bodies import Name

Cursor = Annotated[
    int | None, Query(ge=0, lt=2**63, description="The `next_cursor` of the page before.")
]
Limit = Annotated[int, Query(ge=1, le=500, description="The most items in a page.")]
Tenant = Annotated[Name | None, Query(description='For a caller of tenant "*": only this tenant.')]

DEFAULT_LIMIT = 100
