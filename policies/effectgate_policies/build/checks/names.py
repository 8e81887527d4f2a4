"""Finds references that lead nowhere, and rules to which no reference leads.

A misspelt name under `data` is undefined and not an error, so a `deny` that reads it allows every
call. So does a `deny` under a name that the pack does not ask for.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

from effectgate_policies.build.checks.inputs import decision_files
from effectgate_policies.build.references import Reference, references
from effectgate_policies.build.syntax import Node, RegoFile, Rule, descendants, fixed_prefix

_CUSTOM = "effectgate.custom"
_HOOKS = ("deny", "approvals_required")
_OTHER_NAMES = {
    **dict.fromkeys(("denied", "denies", "denial", "denials", "violation", "violations"), "deny"),
    **dict.fromkeys(("allow", "allowed", "block", "forbid", "reject"), "deny"),
    **dict.fromkeys(("approvals", "required_approvals", "require_approval"), "approvals_required"),
}
_ANYTHING = object()
_MAX_DEPTH = 3
_MAX_LISTED = 12


@dataclass(frozen=True, slots=True)
class Missing:
    reference: Reference
    message: str
    is_misspelt: bool
    """Otherwise the data may be optional, or an OPA server's own."""


def _references(file: RegoFile, node: Node) -> Iterator[tuple[list[str], Node]]:
    """The fixed start of each reference into `data`, written out or through an import."""
    imported = {"data": ["data"]}
    for each in file.tree.get("imports", ()):
        path = fixed_prefix(each["path"])
        imported[each.get("alias") or path[-1]] = path
    starts: set[int] = set()
    for term in descendants(node):
        if term.get("type") == "ref":
            starts.add(id(term["value"][0]))
        if id(term) not in starts and (path := fixed_prefix(term)) and path[0] in imported:
            root, *keys = *imported[path[0]], *path[1:]
            if root == "data":
                yield keys, term


def _uses(rule: Node) -> list[Node]:
    """All of a rule but its own name."""
    head = rule["head"]
    rest = _uses(rule["else"]) if "else" in rule else []
    return [rule.get("body"), head["ref"][1:], head.get("key"), head.get("value"), *rest]


def missing_references(
    files: Sequence[RegoFile], unparsed: Collection[str], data: Any
) -> Iterator[Missing]:
    """`unparsed` are the packages whose rules are not known."""
    ours = decision_files(files)
    mocked = [
        path
        for file in ours
        for node in descendants(file.tree.get("rules"))
        if "target" in node
        for path, _ in _references(file, node["target"])
    ]
    defined = [
        [*file.package, rule.node["head"]["ref"][0]["value"]]
        for file in files
        for rule in file.rules()
    ]
    named = (*unparsed, *(f"{_CUSTOM}.{name}" for name in _HOOKS), "effectgate.builtin")
    known = data
    for keys in (*defined, *mocked, *(name.split(".") for name in named)):
        known = _with(known, keys)
    for each in dict.fromkeys(references(ours)):
        if each.path[0] == "data" and (found := missing(each, known)):
            yield found


def missing(reference: Reference, known: Any) -> Missing | None:
    path, here, depth = reference.path, known, 1
    while depth < len(path) and isinstance(here, dict) and path[depth] in here:
        here, depth = here[path[depth]], depth + 1
    if depth == len(path) or here is _ANYTHING:
        return None
    if isinstance(here, list) and path[depth].isdigit():
        return None
    found, name = ".".join(path[:depth]), path[depth]
    cause = f"{reference.where}: nothing defines {found}.{name}"
    keys = [key for key in here if key != "effectgate"] if isinstance(here, dict) else []
    near = [*get_close_matches(name, keys, 1, 0.8), *_places(here, name, _MAX_DEPTH)]
    if near:
        cause += f"; did you mean {found}.{near[0]}?"
    elif elsewhere := next(_places(known, path[-1], _MAX_DEPTH), None):
        cause += f"; did you mean data.{elsewhere}? A data file's folders give its place."
    else:
        cause += f"; {found} has {', '.join(keys)}." if 0 < len(keys) <= _MAX_LISTED else "."
    return Missing(reference, f"{cause} If it is optional, use object.get", is_misspelt=bool(near))


def _with(known: Any, keys: list[str]) -> Any:
    if not keys or not isinstance(known, dict):
        return _ANYTHING
    return {**known, keys[0]: _with(known.get(keys[0], {}), keys[1:])}


def _places(known: Any, name: str, depth: int) -> Iterator[str]:
    """Where a name is further down, as when a file's folder has been forgotten."""
    for key, inner in known.items() if depth and isinstance(known, dict) else ():
        if key == name:
            yield key
        elif key != "effectgate":
            yield from (f"{key}.{place}" for place in _places(inner, name, depth - 1))


def unread_rules(files: Sequence[RegoFile], rules: Sequence[Rule]) -> Iterator[str]:
    """Those that look meant for the pack."""
    paths = [path for file in files for path, _ in _references(file, file.tree.get("rules"))]
    own = [rule for rule in rules if rule.path.startswith(f"{_CUSTOM}.")]
    used = {name for rule in own for name in _names(rule)}
    for rule in rules:
        package, _, name = rule.path.rpartition(".")
        keys = rule.path.split(".")
        if any(all(a == b for a, b in zip(path, keys, strict=False)) for path in paths):
            continue
        if package != _CUSTOM:
            is_nested = package.startswith(f"{_CUSTOM}.") and keys[2] in used
            if name in _HOOKS and not is_nested:
                yield (
                    f"{rule.where}: nothing reads `{name}` in package {package}; "
                    f"move it to package {_CUSTOM}, or refer to it from there"
                )
        elif name not in (*_HOOKS, *used):
            meant = _OTHER_NAMES.get(name) or next(
                iter(get_close_matches(name, _HOOKS, 1, 0.88)), ""
            )
            # `allow if count(deny) == 0` only repeats what the pack does.
            if meant and not any(meant in _names(each) for each in own if each.path == rule.path):
                yield f"{rule.where}: nothing reads `{name}`; did you mean `{meant}`?"


def _names(rule: Rule) -> set[str]:
    return {each["value"] for each in descendants(_uses(rule.node)) if each.get("type") == "var"}
