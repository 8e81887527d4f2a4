"""The web pages at `/console`. They can do only what the signed-in token could do over REST."""

from fastapi import APIRouter

from effectgate.console import controls, operations, scopes, sign_in, tasks

router = APIRouter(include_in_schema=False)
for _module in (controls, operations, tasks, scopes, sign_in):  # the last catches what is left
    router.include_router(_module.router, prefix="/console")
