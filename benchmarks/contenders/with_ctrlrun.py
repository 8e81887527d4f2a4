"""ctrlrun as its README has it: a policy file, `protect` with an effect key, and a context."""

import os
from pathlib import Path
from typing import Any

import blocking
import ctrlrun
from ctrlrun.postgres import PostgresStateStore
from fastapi import FastAPI
from refunds import Call

Path("ctrlrun.yaml").write_text("""\
schema: ctrlrun.policy/v2
actions:
  refund:
    rules:
      - {when: {amount_gte: 1, amount_lte: 10000}, decision: allow}
      - {decision: deny}
""")
control = ctrlrun.Control.from_file()
if url := os.environ.get("DATABASE_URL"):
    store = PostgresStateStore(url)
    control = ctrlrun.Control(control.policy, store, ctrlrun.LocalApprovalProvider(store))

app = FastAPI()


@ctrlrun.protect("refund", effect="refund:{charge}:{return_id}", control=control)
def create(charge: str, return_id: str, amount: int) -> Any:
    return blocking.create(charge, return_id, amount)


@app.post("/v1/operations")
def refund(call: Call) -> dict[str, bool]:
    wanted = call.arguments
    with ctrlrun.context(agent="agent"):
        create(**wanted.model_dump())
    return {"verified": blocking.read_back(wanted.charge, wanted.return_id, wanted.amount)}
