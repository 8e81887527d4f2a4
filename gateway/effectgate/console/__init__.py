"""The operator's pages at `/console`: one more door onto the engine, with no powers of its own."""

from fastapi import APIRouter

from effectgate.console import controls, operations, report, sign_in, tasks

router = APIRouter(include_in_schema=False)
for _module in (controls, operations, tasks, report, sign_in):  # the last catches what is left
    router.include_router(_module.router, prefix="/console")

__all__ = ["router"]
