"""Finds a literal pattern, network, time or version that its built-in would refuse.

OPA makes such a call undefined for every input, so a `deny` that holds it allows every call.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from effectgate_policies.build.syntax import Node, RegoFile, as_call, descendants
from effectgate_policies.engines.builtins import call_builtin
from effectgate_policies.errors import UnsupportedOperand

_PATTERN = "regex.is_valid", "a pattern in RE2 syntax, which has no lookaround or backreference"
_NETWORK = "net.cidr_is_valid", "a network such as 10.0.0.0/8 or 10.0.0.1/32"
_VERSION = "semver.is_valid", "a version such as 1.2.0"
_TIME = "time.parse_rfc3339_ns", "a time such as 2027-01-04T00:00:00Z"
_DURATION = "time.parse_duration_ns", "a duration such as 90m"
_OPERANDS = {
    **{f"regex.{name}": {0: _PATTERN} for name in ("match", "find_n", "split")},
    "regex.find_all_string_submatch_n": {0: _PATTERN},
    "regex.replace": {1: _PATTERN},
    "net.cidr_contains": {0: _NETWORK},
    "net.cidr_expand": {0: _NETWORK},
    "net.cidr_intersects": {0: _NETWORK, 1: _NETWORK},
    "semver.compare": {0: _VERSION, 1: _VERSION},
    "time.parse_rfc3339_ns": {0: _TIME},
    "time.parse_duration_ns": {0: _DURATION},
}
"""For each operand position: the built-in that validates it, and a description of a valid one."""


def operand_problems(files: Sequence[RegoFile]) -> Iterator[str]:
    for file in files:
        for node in descendants(file.tree.get("rules")):
            name, operands = as_call(node)
            for at, operand in enumerate(operands):
                validator, wanted = _OPERANDS.get(name, {}).get(at, ("", ""))
                if validator and _is_refused(validator, operand):
                    yield f"{file.at(operand)}: {name} is never defined here; give it {wanted}"


def _is_refused(validator: str, operand: Node) -> bool:
    if operand["type"] == "string":
        with suppress(UnsupportedOperand):
            return all(result is False for result in call_builtin(validator, [operand["value"]], 0))
    return False
