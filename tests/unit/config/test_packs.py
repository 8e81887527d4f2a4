"""Packs are imported, changed key by key, pinned, and found in folders and packages."""

import json

import pytest

from effectgate.config import ConfigError
from effectgate.config.checks.guarantees import guarantees
from effectgate.config.expressions.cel import compile_expression
from effectgate.config.pack_guarantees import pack_guarantees
from effectgate.config.source.lock_file import PinnedServer, by_name, lock_text
from effectgate.config.source.packs import pack_names, read_pack
from effectgate.scaffold.locking import lock_tools
from tests.unit.config.conftest import TARGETS

PACK = """\
name: notes
version: 1.10
description: Notes.
adapter: http
tested_against: {kind: emulator, what: a test}
defaults: {timeout: 7s, resource: "${args.id}"}
x-look: &look {path: "/notes/${args.id}"}
tools:
  get: {kind: read, call: *look}
  put:
    call: {<<: *look, method: PUT, json: {old: null}}
    reconcile: {call: *look, applied_when: response.status == 200}
    validation:
      probes: [{name: there, call: *look, expect: response.status == 200}]
    compensate: {tool: drop, arguments: {id: "${args.id}"}}
  drop:
    destructive: true
    steps: [{name: only, call: {<<: *look, method: DELETE}}]
    validation: none
"""
TWIN = "{name: there, call: *look, expect: response.status < 300}"
SLOWER = {"put": {"validation": {"probes": {"there": {"timeout": "9s"}}}}}


@pytest.fixture
def pack(tmp_path):
    (tmp_path / "notes").mkdir()
    (path := tmp_path / "notes/pack.yaml").write_text(PACK)
    return path


def importing(tools=None, **keys):
    source = {"pack": "./notes", "target": "api", **keys}
    return {"targets": TARGETS, "tools_from": [source], "tools": tools or {}}


def test_a_pack_needs_only_a_target(load, pack):
    config = load(importing())

    get, put, drop = (config.tools[name].plan for name in ("get", "put", "drop"))
    assert {each.service for each in (get, put, drop)} == {"api"} == set(config.services)
    assert [each.steps[0].timeout_ms for each in (get, put, drop)] == [7000] * 3
    assert (get.resource, put.resource.source) == (None, "${args.id}")
    assert put.steps[0].call.prepare({"args": {"id": "1"}}).request.body == b'{"old":null}'
    assert list(put.targets) == ["api"]
    assert pack in config.sources
    assert ["not pinned" in each.cause for each in config.warnings] == [True]


def test_an_undoing_follows_the_prefix_and_goes_with_its_tool(load, pack):
    assert load(importing(prefix="n_")).tools["n_put"].compensate.tool == "n_drop"

    tools = load(importing(include="put")).tools
    assert (list(tools), tools["put"].compensate) == (["put"], None)


def test_a_default_undoing_stays_with_its_own_import(load, pack):
    undo = 'compensate: {tool: drop, arguments: {id: "${args.id}"}}'
    pack.write_text(PACK.replace(f"    {undo}\n", "").replace("{timeout", f"{{{undo}, timeout"))
    config = importing()
    config["tools_from"].append({"pack": "./notes", "target": "other", "prefix": "o_"})

    assert load(config).tools["o_put"].compensate.tool == "o_drop"


def test_a_default_adds_to_what_is_hidden_and_skips_tools_with_no_lookup(load, pack):
    pack.write_text(PACK.replace("  put:\n", "  put:\n    redact: pin\n"))
    defaults = {"redact": ["card"], "reconcile": {"call": {"target": "other"}}}

    put = load(importing(defaults=defaults)).tools["put"]

    assert (put.redact, put.plan.steps[0].reconcile.call.target({})) == (("pin", "card"), "other")


def test_check_says_when_a_call_is_repeated_or_not_verified(load, pack):
    keys = {"changed_elsewhere": True, "repeatable_when": "args.dry"}
    keys["validation"] = {"probes": {"there": {"when": "args.wait"}}}

    put = guarantees(load(importing({"put": keys})))[1]

    assert put.same_call_again.endswith("unless its probes now fail or args.dry")
    assert put.verification.endswith("ends as closed_unverified")


def test_a_null_that_removes_nothing_is_refused_unless_its_key_could_be_there(load, pack):
    def probes(**changes):
        return {"validation": {"probes": changes}}

    for change, said in [
        ({"reconcil": None}, "tools.put.reconcil: unknown key (did you mean `reconcile`?)"),
        ({"validation": {"withn": None}}, "did you mean `within`"),
        (probes(ther=None), "the pack has none such (did you mean `there`?)"),
        (probes(there={"timout": None}), "did you mean `timeout`"),
        ({"call": {"jsn": None}}, "did you mean `json`"),
        ({"call": {"json": {"odl": None}}}, "tools.put.call.json.odl"),
    ]:
        (problem,) = load.problems(importing({"put": change}))
        assert said in problem.cause and problem.path == load.path
    for defaults in ({"compensat": None}, probes(ther=None)):
        (problem,) = load.problems(importing(defaults=defaults, include="put"))
        assert problem.cause.startswith("tools_from[0].defaults.")

    absent = {"cost": None, "call": {"headers": None, "json": {"old": None}}}
    own = {"put": {**absent, **probes(there={"timeout": None})}}
    defaults = {"compensate": None, "reconcile": None, "call": {"query": None}}
    assert load(importing(own, defaults=defaults, include="put")).tools["put"].compensate is None


def test_changes_are_merged_at_any_depth(load, pack):
    defaults = {"timeout": "9s", "validation": {"within": "3s"}, "reconcile": {"timeout": "2s"}}
    probes = {"there": {"call": {"target": "other"}}}
    own = {"put": {"validation": {"interval": "1s", "probes": probes}, "resource": None}}

    tools = load(importing(own, defaults=defaults)).tools

    put, drop = tools["put"].plan, tools["drop"].plan
    assert (put.validation.within_ms, put.validation.interval_ms) == (3000, 1000)
    assert (put.probes[0].call.target({}), put.steps[0].reconcile.call.target({})) == (
        *("other", "api"),
    )
    assert (put.steps[0].reconcile.timeout_ms, put.resource) == (2000, None)
    assert (drop.steps[0].timeout_ms, drop.steps[0].reconcile, drop.validation) == (
        9000,
        None,
        None,
    )


@pytest.mark.parametrize(
    ("old", "new", "config", "file", "said"),
    [
        ("", "", importing(pack="note"), "effectgate.yaml", "no pack is named `note`"),
        ("", "", importing(pack="notes"), "effectgate.yaml", "write ./notes"),
        ("", "", importing(pack="./none"), "effectgate.yaml", "there is no"),
        ("", "", importing(include="putt"), "effectgate.yaml", "did you mean `put`"),
        ("", "", importing({"putt": {"validation": {}}}), "effectgate.yaml", "did you mean `put`"),
        ("", "", importing({"put": {"timeuot": "1s"}}), "effectgate.yaml", "mean `timeout`"),
        ("", "", importing({"put": 5}), "effectgate.yaml", "must be a mapping"),
        ("adapter: http", "adapter: mcp", importing(), "effectgate.yaml", "is for `mcp` targets"),
        ("method: PUT", "method: PUT, target: other", importing(), "pack.yaml", "import's target"),
        ("kind: read", "kind: read, service: s", importing(), "pack.yaml", "chooses the service"),
        ("expect: response.", "expect: env.", importing(), "pack.yaml", "`env` cannot be used"),
        ("tool: drop", "tool: dorp", importing(), "pack.yaml", "the pack has no tool `dorp`"),
        ("", "", importing(pack="./" + "x" * 300), "effectgate.yaml", "there is no"),
        ("name: there", "name: [there]", importing(SLOWER), "effectgate.yaml", "must be text"),
        (
            "[{name: there",
            f"[{TWIN}, {{name: there",
            importing(SLOWER),
            "effectgate.yaml",
            "used above",
        ),
        ("kind: emulator", "kind: real", importing(), "pack.yaml", "real_server"),
    ],
)
def test_a_mistake_is_reported_in_the_file_that_has_it(load, pack, old, new, config, file, said):
    pack.write_text(PACK.replace(old, new))

    problems = load.problems(config)

    assert {each.path.name for each in problems} == {file}
    assert any(said in each.cause for each in problems)


def test_a_pinned_pack_changes_only_when_it_is_locked_again(load, pack):
    def timeout_and_warnings():
        config = load(importing())
        return config.tools["put"].plan.steps[0].timeout_ms, [e.cause for e in config.warnings]

    load(importing())
    assert [(e.tool, e.change, e.parts) for e in lock_tools(load.path)] == [
        ("./notes", "added", ("1.10",))
    ]
    pack.write_bytes(PACK.replace("\n", "\r\n").encode("utf-8-sig"))
    assert (timeout_and_warnings(), lock_tools(load.path)) == ((7000, []), [])

    pack.write_text(PACK.replace("7s", "8s").replace("1.10", "1.11"))
    timeout, (warning,) = timeout_and_warnings()
    assert timeout == 7000 and "version 1.10, is used" in warning
    assert [each.parts for each in lock_tools(load.path)] == [("1.10 to 1.11",)]
    pack.write_text(PACK.replace("expect:", "expects:"))
    with pytest.raises(ConfigError, match="did you mean `expect`"):
        lock_tools(load.path)
    assert timeout_and_warnings()[0] == 8000
    (problem,) = load.problems(importing({"put": {"call": None}}, include="put"))
    assert "has changed since; run `effectgate lock`" in str(problem.path)
    pack.unlink()
    assert timeout_and_warnings() == (8000, [])


def test_a_package_publishes_a_pack_but_cannot_replace_one(load, pack, tmp_path, monkeypatch):
    (tmp_path / "notes/__init__.py").touch()
    (info := tmp_path / "notes-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: notes\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[effectgate.packs]\nacme = notes\ngitea = notes\n")
    monkeypatch.syspath_prepend(tmp_path)

    assert "acme" in pack_names()
    assert list(load(importing(pack="acme")).tools) == ["get", "put", "drop"]
    assert read_pack("gitea", tmp_path).settings.name == "gitea"


def test_an_mcp_tool_is_offered_only_if_the_server_has_what_checks_it(load, pack):
    def probed_by(tool):
        probe = {"name": "p", "call": {"tool": tool}, "expect": "!response.is_error"}
        return {"validation": {"probes": [probe]}}

    tools = {"save": {"upstream": "put", **probed_by("get")}, "drop": probed_by("gone")}
    head = PACK.partition("defaults")[0].replace("http", "mcp")
    pack.write_text(f"{head}tools: {json.dumps(tools)}")
    schema = {"type": "object", "required": ["id"]}
    listed = by_name([{"name": each, "inputSchema": schema} for each in ("put", "get", "drop")])
    load.path.with_name("effectgate.lock").write_text(lock_text({"m": listed}))

    config = load({**importing(target="m"), "targets": {"m": {"mcp": {"command": ["absent"]}}}})

    assert list(config.tools) == ["save"]
    assert config.tools["save"].input_schema == schema
    assert config.tools["save"].plan.steps[0].call.fields["tool"] == "put"
    assert any("has no `gone`" in each.cause for each in config.warnings)


def test_a_servers_resources_get_the_labels_of_its_pack(load, pack):
    head = PACK.partition("defaults")[0].replace("http", "mcp")
    pack.write_text(f"{head}tools: {{get: {{kind: read, labels: [untrusted]}}}}")
    listed = by_name([{"name": "get", "inputSchema": {"type": "object"}}])
    pins = {"m": PinnedServer("", frozenset({"resources"}), {})}
    load.path.with_name("effectgate.lock").write_text(lock_text({"m": listed}, servers=pins))

    for defaults, labels in ({}, ("untrusted",)), ({"labels": []}, ()), ({"labels": ["x"]}, ("x",)):
        source = importing(target="m", defaults=defaults)
        config = load({**source, "targets": {"m": {"mcp": {"command": ["absent"]}}}})
        assert [config.tools[each].labels for each in ("get", "m/resources")] == [labels] * 2

    # `init` imports them apart from the pack.
    (packed,) = importing(target="m", include=["get"])["tools_from"]
    for defaults, labels in ({"timeout": "1m"}, ("untrusted",)), ({"labels": []}, ()):
        apart = {"target": "m", "include": ["m/resources"], "defaults": defaults}
        for imports in [packed, apart], [apart, packed]:
            targets = {"m": {"mcp": {"command": ["absent"]}}}
            config = load({**source, "tools_from": imports, "targets": targets})
            assert config.tools["m/resources"].labels == labels


@pytest.mark.parametrize("name", pack_names())
def test_every_mutation_of_a_built_in_pack_has_probes(name, tmp_path):
    mutations = [e for e in pack_guarantees(read_pack(name, tmp_path)) if e.kind == "mutation"]

    assert mutations and [each.tool for each in mutations if not each.verifiable] == []


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("stamped('', 'op_1')", "op_1"),
        ("stamped(stamped('quoted', 'op_1'), 'op_2') + '\\r\\n'", "op_2"),
        ("stamped('quoted', 'op_1') + ' and more'", ""),
        ("args.body", ""),
        ("stamped('a\\x00b', 'op_1')", "op_1"),
    ],
)
def test_only_the_stamp_that_ends_a_text_counts(text, found):
    assert compile_expression(f"stamp_of({text})").value({"args": {"body": None}}) == found


@pytest.mark.parametrize("name", pack_names())
def test_a_built_in_pack_labels_its_reads_of_outside_text(name, tmp_path):
    tools = read_pack(name, tmp_path).settings.tools
    reads = {tool: keys.get("labels") for tool, keys in tools.items() if keys.get("kind") == "read"}

    unlabelled = {tool for tool, labels in reads.items() if labels != ["untrusted"]}
    assert reads and unlabelled <= {"get_file_info", "list_allowed_directories"}
