"""Makes a server that speaks both protocol generations look the same under the older one.

The lock file, the tools' expressions and the agents' schemas all describe the server as it is under
the newest generation. Only what the older one cannot express is translated, so that any other
difference still shows.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass

from effectgate_adapters.contract import Json

_OF_THE_DOCUMENT = ("$schema", "$id", "$defs")
"""These keywords stay at the root when a schema is wrapped."""


@dataclass(frozen=True, slots=True)
class NewestView:
    """What a server said of itself under the newest generation."""

    tools: Mapping[str, Json]
    capabilities: Mapping[str, Json]

    def tool(self, older: dict[str, Json]) -> dict[str, Json]:
        """A definition from an older session, as the newest generation would give it."""
        tool = dict(older)
        if "execution" not in self.tools.get(tool["name"], {}):
            tool.pop("execution", None)  # Only the older generation has this field.
        match tool.get("outputSchema"):
            case {
                "type": "object",
                "properties": {"result": dict(inner), **others},
                "required": ["result"],
                **root,
            } if self._is_wrapped(tool["name"]) and not others and {*root} <= {*_OF_THE_DOCUMENT}:
                tool["outputSchema"] = root | inner
        return tool

    def result(self, name: str, older: Json) -> Json:
        """A tool's result from an older session, as the newest generation would give it."""
        match older.get("structuredContent"):
            case {"result": value, **others} if not others and self._is_wrapped(name):
                return older if older.get("isError") else {**older, "structuredContent": value}
        return older

    def description(self, older: dict[str, Json]) -> dict[str, Json]:
        """Each generation has its own way to subscribe and to log. A server may have only one."""
        has = {name: each for name, each in older["capabilities"].items() if name != "logging"}
        for name in self.capabilities.keys() & {"logging", *({"resources"} & has.keys())}:
            has[name] = self.capabilities[name]
        return {**older, "capabilities": has}

    def is_kept_by(self, older: Mapping[str, dict[str, Json]]) -> bool:
        """Whether an older session has all of these tools, unchanged."""
        return all(
            name in older and _comparable(self.tool(older[name])) == _comparable(tool)
            for name, tool in self.tools.items()
        )

    def _is_wrapped(self, name: str) -> bool:
        """The older generation's output must be an object, so libraries put others in `result`."""
        schema = self.tools.get(name, {}).get("outputSchema")
        return schema is not None and schema.get("type") != "object"


def _comparable(tool: Json) -> Json:
    """Two processes of one server may differ in `_meta`, and in the order of a set."""
    return _unordered({**tool, "_meta": None})


def _unordered(value: Json) -> Json:
    if isinstance(value, dict):
        return {key: _unordered(value[key]) for key in sorted(value) if value[key] is not None}
    if isinstance(value, list):
        return sorted(map(_unordered, value), key=json.dumps)
    return value
