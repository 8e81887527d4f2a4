"""Finds references to names that nothing defines, and rules that nothing reads.

A misspelt name under `data` is undefined and not an error, so a `deny` that reads it allows every
call. So does a `deny` under a name that the pack does not ask for.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

from effectgate_policies.build import syntax
from effectgate_policies.build.references import Reference, decision_files, references
from effectgate_policies.build.syntax import CUSTOM, HOOKS, Node, RegoFile, Rule, descendants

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
    """True if a similar name exists. If not, an OPA server may get the data from elsewhere."""


def _references(file: RegoFile, node: Node) -> Iterator[tuple[list[str], Node]]:
    """Yields the fixed start of each reference into `data`, written out or through an import."""
    imported = file.imported_names()
    starts: set[int] = set()
    for term in descendants(node):
        if term.get("type") == "ref":
            starts.add(id(term["value"][0]))
        if id(term) not in starts and (path := syntax.fixed_prefix(term)) and path[0] in imported:
            root, *keys = *imported[path[0]], *path[1:]
            if root == "data":
                yield keys, term


def missing_references(
    files: Sequence[RegoFile], unparsed: Collection[str], data: Any
) -> Iterator[Missing]:
    """Yields the references to undefined data. A package in `unparsed` may define any name."""
    ours = decision_files(files)
    mocked = [
        path
        for file in ours
        for node in descendants(file.tree.get("rules"))
        if "target" in node
        for path, _ in _references(file, node["target"])
    ]
    defined = [[*file.package, rule.name] for file in files for rule in file.rules()]
    named = (*unparsed, *(f"{CUSTOM}.{name}" for name in HOOKS), "effectgate.builtin")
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
    """Yields the deeper paths that end in `name`, in case a reference left out a folder."""
    for key, inner in known.items() if depth and isinstance(known, dict) else ():
        if key == name:
            yield key
        elif key != "effectgate":
            yield from (f"{key}.{place}" for place in _places(inner, name, depth - 1))


def unread_rules(files: Sequence[RegoFile], rules: Sequence[Rule]) -> Iterator[str]:
    """Describes each rule that looks meant for the built-in pack but that nothing reads."""
    paths = [path for file in files for path, _ in _references(file, file.tree.get("rules"))]
    own = [rule for rule in rules if rule.path.startswith(f"{CUSTOM}.")]
    used = {name for rule in own for name in _names(rule)}
    for rule in rules:
        package, _, name = rule.path.rpartition(".")
        keys = rule.path.split(".")
        if any(all(a == b for a, b in zip(path, keys, strict=False)) for path in paths):
            continue
        if package != CUSTOM:
            is_nested = package.startswith(f"{CUSTOM}.") and keys[2] in used
            if name in HOOKS and not is_nested:
                yield (
                    f"{rule.where}: nothing reads `{name}` in package {package}; "
                    f"move it to package {CUSTOM}, or refer to it from there"
                )
        elif name not in (*HOOKS, *used):
            meant = _OTHER_NAMES.get(name) or "".join(get_close_matches(name, HOOKS, 1, 0.88))
            # `allow if count(deny) == 0` only repeats what the pack does.
            if meant and not any(meant in _names(each) for each in own if each.path == rule.path):
                yield f"{rule.where}: nothing reads `{name}`; did you mean `{meant}`?"


def _names(rule: Rule) -> set[str]:
    nodes = descendants([syntax.expressions(each) for each in syntax.branches(rule.node)])
    return {each["value"] for each in nodes if each.get("type") == "var"}
