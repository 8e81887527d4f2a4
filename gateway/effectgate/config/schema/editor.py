"""The JSON Schema that editors use for the file, generated from the models.

    make generate

It helps with keys and types. Expressions, and names that refer to each other, are checked at load.
"""

import json
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, models_json_schema

from effectgate.config.schema.settings import ConfigSettings
from effectgate.durations import format_duration
from effectgate_adapters import adapter_kind, adapter_names

_VARIABLE = {"type": "string", "pattern": r"\$\{"}


class _Generator(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def editor_schema() -> dict[str, Any]:
    kinds = {name: adapter_kind(name) for name in adapter_names()}
    models: list[type[BaseModel]] = [ConfigSettings, *(kind.settings for kind in kinds.values())]
    references, schema = models_json_schema(
        [(model, "validation") for model in models], schema_generator=_Generator
    )
    definitions = schema["$defs"]
    # Not the classes' own names: two models may share one.
    named = {model: each["$ref"].rpartition("/")[2] for (model, _), each in references.items()}
    for definition in definitions.values():
        for key in definition.get("properties", {}).values():
            _tidy_default(key)
            _allow_one(key)

    target, call = definitions["TargetSettings"], definitions["CallSettings"]
    for name, kind in kinds.items():
        target["properties"][name] = references[kind.settings, "validation"]
        for key in sorted(kind.call_keys):
            call["properties"].setdefault(key, {"description": f"For `{name}` targets."})
    from_environment = [named[kind.settings] for kind in kinds.values()]
    for name in (*from_environment, "JournalSection", "PolicySettings", "ShadowSettings"):
        _allow_variables(definitions[name]["properties"])

    file = definitions.pop(named[ConfigSettings])
    listen = file["properties"]["listen"]
    listen["anyOf"] = [{"type": "string"}, {"type": "integer"}, {"$ref": listen.pop("$ref")}]
    return {
        "$schema": GenerateJsonSchema.schema_dialect,
        **file,
        "title": "effectgate.yaml",
        "patternProperties": {"^x-": {}},
        "$defs": definitions,
    }


def _tidy_default(key: dict[str, Any]) -> None:
    default = key.get("default")
    if default is None or isinstance(default, dict):
        key.pop("default", None)
    elif key.get("type") == "string" and isinstance(default, int):
        key["default"] = format_duration(default)


def _allow_one(key: dict[str, Any]) -> None:
    """One value may stand for a list."""
    forms = key.get("anyOf", [key])
    items = next((each.get("items") for each in forms if each.get("type") == "array"), None)
    if items is None or items in forms:
        return
    if "anyOf" not in key:
        checks = [name for name in key if name not in ("description", "default")]
        key["anyOf"] = [{name: key.pop(name) for name in checks}]
    key["anyOf"].append(items)


def _allow_variables(keys: dict[str, Any]) -> None:
    for name, key in keys.items():
        forms = key.get("anyOf", [key])
        if any(each.get("type") == "integer" or "pattern" in each for each in forms):
            notes = {note: key.pop(note) for note in ("description", "default") if note in key}
            keys[name] = {**notes, "anyOf": [key, _VARIABLE]}


def schema_text() -> str:
    return json.dumps(editor_schema(), indent=2) + "\n"
