"""Wraps the syntax tree that `opa parse` prints, with helpers that read its terms."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any

Node = Any
"""A part of OPA's syntax tree, as JSON."""

CUSTOM = "effectgate.custom"
HOOKS = ("deny", "approvals_required")
"""The rules in the package `CUSTOM` that the built-in pack reads."""


@dataclass(frozen=True, slots=True)
class Rule:
    """`path` is its dotted name under `data`, with `_` for a key that is not fixed."""

    path: str
    where: str
    node: Node

    @property
    def name(self) -> str:
        """The name under which its package holds it."""
        return str(self.node["head"]["ref"][0]["value"])

    @property
    def plain_value(self) -> Node:
        """The value of `name := value`. It is None if the rule has keys, parameters or `else`."""
        head = self.node["head"]
        is_plain = not (head["ref"][1:] or "args" in head or "else" in self.node)
        return head.get("value") if is_plain else None

    def is_under(self, path: str) -> bool:
        return f"{self.path}.".startswith(f"{path}.")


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

    def imported_names(self) -> dict[str, tuple[str, ...]]:
        """Returns the path into `data` or `input` that each name stands for."""
        names: dict[str, tuple[str, ...]] = {"data": ("data",), "input": ("input",)}
        for each in self.tree.get("imports", ()):
            if (path := tuple(fixed_prefix(each["path"])))[0] in ("data", "input"):
                names[each.get("alias") or path[-1]] = path
        return names

    def at(self, node: Node) -> str:
        """Returns the node's location as `file:line`."""
        rows = (each["location"]["row"] for each in descendants(node) if "location" in each)
        return f"{self.path}:{next(rows, 1)}"


def rules_of(files: Iterable[RegoFile]) -> list[Rule]:
    return [rule for file in files for rule in file.rules()]


def descendants(node: Node) -> Iterator[dict[str, Any]]:
    """Yields the node and every node within it."""
    if isinstance(node, dict):
        yield node
    if isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from descendants(child)


def branches(rule: Node) -> Iterator[Node]:
    """Yields a rule and then each of its `else` branches."""
    while rule:
        yield rule
        rule = rule.get("else")


def expressions(branch: Node) -> list[Node]:
    """Returns all of a branch except the name and the parameters that it defines."""
    head = branch["head"]
    return [branch.get("body"), head["ref"][1:], head.get("key"), head.get("value")]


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
    """Returns the name and operands of a call. For any other node, the name is empty."""
    terms = node["value"] if node.get("type") == "call" else node.get("terms")
    if isinstance(terms, list):
        return ".".join(fixed_prefix(terms[0])), terms[1:]
    return "", []


def suggestion(name: str, known: list[str]) -> str:
    """Suggests the nearest known name, or lists them all, to end an error message."""
    lowered = {each.lower(): each for each in known}
    if near := get_close_matches(name.lower(), lowered, 1, 0.55):
        return f"did you mean `{lowered[near[0]]}`?"
    return f"it has {', '.join(known)}"
