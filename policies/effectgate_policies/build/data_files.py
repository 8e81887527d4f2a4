"""Reads `data.json` and `data.yaml` files into the one document that Rego sees as `data`.

OPA would read YAML 1.1, in which the country `NO` is false, and would keep the last of two equal
keys. These files are read as the gateway's configuration is instead: by YAML 1.2's core rules,
with every key as it is written, and refusing what would be read differently than it looks.
"""

import json
import re
from collections.abc import Mapping
from decimal import Decimal
from pathlib import Path, PurePosixPath
from typing import Any

from effectgate_policies.engines.encoding import encode
from effectgate_policies.errors import InvalidData, InvalidPolicy
from effectgate_policies.yaml_reader import MAX_DEPTH, YamlReader, plain_value, whole_characters

_MAX_REPEATED_BYTES = 32 * 1024 * 1024
# These are text here. A rule that takes one for a number or a boolean would deny nothing.
_LIKE_A_NUMBER = re.compile(r"[-+]?(?:(?=.*_)[0-9][0-9_]*|[0-9]{1,3}(?:,[0-9]{3})+)(?:\.[0-9_]+)?")
_LIKE_A_BOOLEAN = re.compile(r"[yYnN]|[Yy]es|YES|[Nn]o|[Oo]n|[Oo]ff|OFF")  # NO and ON are places
# A no-break space in these places looks like YAML's own spacing, but is read as text.
_FALSE_SPACE = re.compile(r"(^-?|:)\xa0|\xa0(#|$)")
_JSON_TOKEN = re.compile(r'("(?:[^"\\]++|\\.)*+")(\s*+:)?|[{}\[\]]|[^\s,:{}\[\]"]+')


def read_data(origin: Path, files: Mapping[str, str]) -> bytes:
    """Merges the files, each nested under the names of its folders. Raises `InvalidPolicy`."""
    document: dict[str, Any] = {}
    for name, text in files.items():
        path = PurePosixPath(name)
        try:
            is_json = path.suffix.lower() == ".json"
            value = _from_json(text) if is_json else _DataReader(text).read().value
            for folder in reversed(path.parent.parts):
                value = {folder: value}
            if not isinstance(value, dict | None):
                raise InvalidData((1, "data at the top of the folder must be a mapping"))
            document = _merged(document, value or {}, "data")
        except InvalidData as error:
            raise InvalidPolicy("{}:{}: {}".format(origin / name, *error.args[0])) from None
    return encode(document)


def _merged(first: Any, second: Any, path: str) -> dict[str, Any]:
    if not (isinstance(first, dict) and isinstance(second, dict)):
        raise InvalidData((1, f"another data file also sets {path}; set it in only one"))
    both = {key: _merged(first[key], second[key], f"{path}.{key}") for key in first.keys() & second}
    return first | second | both


def _exact(text: str) -> Any:
    """Like `plain_value`, but a fraction keeps all of its digits."""
    value = plain_value(text)
    if isinstance(value, float):
        return Decimal(text) if value else 0
    return value


def _from_json(text: str) -> Any:
    # The parser accepts duplicate keys and NaN, so scan the tokens to report those with a line.
    keys: list[dict[str, int]] = []
    line, counted = 1, 0
    try:
        json.loads(text, parse_int=str, parse_float=str)
        for token in _JSON_TOKEN.finditer(text):
            line, counted = line + text.count("\n", counted, token.start()), token.start()
            if token[1]:
                key = whole_characters(json.loads(token[1])) if "\\" in token[1] else token[1][1:-1]
                if token[2] and key in keys[-1]:
                    raise ValueError(f"duplicate key {key[:80]!r}, first on line {keys[-1][key]}")
                if token[2]:
                    keys[-1][key] = line
            elif token[0] in "{[":
                keys.append({})
                if len(keys) > MAX_DEPTH:
                    raise RecursionError
            elif token[0] in "}]":
                keys.pop()
            elif isinstance(plain_value(token[0]), str):
                raise ValueError("this number is not finite; quote it if it is text")
    except json.JSONDecodeError as error:
        raise InvalidData((error.lineno, f"the file is not JSON: {error.msg}")) from None
    except RecursionError:
        raise InvalidData((line, f"the data is nested more than {MAX_DEPTH} levels deep")) from None
    except ValueError as error:
        raise InvalidData((line, str(error))) from None
    return json.loads(text, parse_float=_exact)


class _DataReader(YamlReader):
    """Also refuses text that a rule would mistake for something else. No schema catches that."""

    unit = 1
    too_large = "the data is too large once its aliases are expanded"

    def __init__(self, text: str) -> None:
        if not text.strip():
            raise InvalidData((1, "the file is empty; if it is meant to hold no data, write {}"))
        super().__init__(text)
        self.max_size = _MAX_REPEATED_BYTES + 2 * len(text)

    def unquoted(self, text: str, *, is_text: bool, is_item: bool) -> Any:
        if _FALSE_SPACE.search(text):
            raise ValueError("replace the no-break space (U+00A0), or quote the text")
        if is_text:
            return text
        if _LIKE_A_BOOLEAN.fullmatch(text) and not is_item:
            raise ValueError(f"`{text}` is ambiguous; write true or false, or quote it if text")
        if _LIKE_A_NUMBER.fullmatch(text):
            raise ValueError("a number with _ or , is ambiguous; remove it, or quote it if text")
        return _exact(text)
