"""The Rego built-in functions that the embedded engine supports. Loading refuses any other.

A built-in is supported once a test compares it with the `opa` program. Either the version that OPA
compiles into the module gives the same answers, or a Python function in this package replaces it.

Such a function takes and returns the values of `values.py`. It raises `Undefined` where OPA would
report an error, which makes the Rego expression undefined. It raises `UnsupportedOperand` where it
cannot tell what OPA would return, which fails the whole decision.
"""

from collections.abc import Callable, Sequence
from typing import Any

from effectgate_policies.engines.builtins import (
    collections,
    encodings,
    formatting,
    globs,
    networks,
    numbers,
    regexes,
    strings,
    times,
)
from effectgate_policies.engines.builtins.compiled import COMPILED_CORRECTLY
from effectgate_policies.errors import Undefined

HOST_BUILTINS: dict[str, Callable[..., Any]] = {
    **collections.BUILTINS,
    **encodings.BUILTINS,
    **formatting.BUILTINS,
    **globs.BUILTINS,
    **networks.BUILTINS,
    **numbers.BUILTINS,
    **regexes.BUILTINS,
    **strings.BUILTINS,
    **times.BUILTINS,
}
SUPPORTED = frozenset({*HOST_BUILTINS, *COMPILED_CORRECTLY, "time.now_ns"})


def call_builtin(name: str, operands: Sequence[Any], now_ms: int) -> list[Any]:
    """Returns a list of the one result, or [] if undefined. Raises `UnsupportedOperand`."""
    if name == "time.now_ns":
        # This is the input's time, so that a test case or a replay can choose it.
        return [now_ms * 1_000_000]
    try:
        return [HOST_BUILTINS[name](*operands)]
    except Undefined:
        return []
