"""Reads a JSON file, as strictly as a YAML file and many times faster.

Generated files, such as a lock or an OpenAPI document, are large and need no lines for values.
"""

import json
import re
from pathlib import Path

from effectgate.config.errors import ConfigError, Problem
from effectgate.config.source.yaml_file import read_text
from effectgate_adapters import Json
from effectgate_policies.yaml_reader import MAX_DEPTH

MAX_JSON_BYTES = 64 * 2**20

_TEXT_OR_NOT_FINITE = re.compile(r'"(?:[^"\\]++|\\.)*+"|(NaN|Infinity)')


def read_json(path: Path) -> Json:
    """Raises `ConfigError`."""
    text = read_text(path, MAX_JSON_BYTES)
    try:
        value = json.loads(text, object_pairs_hook=_without_duplicates)
        _check_depth(value)
        json.dumps(value, ensure_ascii=False, allow_nan=False).encode()
    except json.JSONDecodeError as error:
        line, cause = error.lineno, f"not valid JSON: {_likely_cause(error)}"
    except KeyError as error:
        line, cause = 1, f"duplicate key `{error.args[0][:80]}`"
    except RecursionError:
        line, cause = 1, f"nested more than {MAX_DEPTH} levels deep"
    except UnicodeEncodeError:
        line, cause = 1, "a \\u escape gives half of a character (a lone surrogate)"
    except ValueError:
        found = next((each for each in _TEXT_OR_NOT_FINITE.finditer(text) if each[1]), None)
        line = text.count("\n", 0, found.start()) + 1 if found else 1
        cause = "a number is too large or not finite"
    else:
        return value
    raise ConfigError([Problem(path, line, cause)])


def _likely_cause(error: json.JSONDecodeError) -> str:
    before, rest = error.doc[: error.pos].rstrip(), error.doc[error.pos :]
    if not before and not rest:
        return "the file is empty"
    if rest.startswith("```"):
        return "a Markdown code fence; remove the lines that start with ```"
    if rest.startswith(("//", "/*", "#")):
        return "a comment, which JSON does not allow; remove it"
    if before.endswith(",") and rest.startswith(("}", "]")):
        return f"a comma before the closing {rest[0]}; remove it"
    return f"{error.msg} (column {error.colno})"


def _without_duplicates(pairs: list[tuple[str, Json]]) -> dict[str, Json]:
    mapping: dict[str, Json] = {}
    for key, value in pairs:
        if key in mapping:
            raise KeyError(key)
        mapping[key] = value
    return mapping


def _check_depth(value: Json, depth: int = 0) -> None:
    if depth > MAX_DEPTH + 10:  # room for a file's own levels around the deepest value
        raise RecursionError
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            _check_depth(item, depth + 1)
