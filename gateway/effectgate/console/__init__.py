"""The operator's pages at `/console`: one more door onto the engine, with no powers of its own."""

from fastapi import APIRouter

router = APIRouter(include_in_schema=False)

__all__ = ["router"]
