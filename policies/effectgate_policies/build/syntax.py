"""A Rego file as `opa parse` gives it, and ways to read its terms."""

from collections.abc import Iterator
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any

Node = Any
"""A part of OPA's syntax tree, as JSON."""


@dataclass(frozen=True, slots=True)
class Rule:
    """`path` is its dotted name under `data`, with `_` for a key that is not fixed."""

    path: str
    where: str
    node: Node


@dataclass(frozen=True, slots=True)
class RegoFile:
    path: Path
    tree: Node

    @property
    def package(self) -> list[str]:
        return [term["value"] for term in self.tree["package"]["path"][1:]]

    def rules(self) -> Iterator[Rule]:
        for rule in self.tree.get("rules", ()):
            first, *rest = rule["head"]["ref"]
            keys = [term["value"] if term["type"] == "string" else "_" for term in rest]
            yield Rule(".".join([*self.package, first["value"], *keys]), self.at(rule), rule)

    def at(self, node: Node) -> str:
        """The file and line."""
        rows = (each["location"]["row"] for each in descendants(node) if "location" in each)
        return f"{self.path}:{next(rows, 1)}"


def descendants(node: Node) -> Iterator[dict[str, Any]]:
    """The node and everything within it."""
    if isinstance(node, dict):
        yield node
    if isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from descendants(child)


def fixed_prefix(term: Node) -> list[str]:
    """The names that a reference starts with: `data.rules[x].deny` gives `data` and `rules`."""
    if term.get("type") == "var":
        return [term["value"]]
    if term.get("type") != "ref" or term["value"][0]["type"] != "var":
        return []
    names = [term["value"][0]["value"]]
    for key in term["value"][1:]:
        if key["type"] != "string":
            break
        names.append(key["value"])
    return names


def as_call(node: Node) -> tuple[str, list[Node]]:
    """The name and operands of a call, or of an expression that is one. Otherwise no name."""
    terms = node["value"] if node.get("type") == "call" else node.get("terms")
    if isinstance(terms, list):
        return ".".join(fixed_prefix(terms[0])), terms[1:]
    return "", []


def suggestion(name: str, known: list[str]) -> str:
    """The end of a message about an unknown name."""
    lowered = {each.lower(): each for each in known}
    if near := get_close_matches(name.lower(), lowered, 1, 0.55):
        return f"did you mean `{lowered[near[0]]}`?"
    return f"it has {', '.join(known)}"
