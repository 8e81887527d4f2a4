"""Everything that a program can be written against, as a flat map that is easy to compare.

Each name has what it offers, which may only grow, and what it demands, which may only shrink.
After adding to the surface, record it: make generate
"""

import importlib
import inspect
import json
import sys
from collections import defaultdict
from pathlib import Path

from typer.main import get_command

from effectgate.cli import app
from effectgate.config.schema.editor import editor_schema
from effectgate.durations import SCHEMA_PATTERN
from effectgate.serving.app import create_app
from tests import ROOT

RECORD = Path(__file__).with_name("surface.json")
POLICY_INPUT = ROOT / "docs" / "policy-input.schema.json"
MODULES = [
    "effectgate.client",
    "effectgate.client.langgraph",
    "effectgate.client.openai_agents",
    "effectgate.client.pydantic_ai",
    "effectgate.wire",
    "effectgate_adapters",
]
BOUNDS = [
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "pattern"),
    *("minLength", "maxLength", "minItems", "maxItems"),
]


class Surface:
    def __init__(self):
        self._names = defaultdict(lambda: {"offers": set(), "demands": set()})

    def add(self, name, offers=(), demands=()):
        self._names[name]["offers"].update(offers)
        self._names[name]["demands"].update(demands)

    def as_json(self):
        return {
            name: {side: sorted(words) for side, words in sides.items() if words}
            for name, sides in sorted(self._names.items())
        }

    def accepts(self, name, schema, root, within=()):
        """A schema of something that programs send."""
        if (reference := schema.get("$ref")) and reference not in within:
            self.accepts(name, _resolve(reference, root), root, (*within, reference))
        default = [f"default {json.dumps(schema['default'])}"] if "default" in schema else []
        # Patterns cannot be compared, so test_durations.py checks that this one only grows.
        bounds = [each for each in BOUNDS if schema.get(each) not in (None, SCHEMA_PATTERN)]
        self.add(
            name,
            [*_types(schema), *_values(schema), *default],
            [f"needs {key}" for key in schema.get("required", ())]
            + [f"{bound} {schema[bound]}" for bound in bounds]
            + (["a listed value"] if _values(schema) else []),
        )
        items = [each.get("items") for each in schema.get("anyOf", ())]
        for suffix, part in _parts(schema):
            if not suffix and part in items:
                self.add(name, _types(part))  # one item for a list, whose demands are under `[]`
            else:
                self.accepts(name + suffix, part, root, within)

    def gives(self, name, schema):
        """A schema of something that programs read. They must cope with each type it can have."""
        named = [schema["$ref"].rpartition("/")[2]] if "$ref" in schema else []
        always = [f"always {key}" for key in schema.get("required", ())]
        self.add(name, [*always, *_values(schema)], [*_types(schema), *named])
        for suffix, part in _parts(schema):
            self.gives(name + suffix, part)

    def add_routes(self, document):
        for path, routes in document["paths"].items():
            for method, route in routes.items():
                name = f"{method.upper()} {path}"
                parameters, body = route.get("parameters", []), route.get("requestBody", {})
                needed = [each["name"] for each in parameters if each.get("required")]
                needed += ["body"] if body.get("required") else []
                self.add(name, demands=[f"needs {each}" for each in needed])
                for each in parameters:
                    self.accepts(f"{name} {each['in']} {each['name']}", each["schema"], document)
                for content in body.get("content", {}).values():
                    self.accepts(f"{name} body", content["schema"], document)
                for status, reply in route["responses"].items():
                    self.add(name, [status])
                    if content := reply.get("content", {}).get("application/json"):
                        self.gives(f"{name} {status}", content["schema"])
        for title, schema in document["components"]["schemas"].items():
            self.gives(f"schema {title}", schema)

    def add_command(self, name, command):
        self.add(name)
        for each in getattr(command, "commands", {}).values():
            self.add_command(f"{name} {each.name}", each)
        arguments = [each for each in command.params if each.param_type_name == "argument"]
        for each in command.params:
            label = f"argument {arguments.index(each)}" if each in arguments else each.opts[0]
            flags = [] if each in arguments else [*each.opts, *each.secondary_opts]
            choices = [f"= {choice}" for choice in each.type_descriptor.choices or ()]
            default = [] if each.default is None else [f"default {each.default}"]
            takes = "no value" if getattr(each, "is_flag", False) else "a value"
            self.add(f"{name} {label}", [*flags, *choices, *default, takes])
            self.add(name, demands=[f"needs {label}"] if each.required else [])

    def add_module(self, module):
        defined = [
            name
            for name, value in vars(module).items()
            if getattr(value, "__module__", None) == module.__name__
        ]
        for name in getattr(module, "__all__", defined):
            if not name.startswith("_"):
                self._add_object(f"{module.__name__}.{name}", getattr(module, name))

    def _add_object(self, name, thing):
        self.add(name)
        if inspect.isclass(thing):
            ours = [each for each in thing.__mro__ if each.__module__.startswith("effectgate")]
            for each in ours:
                self.add(name, [f".{field}" for field in inspect.get_annotations(each)])
                self.add(name, [f"is a {each.__name__}"] if issubclass(each, Exception) else [])
            for member in {member for each in ours for member in vars(each)}:
                if member == "__init__" or not member.startswith("_"):
                    self._add_object(f"{name}.{member}", getattr(thing, member))
        elif inspect.isfunction(thing):
            for position, each in enumerate(inspect.signature(thing).parameters.values()):
                ways = [each.name]
                if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD):
                    ways.append(f"{each.name} at {position}")
                variadic = each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
                needed = each.default is each.empty and not variadic
                self.add(name, ways, [f"needs {each.name}"] if needed else [])


def _resolve(reference, root):
    for key in reference.split("/")[1:]:
        root = root[key]
    return root


def _types(schema):
    kind = schema.get("type", [])
    return [kind] if isinstance(kind, str) else kind


def _values(schema):
    values = [schema["const"]] if "const" in schema else schema.get("enum", [])
    return [f"= {json.dumps(value)}" for value in values]


def _parts(schema):
    parts = [("", each) for key in ("anyOf", "oneOf", "allOf") for each in schema.get(key, ())]
    parts += [(f".{key}", each) for key, each in schema.get("properties", {}).items()]
    parts += [(".*", each) for each in schema.get("patternProperties", {}).values()]
    parts += [("[]", schema.get("items")), (".*", schema.get("additionalProperties"))]
    return [(suffix, part) for suffix, part in parts if isinstance(part, dict)]


def current():
    surface = Surface()
    surface.add_routes(create_app(None).openapi())
    configuration = editor_schema()
    surface.accepts("configuration", configuration, configuration)
    policy_input = json.loads(POLICY_INPUT.read_bytes())
    for title, schema in {"input": policy_input, **policy_input.get("$defs", {})}.items():
        surface.gives(f"policy {title}", schema)
    surface.add_command("effectgate", get_command(app))
    for module in MODULES:
        surface.add_module(importlib.import_module(module))
    return surface.as_json()


def breaks(before, now):
    """What a program written against `before` could trip over."""
    found = []
    for name, was in before.items():
        if name not in now:
            found.append(f"{name} is gone")
            continue
        lost = set(was.get("offers", ())) - set(now[name].get("offers", ()))
        new = set(now[name].get("demands", ())) - set(was.get("demands", ()))
        found += [f"{name} no longer offers: {each}" for each in sorted(lost)]
        found += [f"{name} now demands: {each}" for each in sorted(new)]
    return found


def recorded():
    return json.loads(RECORD.read_bytes())


if __name__ == "__main__":
    surface = current()
    if RECORD.exists() and (broken := breaks(recorded(), surface)):
        sys.exit("\n".join(["Not recorded, as programs would break:", *broken]))
    lines = (f"{json.dumps(name)}: {json.dumps(sides)}" for name, sides in surface.items())
    RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n")
