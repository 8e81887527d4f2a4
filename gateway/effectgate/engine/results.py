"""Masks a step's result for the journal, whether a reply, a lookup or an operator gave it."""

from collections.abc import Callable

from effectgate.config import Plan
from effectgate.payloads.redaction import Kept, kept, redaction
from effectgate.runtime.runtime import Runtime
from effectgate_journal.model.operation import Json, Operation


def kept_result(
    runtime: Runtime,
    operation: Operation,
    plan: Plan,
    without_credentials: Callable[[Json], Json],
    result: Json,
) -> Kept:
    shown = without_credentials(result)
    if operation.encrypted_arguments:
        shown = redaction(None, operation, runtime.data_key)[1](shown)
    return kept(result, shown, runtime.data_key, needed=plan.uses_results or operation.undoable)
