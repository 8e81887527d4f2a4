"""The base class and the field types that the models of all sections share.

They are strict, since YAML already tells numbers from text and a guess could loosen a limit.
Defaults are written as the owner would write them, so the editor schema shows them that way.
"""

import math
import re
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    Tag,
)

from effectgate.durations import Duration

MAX_NAME_LENGTH = 128
NAME_RULE = f"must be 1 to {MAX_NAME_LENGTH} printable characters, with no space at either end"
_MAX_EXACT_NUMBER = 2**53 - 1
_UNIT_BYTES = {"": 1, "B": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30, "KB": 10**3, "MB": 10**6}


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        strict=True,
        validate_default=True,
        use_attribute_docstrings=True,
        hide_input_in_errors=True,
    )


def written(default: str, key: str | None = None) -> Any:
    """A default that is parsed like text in the file. `key` is the field's name there."""
    return Field(default=default, alias=key)


def is_name(text: str) -> bool:
    return 0 < len(text) <= MAX_NAME_LENGTH and text.isprintable() and text == text.strip()


def is_amount(value: object) -> bool:
    """Whether a value can be a cost, or a limit on one."""
    if isinstance(value, bool) or not isinstance(value, int | float):
        return False
    return 0 <= value <= _MAX_EXACT_NUMBER and math.isfinite(value)


def _name(text: str) -> str:
    if not is_name(text):
        raise ValueError(NAME_RULE)
    return text


def _identifier(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]{0,63}", text):
        raise ValueError("must be an identifier: letters, digits and _, not starting with a digit")
    return text


def _label(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.:-]{0,63}", text):
        raise ValueError(
            "a label has up to 64 characters: a letter or digit, then also any of _.:-"
        )
    return text


def _positive(duration_ms: int) -> int:
    if duration_ms <= 0:
        raise ValueError("must be longer than 0s")
    return duration_ms


def _amount(value: Any) -> Any:
    if not is_amount(value):
        raise ValueError("must be a number, 0 or more, with no quotes, commas or units")
    return value


def _cost(value: Any) -> Any:
    if not isinstance(value, str) and not is_amount(value):
        raise ValueError("must be a number, 0 or more, or one ${...}")
    return value


def _size_bytes(value: object) -> int:
    match = re.fullmatch(r"([0-9]{1,10}) ?([A-Za-z]*)", str(value))
    if match is None or match[2] not in _UNIT_BYTES:
        raise ValueError("a size is a number of bytes, or has a unit, such as 64KiB or 16MiB")
    size_bytes = int(match[1]) * _UNIT_BYTES[match[2]]
    if not 64 <= size_bytes <= 2**30:
        raise ValueError("must be between 64 bytes and 1GiB")
    return size_bytes


Name = Annotated[str, AfterValidator(_name)]
Identifier = Annotated[str, AfterValidator(_identifier)]
Label = Annotated[str, AfterValidator(_label)]
Text = Annotated[str, Field(min_length=1)]
Count = Annotated[int, Field(ge=0, le=_MAX_EXACT_NUMBER)]
PositiveCount = Annotated[int, Field(ge=1, le=_MAX_EXACT_NUMBER)]
Amount = Annotated[int | float, PlainValidator(_amount, json_schema_input_type=float)]
Cost = Annotated[int | float | str, PlainValidator(_cost, json_schema_input_type=float | str)]
Size = Annotated[int, PlainValidator(_size_bytes, json_schema_input_type=int | str)]
PositiveDuration = Annotated[Duration, AfterValidator(_positive)]


WORD, MAPPING = Tag("(word)"), Tag("(mapping)")


def form_of(value: object) -> str:
    return MAPPING.tag if isinstance(value, dict | Section) else WORD.tag


def word_or_mapping(words: tuple[str, ...], mapping: str) -> BeforeValidator:
    def check(value: object) -> object:
        if form_of(value) == WORD.tag and value not in words:
            raise ValueError(f"must be {', '.join(f'`{word}`' for word in words)} or {mapping}")
        return value

    return BeforeValidator(check)
