"""The journal as a whole: its quarantine, its pruning, and receipts from it."""

from fastapi import APIRouter

router = APIRouter(prefix="/v1", tags=["journal"])
