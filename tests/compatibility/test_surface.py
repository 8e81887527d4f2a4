"""A program written against a release keeps working in every later one."""

import copy
import types

import pytest
from typer.main import get_command

from effectgate.cli import app
from effectgate.config.schema.editor import editor_schema
from effectgate.serving.app import create_app
from tests.compatibility.surface import Surface, breaks, current, recorded


def test_nothing_that_was_released_is_broken():
    assert breaks(recorded(), current()) == []


def test_what_was_added_is_recorded():
    assert breaks(current(), recorded()) == [], "run: make generate"


def broken_by(edit, thing, add):
    before, after = Surface(), Surface()
    add(before, thing)
    edit(thing)
    add(after, thing)
    return breaks(before.as_json(), after.as_json())


def schema(document, title):
    return document["components"]["schemas"][title]


@pytest.mark.parametrize(
    ("edit", "found"),
    [
        (lambda api: api["paths"]["/v1/halts"].pop("get"), "GET /v1/halts is gone"),
        (
            lambda api: schema(api, "Operation")["properties"].pop("verified"),
            "schema Operation.verified is gone",
        ),
        (
            lambda api: schema(api, "Operation")["properties"]["id"].update(type="integer"),
            "schema Operation.id now demands: integer",
        ),
        (
            lambda api: schema(api, "Proposal")["required"].append("task_id"),
            "POST /v1/operations body now demands: needs task_id",
        ),
    ],
)
def test_break_in_a_route_is_found(edit, found):
    document = copy.deepcopy(create_app(None).openapi())
    assert found in broken_by(edit, document, Surface.add_routes)


def test_renamed_configuration_key_is_found_and_a_new_one_is_no_break():
    def add(surface, root):
        surface.accepts("configuration", root, root)

    def rename(root):
        root["properties"]["name"] = root["properties"].pop("deployment")

    assert broken_by(rename, editor_schema(), add) == ["configuration.deployment is gone"]


def test_flag_that_becomes_required_is_found():
    def require(command):
        next(each for each in command.params if "--service" in each.opts).required = True

    halt = get_command(app).commands["halt"]
    found = broken_by(require, halt, lambda surface, each: surface.add_command("halt", each))
    assert found == ["halt now demands: needs --service"]


def test_moved_parameter_is_found():
    module = types.ModuleType("sample")
    vars(module).update(__all__=["call"], call=lambda tool, key=None: None)

    def insert(module):
        module.call = lambda tool, wait=None, key=None: None

    assert broken_by(insert, module, Surface.add_module) == [
        "sample.call no longer offers: key at 1"
    ]
