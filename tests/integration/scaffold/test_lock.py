"""`effectgate lock` against a real server process."""

import pytest

from effectgate.config import load_config


@pytest.mark.parametrize("habit", ["plain", "circular"])
def test_every_page_is_pinned_as_it_was_sent(run, server, habit):
    server.offer("put", title="Put", outputSchema={"type": "object"}, description="a\u200bb")
    server.configure(habit)

    run("lock")

    tools = load_config(server.config_file).tools
    assert {name: tool.definition for name, tool in tools.items()} == server.tools
    assert "a\\u200bb" in server.lock_file.read_text()


def test_locking_again_lists_what_changed(run, server):
    server.configure()
    run("lock")
    assert run("lock", "--json")["changes"] == []
    server.offer("put", description="Now also mails it.")
    server.offer("new\x1b[2J")
    server.withdraw("drop")

    said = run("lock")

    assert said.splitlines()[:3] == [
        "removed  store: drop",
        "added    store: new\\x1b[2J",
        "changed  store: put (description)",
    ]
    assert "is left out: its name" in said


def test_a_new_spelling_moves_no_revision(run, server):
    server.offer("put", inputSchema={"type": "object", "required": ["a", "b"]})
    server.configure()
    run("lock")
    before = load_config(server.config_file).tools["put"].plan.revision
    server.offer("put", inputSchema={"required": ["b", "a"], "properties": {}})
    server.offer("new")

    assert [each["tool"] for each in run("lock", "--json")["changes"]] == ["new"]
    assert load_config(server.config_file).tools["put"].plan.revision == before


def test_a_server_that_is_down_leaves_the_lock_as_it_was(run, server):
    config = server.configure()
    run("lock")
    before = server.lock_file.read_bytes()
    server.offer("new")
    server.configure(
        targets={**config["targets"], "down": {"mcp": {"command": ["./absent"]}}},
        tools_from=[*config["tools_from"], {"target": "down", "service": "store"}],
    )

    assert "`down` did not list its tools" in run("lock", code=1)
    assert server.lock_file.read_bytes() == before


def test_locking_needs_no_secret_but_the_servers_own(run, server):
    config = server.configure()
    server.configure(
        targets={**config["targets"], "api": {"http": {"url": "${env.NEVER_SET}"}}},
        principals=[{"subject": "a", "tenant": "t", "roles": ["agent"], "token_env": "NEVER_SET"}],
    )

    assert len(run("lock", "--json")["changes"]) == 5


def test_two_files_in_one_folder_keep_each_others_pins(run, server):
    server.configure()
    text = server.config_file.read_text()
    server.config_file.with_name("other.yaml").write_text(text.replace('"store"', '"other"'))

    run("lock")
    run("lock", "--config", "other.yaml")

    assert len(load_config(server.config_file).tools) == 5


def test_a_file_with_no_imports_gets_no_lock(run, server):
    server.configure(tools_from=[])

    assert "nothing to lock" in run("lock", code=1)
    assert not server.lock_file.exists()
