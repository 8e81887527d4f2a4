"""Implements the built-ins for arrays, sets and objects."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

from effectgate_policies.engines.builtins import values
from effectgate_policies.engines.builtins.values import Object, bound, expect, members, ordered
from effectgate_policies.errors import Undefined, UnsupportedOperand

Paths = dict[Any, Any]
"""A set of paths, stored as a tree of their keys. None marks the end of a path."""


def _walk(value: Any) -> list[Any]:
    def pairs(path: tuple[Any, ...], node: Any) -> Iterator[tuple[Any, Any]]:
        yield path, node
        if isinstance(node, tuple):
            for index, item in enumerate(node):
                yield from pairs((*path, index), item)
        elif isinstance(node, dict | frozenset):
            for key in ordered(node):
                yield from pairs((*path, key), node[key] if isinstance(node, dict) else key)

    found = list(islice(pairs((), value), values.MAX_ITEMS + 1))
    bound(len(found))
    return found


def _least(collection: Any) -> Any:
    items = members(collection)
    if not items:
        raise Undefined
    if isinstance(collection, frozenset) and None in collection:
        raise UnsupportedOperand("a set that holds null")
    return ordered(items)[0]


def _slice(array: Any, start: Any, stop: Any) -> tuple[Any, ...]:
    return expect(array, tuple)[max(values.integer(start), 0) : max(values.integer(stop), 0)]


def _merged(objects: list[Any]) -> Object:
    """Later values win, and objects that follow each other under one key are merged."""
    runs: dict[Any, list[Any]] = {}
    for each in objects:
        for key, value in expect(each, Object).items():
            run = runs.setdefault(key, [])
            if not (run and isinstance(run[-1], dict) and isinstance(value, dict)):
                run.clear()
            run.append(value)
    return Object({key: _merged(run) if run[1:] else run[0] for key, run in runs.items()})


def _tree(paths: Any) -> Paths:
    root: Paths = {}
    for path in members(paths):
        if isinstance(path, str):
            keys = path.lstrip("/").split("/") if path else []
            path = tuple(key.replace("~1", "/").replace("~0", "~") for key in keys)
        node: Any = root
        for key in expect(path, tuple)[:-1]:
            node = None if node is None else node.setdefault(key, {})
        if path and node is not None:
            node[path[-1]] = None
    return root


def _pruned(value: Any, paths: Paths | None, keep: bool) -> Any:
    """Keeps only the parts that the paths lead to or, if `keep` is false, removes them."""
    if paths is None or not isinstance(value, dict | tuple | frozenset):
        return value
    if isinstance(value, dict):
        pairs = list(value.items())
    elif isinstance(value, tuple):
        pairs = [(str(index), item) for index, item in enumerate(value)]
    else:
        pairs = [(item, item) for item in value]
    left = [
        (key, _pruned(item, paths.get(key), keep))
        for key, item in pairs
        if (key in paths if keep else paths.get(key, {}) is not None)
    ]
    return Object(left) if isinstance(value, dict) else type(value)(item for _, item in left)


BUILTINS: dict[str, Callable[..., Any]] = {
    "array.slice": _slice,
    "json.filter": lambda value, paths: _pruned(expect(value, Object), _tree(paths), keep=True),
    "json.remove": lambda value, paths: _pruned(expect(value, Object), _tree(paths), keep=False),
    "min": _least,
    "object.union_n": lambda objects: _merged(list(expect(objects, tuple))),
    "walk": _walk,
}
