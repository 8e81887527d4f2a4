"""DBOS: a workflow of two steps, whose id is the caller's idempotency key."""

import os
from typing import Annotated

import blocking
from dbos import DBOS, SetWorkflowID
from fastapi import FastAPI, Header
from refunds import Call

app = FastAPI()
DBOS(
    config={
        "name": "refunds",
        "system_database_url": os.environ.get("DATABASE_URL", "sqlite:///dbos.sqlite"),
        "log_level": "WARNING",
    }
)
create = DBOS.step()(blocking.create)
read_back = DBOS.step()(blocking.read_back)


@DBOS.workflow()
def refund_workflow(charge: str, return_id: str, amount: int) -> bool:
    create(charge, return_id, amount)
    return bool(read_back(charge, return_id, amount))


@app.post("/v1/operations")
def refund(call: Call, idempotency_key: Annotated[str, Header()]) -> dict[str, bool]:
    with SetWorkflowID(idempotency_key):
        return {"verified": refund_workflow(**call.arguments.model_dump())}


DBOS.launch()
