"""Ordinary spellings are read as they are meant, and a schema checks what it seems to."""

import re

import pytest

from effectgate.config import ConfigError, InvalidArguments
from effectgate.config.source.lock_file import by_name, lock_text
from effectgate.config.source.yaml_file import read_yaml
from tests.unit.config.conftest import ENV, PROBE, REFUNDS, with_tool
from tests.unit.config.test_docs import EDITOR


def test_one_value_stands_for_a_list(load):
    plain = load(REFUNDS, ENV)
    text = REFUNDS.replace("[refund]", "refund").replace("[agent]", "agent")
    probe = {**PROBE, "statuses": 200}

    assert text != REFUNDS and load(text, ENV).grants == plain.grants
    assert EDITOR.is_valid(read_yaml(load.path).data)
    assert load.plan(validation={"probes": probe}) == load.plan(
        validation={"probes": [{**probe, "statuses": [200]}]}
    )
    assert load("targets: {a: {mcp: {command: srv}}}").targets["a"].settings.command == ("srv",)


@pytest.mark.parametrize(
    "text",
    [
        "grants: [{subjects: a, tenant: t, tools: 'x, y'}]",
        "targets: {a: {mcp: {command: srv --flag}}}",
        "principals: {alice: {tenant: t}}",
    ],
)
def test_what_may_be_several_values_is_not_taken_for_one(load, text):
    assert "must be a list" in load.problem(text).cause


def test_a_mistake_in_a_lone_entry_has_its_line(load):
    problem = load.problem("grants:\n  subjects: a\n  tenant: t\n  tools: x\n  aprovals: 1")

    assert problem.line == 5 and "did you mean `approvals`" in problem.cause


@pytest.mark.parametrize("listen", ["8081", "'8081'", "{address: 8081}", "${env.PORT:-8081}"])
def test_a_port_alone_is_on_loopback(load, listen):
    read = load(f"listen: {listen}").listen

    assert (read.host, read.port) == ("127.0.0.1", 8081)
    assert EDITOR.is_valid(read_yaml(load.path).data)


def test_a_tab_separates_and_is_kept_inside_text(tmp_path):
    path = tmp_path / "a.yaml"
    path.write_text(
        "a:\tb\tc\t# note\n\t\n\t# note\nd:\t\n  -\t1\t\ne\t: &x\t'f'\t\ng:\t|-\t\n  h:\ti\n"
    )

    assert read_yaml(path).data == {"a": "b\tc", "d": [1], "e": "f", "g": "h:\ti"}


@pytest.mark.parametrize("text", ["x-a:\n\tb: 1", "x-a:\n  b: 1\n  \tc: 1", "x-a:\n-\tb: 1"])
def test_a_tab_never_indents(load, text):
    assert "a tab that indents" in load.problem(text).cause


@pytest.mark.parametrize(
    ("written", "env", "read"),
    [
        ("${env.A:-http://h:1/it's}", {}, "http://h:1/it's"),
        ("${env.A:-x}", {"A": ""}, "x"),
        ("${env.A:-x}/${env.B:-}", {"A": "set"}, "set/"),
        ('${env.A:-"x y"}', {}, "x y"),
        ("${env.A:-${env.B}}", {"B": "other"}, "other"),
        ("${env.?A.orValue('x')}", {}, "x"),
        ("$${env.A:-x}", {}, "${env.A:-x}"),
    ],
)
def test_a_variable_may_have_a_default(load, written, env, read):
    config = load({"targets": {"a": {"http": {"url": "http://h", "headers": {"K": written}}}}}, env)

    assert config.targets["a"].settings.headers == {"K": read}


@pytest.mark.parametrize(
    ("schema", "said"),
    [
        ({"properties": {"a": {"type": "number", "max": 100}}}, "`maximum`"),
        ({"properties": {"a": {"type": "string", "max": 100}}}, "`maxLength`"),
        ({"require": ["a"]}, "`required`"),
        ({"properties": {"a": {"type": "string", "maximum": 100}}}, "another `type`"),
        ({"properties": {"a": {"type": ["integer", "null"], "maxLength": 3}}}, "`maximum`"),
        ({"properties": {"a": {"type": "array", "maxLength": 3}}}, "`maxItems`"),
        ({"properties": {"a": {"type": "array", "format": "email"}}}, "under `items`"),
        ({"then": {"required": ["a"]}}, "without `if`"),
        ({"$defs": {"a": {"anyOf": [{"items": {"min_length": 1}}]}}}, "`minLength`"),
        ({"amount": {"type": "number"}}, "under `properties`"),
        ({"properties": {"a": {"format": "e-mail"}}}, "`email`"),
        (
            {"$schema": "http://json-schema.org/draft-07/schema#", "unevaluatedProperties": False},
            "ignores this keyword",
        ),
    ],
)
def test_a_keyword_that_would_check_nothing_is_an_error(load, schema, said):
    assert said in load.problem(with_tool(input_schema=schema)).cause
    assert said in load.problem({"task_kinds": {"k": {"input_schema": schema}}}).cause


def test_notes_names_data_and_a_servers_own_schema_are_not_keywords(load):
    own = {"x-ui": 1, "properties": {"max": {"default": {"max": 1}, "format": "int32"}}}
    pinned = [{"name": "put", "inputSchema": {"properties": {"a": {"max": 1}}}}]
    load.path.with_name("effectgate.lock").write_text(lock_text({"m": by_name(pinned)}))
    config = with_tool(input_schema=own)
    config["targets"] = {**config["targets"], "m": {"mcp": {"command": ["srv"]}}}
    config["services"] = {"m": {}}
    config["tools_from"] = [{"target": "m", "service": "m", "defaults": {"validation": "none"}}]

    assert load(config).tools.keys() == {"t", "put"}


@pytest.mark.parametrize("draft", [{}, {"$schema": "http://json-schema.org/draft-07/schema#"}])
@pytest.mark.parametrize(
    ("name", "good"),
    [("email", "a@b.example"), ("date", "2024-02-29"), ("uuid", "0" * 8 + "-0000" * 4 + "0" * 8)],
)
def test_formats_are_enforced(load, draft, name, good):
    tool = load(with_tool(input_schema={**draft, "properties": {"a": {"format": name}}})).tools["t"]

    tool.check_arguments({"a": good})
    with pytest.raises(InvalidArguments, match=name) as refusal:
        tool.check_arguments({"a": "private"})
    assert "private" not in str(refusal.value)


def test_a_whole_number_may_have_a_point(load):
    service = load("services: {s: {max_concurrent: 8.0}}").services["s"]

    assert repr(service.max_concurrent) == "8"
    assert "whole number" in load.problem("services: {s: {max_concurrent: 8.5}}").cause


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("x-a:\n\u00a0\u00a0b: 1", "a no-break space (U+00A0) that indents"),
        ('// note\n{\n  "version": 1\n}', "start it with #"),
        ('{\n  // note\n  "version": 1\n}', "start it with #"),
        ("services: {caf\u00e9: {}}\ntools: {t: {service: cafe\u0301}}", "accents are encoded"),
    ],
)
def test_a_mistake_that_is_hard_to_see_is_named(load, text, said):
    with pytest.raises(ConfigError, match=re.escape(said)):
        load(text)
