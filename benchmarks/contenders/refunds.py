"""The work that each contender does: one refund, then reading it back."""

import os
from typing import Any

from pydantic import BaseModel

TARGET = os.environ["PAYMENTS_URL"]


class Refund(BaseModel):
    charge: str
    return_id: str
    amount: int


class Call(BaseModel):
    tool: str
    arguments: Refund


def settled(found: Any, charge: str, amount: int) -> bool:
    seen = [(each["charge"], each["amount"], each["status"]) for each in found["data"]]
    return seen == [(charge, amount, "succeeded")]
