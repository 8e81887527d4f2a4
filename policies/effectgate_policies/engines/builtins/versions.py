"""Implements `semver.compare` and `semver.is_valid`."""

import re
from collections.abc import Callable
from typing import Any

from effectgate_policies.engines.builtins.values import on_text, succeeds
from effectgate_policies.errors import Undefined, UnsupportedOperand

_NUMBER = r"(?:0|[1-9][0-9]{0,17})"
_LABEL = rf"(?:{_NUMBER}|[0-9-]*[A-Za-z][0-9A-Za-z-]*)"
_VERSION = re.compile(
    rf"v?({_NUMBER})\.({_NUMBER})\.({_NUMBER})"
    rf"(?:-({_LABEL}(?:\.{_LABEL})*))?(?:\+[0-9A-Za-z-]+(?:\.[0-9A-Za-z-]+)*)?"
)
_NEARLY = re.compile(r"v?[0-9]+\.[0-9]+\.[0-9]+([-+][0-9A-Za-z.+-]*)?")


def _rank(text: str) -> tuple[Any, ...]:
    version = _VERSION.fullmatch(text)
    if version is None:
        if _NEARLY.fullmatch(text):
            # Releases of OPA disagree about leading zeros and empty labels.
            raise UnsupportedOperand("a version that is nearly, but not quite, SemVer")
        raise Undefined
    labels = version[4].split(".") if version[4] else []
    ranks = [(0, int(label)) if label.isdigit() else (1, label) for label in labels]
    return int(version[1]), int(version[2]), int(version[3]), not labels, ranks


def _compare(first: str, second: str) -> int:
    one, other = _rank(first), _rank(second)
    return (one > other) - (one < other)


BUILTINS: dict[str, Callable[..., Any]] = {
    "semver.compare": on_text(_compare),
    "semver.is_valid": succeeds(_rank),
}
