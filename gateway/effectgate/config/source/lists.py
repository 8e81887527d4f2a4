"""Validates a model, and accepts one value where it expects a list, as in `tools: refund`.

The model itself says where that is, by its complaints, so no model has to provide for it.
In the same way `8.0`, as programs write it, is read as 8 where a model expects a whole number.
"""

import re
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from effectgate.config.errors import Location

Model = TypeVar("Model", bound=BaseModel)

NOT_A_LIST = ("list_type", "tuple_type")


def validated(model: type[Model], value: Any) -> tuple[Model | None, Any, list[ErrorDetails]]:
    """The model, or None; the value as it was read; and what is wrong with that."""
    while True:
        try:
            return model.model_validate(value), value, []
        except ValidationError as error:
            faults = error.errors()
        before = value
        for fault in faults:
            one = fault["input"]
            if fault["type"] in NOT_A_LIST and is_one(one):
                value = _replaced(value, fault["loc"], one, [one])
            elif fault["type"] == "int_type" and isinstance(one, float) and one.is_integer():
                value = _replaced(value, fault["loc"], one, int(one))
        if repr(value) == repr(before):  # since 8.0 == 8
            return None, value, faults


def is_one(value: object) -> bool:
    """Whether it is surely one item, unlike `a, b`, `git status` or a mapping of entries."""
    if isinstance(value, str):
        return bool(re.fullmatch(r"[^\s,;]+", value))
    if isinstance(value, dict):
        return not all(isinstance(each, dict) for each in value.values())
    return isinstance(value, int | float)


def _replaced(value: Any, location: Location, one: object, meant: object) -> Any:
    """A copy with one value replaced. The original may be shared through a YAML anchor."""
    if not location:
        return meant if value is one else value
    part, rest = location[0], location[1:]
    if isinstance(value, dict) and part in value:
        return {**value, part: _replaced(value[part], rest, one, meant)}
    if isinstance(value, list) and isinstance(part, int):
        return [*value[:part], _replaced(value[part], rest, one, meant), *value[part + 1 :]]
    # The part names a member of a union, in which the value may have been meant for another.
    return _replaced(value, rest, one, meant) if rest else value
