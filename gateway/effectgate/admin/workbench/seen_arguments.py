"""Tightens a grant's constraints to the arguments that it has allowed for one tool.

Only two kinds of top-level argument are narrowed. An amount, which the grant bounds or the tool's
cost is made from, gets the highest value seen as its `max`. A choice, from the grant's `one_of` or
the schema's `enum`, keeps the options seen. So no text that an agent wrote is ever suggested. An
argument that was redacted or absent in any call is left alone.
"""

import math
import re
from collections.abc import Callable
from typing import Any

from effectgate.config import Tool
from effectgate_journal.model.operation import Json
from effectgate_policies import Grant

_PLAIN_NAME = re.compile(r"[\w-]+")


class SeenArguments:
    def __init__(self, grant: Grant, tool: Tool | None) -> None:
        self._grant = grant
        self._highest: dict[str, float] = {}
        self._choices: dict[str, tuple[list[Any], set[str]]] = {}
        """The options of each, and those seen."""
        declared = tool.input_schema.get("properties", {}) if tool else {}
        for name in filter(_PLAIN_NAME.fullmatch, {**declared, **grant.arguments}):
            given, schema = grant.arguments.get(name), declared.get(name)
            options = schema.get("enum") if isinstance(schema, dict) else None
            if options := (given and given.one_of) or options:
                self._choices[name] = options, set()
            elif (given and (given.min, given.max) != (None, None)) or (
                tool and tool.makes("cost", (name,))
            ):
                self._highest[name] = -math.inf

    def add(self, arguments: Json, shown: Json, hide: Callable[[Json], Json]) -> None:
        """`shown` has the redacted arguments masked, and `hide` masks a copy of one."""

        def visible(name: str) -> Json:
            value = arguments.get(name)
            return value if shown.get(name) == value == hide(value) else None

        for name, highest in list(self._highest.items()):
            value = visible(name)
            if isinstance(value, int | float) and not isinstance(value, bool):
                self._highest[name] = max(highest, value)
            else:
                del self._highest[name]
        for name, (options, seen) in list(self._choices.items()):
            value = visible(name)
            if isinstance(value, str) and value in options:
                seen.add(value)
            else:
                del self._choices[name]

    def constraints(self) -> dict[str, dict[str, Any]]:
        """The whole constraint of each argument that has been narrowed."""
        narrowed: dict[str, dict[str, Any]] = {}
        for name, highest in self._highest.items():
            written = self._written(name)
            narrowed[name] = written | {"max": min(highest, written.get("max", highest))}
        for name, (options, seen) in self._choices.items():
            written = self._written(name)
            if kept := [e for e in options if isinstance(e, str) and e in seen]:
                narrowed[name] = written | {"one_of": kept}
        return narrowed

    def _written(self, name: str) -> dict[str, Any]:
        given = self._grant.arguments.get(name)
        return given.model_dump(exclude_unset=True) if given else {}
