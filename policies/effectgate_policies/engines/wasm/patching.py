"""Patches a module built by OPA so that it returns the same results as the `opa` program.

OPA compiles about a hundred built-ins into the module. They are written in C, and many differ from
the Go versions in `opa`. The patch redirects each call to such a built-in to the Python version in
`builtins`. It needs only the module, so it also works on a bundle that was built elsewhere.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from effectgate_policies.engines.builtins import HOST_BUILTINS
from effectgate_policies.engines.builtins.compiled import COMPILED, LANGUAGE
from effectgate_policies.engines.wasm.binary_format import Module, call, constant

_PRELUDE = Path(__file__).with_name("prelude.wat")
_RULE = re.compile(r"g\d+\.|eval$")
_PACK_RULE = re.compile(r"g\d+\.data\.effectgate\.builtin\.")
_HOST_CALL = re.compile(r"opa_builtin([0-4])")
_ARITHMETIC = ("plus", "minus", "mul")
_FIRST_ID = 10_000  # above those that OPA gives to the built-ins it leaves to the host
_IDS = {function: _FIRST_ID + at for at, function in enumerate(COMPILED)}


@dataclass(frozen=True, slots=True)
class Patched:
    wasm: bytes
    compiled_builtins: Mapping[int, str]
    """The built-ins that the rules use, by the id with which the module calls them."""
    unknown: frozenset[str]
    """Functions that the rules call and that this engine does not know, as from a newer OPA."""


def patch(wasm: bytes, *, with_pack: bool) -> Patched:
    """Returns the patched module. Raises `LookupError` or `ValueError` unless OPA built it.

    `with_pack` says that the package `effectgate.builtin` is the built-in pack. Tests compare the
    whole pack with OPA, so its rules are left unpatched and keep the faster compiled built-ins.
    """
    module = Module(wasm)
    if not module.names:
        raise ValueError("its function names were stripped, so its built-ins cannot be checked")
    rules = [
        index
        for index in module.defined()
        if _RULE.match(name := module.names.get(index, ""))
        and not (with_pack and _PACK_RULE.match(name))
    ]
    module.append(_PRELUDE.read_text(encoding="utf-8"), "run")
    used: set[str] = set()
    for rule in rules:
        callees = module.callees(rule)
        module.redirect(rule, partial(_replacement, module.indexes, "opa_array_append" in callees))
        used |= callees
    unknown = {
        name
        for name in used - LANGUAGE - COMPILED.keys()
        if not (_RULE.match(name) or _HOST_CALL.fullmatch(name))
    }
    builtins = {_IDS[function]: COMPILED[function][0] for function in used & COMPILED.keys()}
    return Patched(module.encode(), builtins, frozenset(unknown))


def _replacement(indexes: Mapping[str, int], builds_arrays: bool, callee: str) -> bytes:
    if callee == "opa_value_iter" and builds_arrays:
        return call(indexes["sorted_iter"])
    if callee == "opa_value_get":
        return call(indexes["lookup"])
    if hosted := _HOST_CALL.fullmatch(callee):
        return constant(0) * (4 - int(hosted[1])) + call(indexes["builtin"])
    name, operands = COMPILED.get(callee, ("", 0))
    if name in _ARITHMETIC:
        operation = constant(_ARITHMETIC.index(name))
        return operation + constant(_IDS[callee]) + call(indexes["arithmetic"])
    if name in HOST_BUILTINS:
        return constant(0) * (4 - operands) + constant(_IDS[callee]) + call(indexes["host"])
    return call(indexes[callee])
