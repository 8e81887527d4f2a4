"""Reads an OpenAPI 3.0 or 3.1 document, and follows the references inside it.

Nothing in it is trusted to have the right shape, and nothing that it refers to is fetched.
"""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from effectgate.config.plans.schema_keywords import pointed_at
from effectgate.config.source.json_file import read_json
from effectgate.config.source.yaml_file import read_yaml
from effectgate.errors import EffectgateError
from effectgate.scaffold.draft import CannotGenerate
from effectgate_adapters import Json

_MAX_HOPS = 20
_FLAGS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


class Unsupported(EffectgateError):
    """Why one operation cannot be a tool. The others still can."""


@dataclass(frozen=True, slots=True)
class Document:
    root: dict[str, Json]

    @classmethod
    def read(cls, path: Path) -> Self:
        """Raises `ConfigError`, `CannotGenerate`."""
        is_json = path.suffix.lower() == ".json"
        root = read_json(path) if is_json else read_yaml(path, odd_numbers_are_text=True).data
        if isinstance(root, dict) and re.match(r"3\.[01]\b", str(root.get("openapi"))):
            return cls(root)
        if root is None:
            raise CannotGenerate(f"{path} is empty")
        advice = "convert Swagger 2.0 first" if "swagger" in mapping(root) else "check `openapi`"
        raise CannotGenerate(f"{path} is not OpenAPI 3.0 or 3.1; {advice}")

    @property
    def is_3_0(self) -> bool:
        return str(self.root["openapi"]).startswith("3.0")

    def at(self, reference: Json) -> Json:
        """Raises `Unsupported`."""
        if not isinstance(reference, str) or not reference.startswith("#/"):
            raise Unsupported("a $ref leads out of the document; bundle it into one file")
        try:
            return pointed_at(self.root, reference)
        except LookupError:
            raise Unsupported(f"{reference[:120]} is not in the document") from None

    def resolved(self, value: Json) -> dict[str, Json]:
        """An object, or the one that it refers to. Raises `Unsupported`."""
        for _ in range(_MAX_HOPS):
            if "$ref" not in mapping(value):
                return mapping(value)
            value = self.at(value["$ref"])
        raise Unsupported("a $ref leads in a circle")


def mapping(value: Json) -> dict[str, Json]:
    return value if isinstance(value, dict) else {}


def items(value: Json) -> list[Json]:
    return value if isinstance(value, list) else []


def text(value: Json) -> str:
    return value.strip() if isinstance(value, str) else ""


def flag(value: Json) -> Json:
    """A boolean, also if it is in quotes or in the words of YAML 1.1. Anything else is kept."""
    return _FLAGS.get(text(value).lower(), value)
