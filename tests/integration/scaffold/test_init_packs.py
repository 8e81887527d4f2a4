"""How `init` gives out packs and approvals, and the table that it ends with."""

import pytest

from effectgate.config import load_config
from effectgate.config.source.lock_file import read_lock
from tests.integration.scaffold.test_add import approvals

HEAD = """
name: %s
version: 1.2.3
description: A store.
adapter: %s
tested_against: {kind: emulator, what: a test}
tools:
"""
STORE = """
  get: {kind: read}
  put:
    known_arguments: [item]
    resend: always
    validation: {probes: [{name: kept, call: {tool: get}, expect: response.text == args.item}]}
    compensate: {tool: drop, arguments: {item: "${args.item}"}}
  drop: {destructive: true, validation: none}
  newer: {validation: none}
"""
API = """
  look: {kind: read, call: {path: /a}}
  save: {call: {method: PUT, path: /a}, resend: always, validation: none}
  remove: {destructive: true, call: {method: DELETE, path: /a}, validation: none}
"""


@pytest.fixture(autouse=True)
def _published(tmp_path_factory, monkeypatch):
    """An installed Python package with a pack for the test server."""
    site = tmp_path_factory.mktemp("site")
    for name, text in {
        "store_pack/__init__.py": "",
        "store_pack/pack.yaml": HEAD % ("store", "mcp") + STORE,
        "store_pack-1.dist-info/METADATA": "Name: store-pack\nVersion: 1\n",
        "store_pack-1.dist-info/entry_points.txt": "[effectgate.packs]\nstore = store_pack\n",
    }.items():
        (site / name).parent.mkdir(exist_ok=True)
        (site / name).write_text(text)
    monkeypatch.syspath_prepend(site)


def test_a_server_gets_its_pack_and_only_its_other_destructive_tools_need_approval(run, server):
    for name in ("drop", "wipe"):
        server.offer(name, annotations={"destructiveHint": True})
    server.offer("tidy", annotations={"readOnlyHint": False})
    server.offer("peek", annotations={"readOnlyHint": True, "destructiveHint": True})
    server.offer("w*")

    made = run("init", "--json", "--mcp", "--", *server.command)

    config = load_config(server.config_file)
    assert {name: count for name, count in approvals(config).items() if count != 0} == {
        "wipe": 1,
        "w*": None,
    }
    assert [probe.name for probe in config.tools["put"].plan.probes] == ["kept"]
    assert read_lock(server.lock_file).packs["store"].version == "1.2.3" and config.warnings == ()
    assert (server.listings, config.targets["server"].settings.sessions) == (1, "shared")
    assert made["summary"] == {
        "mutations": 7,
        "verified": 1,
        "recoverable": 1,
        "neither": 6,
        "reads": 2,
    }


@pytest.mark.parametrize("change", ["lacks a check's tool", "lacks most", "schema", "hint"])
def test_a_server_that_only_resembles_a_packs_does_not_get_it(run, server, change):
    if change == "schema":
        closed = {"type": "object", "additionalProperties": False, "properties": {}}
        server.offer("put", inputSchema=closed)
    elif change == "hint":
        server.offer("get", annotations={"destructiveHint": True})
    elif change == "lacks most":
        server.withdraw("drop")
    else:
        server.withdraw("get")
        server.offer("newer")

    made = run("init", "--json", "--mcp", "--", *server.command)

    assert made["summary"]["verified"] == 0 and read_lock(server.lock_file).packs == {}
    assert {*made["tools"]} == {*server.tools}
    assert any("does not get the `store` pack" in each for each in made["notes"]) == (
        change == "schema"
    )


@pytest.mark.parametrize("more", ["argument", "hint"])
def test_a_namesake_that_can_do_more_than_the_pack_knows_goes_without_it(run, server, more):
    server.offer("newer")
    if more == "argument":
        schema = {"type": "object", "properties": {"item": {}, "append": {"type": "boolean"}}}
        server.offer("put", inputSchema=schema)
    else:
        server.offer("put", annotations={"destructiveHint": True})

    made = run("init", "--json", "--mcp", "--", *server.command)

    config = load_config(server.config_file)
    assert "store" in read_lock(server.lock_file).packs and made["summary"]["recoverable"] == 0
    assert approvals(config)["put"] == (more == "hint")
    assert any(each.endswith("go without: put") for each in made["notes"])


def test_an_undoing_follows_its_tool_to_a_new_name(run, server):
    run("init")
    server.config_file.write_text(server.config_file.read_text().replace("read_note", "drop"))

    run("init", "--add", "--mcp", "--", *server.command)

    assert load_config(server.config_file).tools["put"].compensate.tool == "server_drop"


def test_a_pack_needs_only_a_url_and_its_deletions_need_approval(run, tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/pack.yaml").write_text(HEAD % ("shop", "http") + API)
    command = ["init", "--pack", "./mine", "--config", "gate/a.yaml", "--url"]
    assert "no credentials" in run(*command, "https://me:pw@a.example.com", code=1)

    said = run(*command, "https://a.example.com/")
    assert "already has this server" in run(*command, "https://a.example.com", "--add", code=1)
    run(*command, "https://b.example.com", "--add", "--exclude", "save")

    assert [line.split()[:2] for line in said.splitlines()[-3:]] == [
        ["verified", "0"],
        ["recoverable", "1"],
        ["neither", "1"],
    ]
    config = load_config(tmp_path / "gate/a.yaml", {"SHOP_TOKEN": "a", "SHOP_2_TOKEN": "b"})
    assert approvals(config) == {
        "look": 0,
        "save": 0,
        "remove": 1,
        "shop_2_look": 0,
        "shop_2_remove": 1,
    }
    assert [(each.settings.url, each.settings.headers) for each in config.targets.values()] == [
        (f"https://{host}.example.com", {"Authorization": f"Bearer {host}"}) for host in "ab"
    ]
    assert config.warnings == ()
