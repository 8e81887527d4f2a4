"""The order of the keys that an owner wrote in a call, in a form short enough to store.

A tool's revision fixes which keys each mapping of a call has, but not their order. The order is
written as one group for each mapping, giving each written key's place among the sorted keys. The
mappings are visited in sorted order. So `{b: {x: 1, y: 2}, a: 3}` has the order `1,0;0,1`.
Journals hold these texts, so this form can never change.
"""

from collections.abc import Iterator
from typing import Any

from effectgate_adapters import Filled, Supplied


def order_of(tree: Any) -> str:
    return ";".join(_groups(tree))


def _groups(tree: Any) -> Iterator[str]:
    if isinstance(tree, dict):
        places = {key: place for place, key in enumerate(sorted(tree))}
        if len(places) > 1:
            yield ",".join(str(places[key]) for key in tree)
        tree = [tree[key] for key in places]
    if isinstance(tree, list):
        for item in tree:
            yield from _groups(item)


def arranged(tree: Any, order: str) -> Any:
    """`tree` in the order of another tree that has the same keys."""
    groups = iter(order.split(";"))

    def arrange(value: Any) -> Any:
        if isinstance(value, list):
            return [arrange(item) for item in value]
        if not isinstance(value, dict):
            return value
        places = map(int, next(groups).split(",")) if len(value) > 1 else range(len(value))
        entries = [(key, arrange(value[key])) for key in sorted(value)]
        return dict(entries[place] for place in places)

    return arrange(tree)


def sorted_throughout(value: Any) -> Any:
    """Rendered fields with every object sorted, supplied ones included."""
    match value:
        case dict():
            return {key: sorted_throughout(value[key]) for key in sorted(value)}
        case list():
            return [sorted_throughout(item) for item in value]
        case Filled((Supplied(whole),)):
            return Filled((Supplied(sorted_throughout(whole)),))
    return value
