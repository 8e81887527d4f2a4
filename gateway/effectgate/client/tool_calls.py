"""What the framework integrations share: a model's tool call as a proposal, and what it is told."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from effectgate.client.errors import OperationError, Refused
from effectgate.client.exchange import Plan
from effectgate.client.routes import Routes
from effectgate.wire import Operation

_TOLD = ("id", "state", "verified", "replayed", "summary", "reasons", "result")


@dataclass(frozen=True, slots=True)
class Told:
    ok: bool
    facts: Mapping[str, Any]

    @property
    def text(self) -> str:
        return json.dumps({"ok": self.ok, **self.facts}, ensure_ascii=False)


def perform(
    client: Routes,
    tool: str,
    arguments: Mapping[str, Any],
    identity: Sequence[str | int | None],
    wait_s: float | None,
) -> Plan[Told]:
    """`identity` is whatever stays the same when the framework runs this tool call again.

    `NoAnswer` is left to end the run: resuming that sends the same key, and a model would not.
    """
    key = hashlib.sha256(json.dumps([tool, *identity]).encode()).hexdigest()
    replayed = False
    try:
        try:
            operation = yield from Routes.call(client, tool, arguments, key=key, wait_s=wait_s)
        except Refused as refusal:
            if refusal.code != "possible_duplicate":
                raise
            # The model asked again under a new call id, so it is told how the first call went.
            replayed, first = True, refusal.problem["operation_id"]
            operation = yield from Routes.wait(client, first, wait_s=wait_s)
    except Refused as refusal:
        return Told(False, {"refused": refusal.code, "summary": refusal.problem["detail"]})
    except OperationError as error:
        return Told(False, _facts(error.operation, replayed))
    return Told(True, _facts(operation, replayed))


def _facts(operation: Operation, replayed: bool) -> dict[str, Any]:
    facts = {name: value for name, value in operation.items() if name in _TOLD}
    return facts | {"replayed": replayed or operation["replayed"]}
