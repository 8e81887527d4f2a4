"""Reports a `null` among the changes to a pack's tool that cannot have been meant as written.

`null` removes a key, so the key never reaches the check that would find it misspelt. The owner
would believe that `resnd: null` had turned resending off. A `null` is in order if the pack has its
key there, or if that key could be there.
"""

from collections.abc import Callable, Collection, Iterator
from typing import Any, get_args

from pydantic import BaseModel

from effectgate.config.errors import suggestion
from effectgate.config.schema.tools import CallSettings, ToolSettings
from effectgate.config.source.location import SourceLocation
from effectgate_adapters import Json


def check_removals(
    patch: Json,
    tool: Json,
    where: SourceLocation,
    call_keys: Collection[str],
    is_elsewhere: Callable[[str], bool] = lambda _: False,
) -> None:
    """`is_elsewhere` excuses a free-form name, such as a header's, that another tool may have."""

    def check(patch: Json, value: Json, annotation: Any, where: SourceLocation) -> None:
        models = list(_models_in(annotation))
        is_named_list = _is_list(annotation)
        fields = {} if is_named_list else {k: v for m in models for k, v in m.model_fields.items()}
        known = {*fields, *(call_keys if CallSettings in models else ())}
        present = _by_key(value)
        for key, change in patch.items():
            if isinstance(change, dict):
                field = fields.get(key)
                inner = (field and field.annotation) or (is_named_list and models and models[0])
                check(change, present.get(key), inner or None, where.at(key))
            elif change is None and key not in present and key not in known:
                if known:
                    where.at(key).report(f"unknown key{suggestion(key, known)}")
                elif not is_elsewhere(key):
                    near = suggestion(key, present)
                    where.at(key).report(f"`null` removes a key, and the pack has none such{near}")

    check(patch, tool, ToolSettings, where)


def _by_key(value: Json) -> dict[str, Json]:
    """As a patch addresses its parts."""
    if isinstance(value, list):
        named = ((e.get("subject", e.get("name")), e) for e in value if isinstance(e, dict))
        return {name: each for name, each in named if isinstance(name, str)}
    return value if isinstance(value, dict) else {}


def _models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _models_in(argument)


def _is_list(annotation: Any) -> bool:
    """Whether it is a list in its own right, and not only somewhere inside a model."""
    origin = getattr(annotation, "__origin__", None)
    return origin in (list, tuple) or any(map(_is_list, get_args(annotation)))
