"""Outcome measures over a period."""

from fastapi import APIRouter

router = APIRouter(prefix="/v1", tags=["report"])
