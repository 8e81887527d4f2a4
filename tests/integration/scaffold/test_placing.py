"""`init --mcp` keeps the gateway's files out of whatever its server is given."""

import asyncio
import json
import re
import sys
from pathlib import Path

import pytest

from effectgate.config import load_config
from effectgate.config.checks.served_folders import holder, run_in, served_paths
from tests.acceptance.mcp.clients import OLD, over_stdio, text
from tests.support.repository import Repository

PATH_TOOL = {"name": "save", "inputSchema": {"properties": {"path": {}}}}
GIT_SERVER = [sys.executable, "-m", "mcp_server_git", "--repository", "."]


@pytest.fixture
def tree(run, tmp_path, monkeypatch):
    """The current folder: a repository, with a folder `sub`, a link to it, and a home beside it."""
    repository = Repository(tmp_path / "tree")
    (repository.folder / "sub").mkdir()
    (tmp_path / "link").symlink_to(repository.folder)
    (tmp_path / "home").mkdir()
    monkeypatch.chdir(repository.folder)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    return repository


def files_in(tree):
    return tree.git("status", "--porcelain", "--ignored").splitlines()


@pytest.mark.parametrize(
    ("command", "tools", "is_served"),
    [
        (["s", "--repository", "."], [], True),
        (["s", "--repository=.."], [], True),
        (["s", "-r."], [], True),
        (["s", "sub", "../link/"], [], True),
        (["s", "--roots=sub,TREE"], [], True),
        (["s", "--root", "~/../tree"], [], True),
        (["s", "file://TREE"], [], True),
        (["s", "/"], [], True),
        (["s", "effectgate.yaml"], [], True),
        (["docker", "run", "-v", "TREE:/absent:rw", "image"], [], True),
        (["docker", "run", "--mount", "type=bind,src=TREE,dst=/absent"], [], True),
        (["sh", "-ec", 'exec s "$PWD"; true'], [], True),
        (["mcp-server-git", "--repository", "sub"], [], True),
        (["mcp-server-git"], [], True),
        (["s"], [PATH_TOOL], True),
        (["s"], [], False),
        (["s", "sub"], [PATH_TOOL], False),
        (["s", "TREE-other", "", "https://example.com/", "sqlite:///", "x" * 5000], [], False),
        (["python", "-c", "print(1 / 2)", "~nobody-here"], [], False),
        (run_in(Path("sub"), ["s", "."]), [], False),
    ],
)
def test_a_served_folder_is_recognised_however_it_is_written(tree, command, tools, is_served):
    command = [each.replace("TREE", str(tree.folder)) for each in command]
    served = served_paths(command, tree.folder, {"HOME": str(tree.folder.parent / "home")}, tools)
    assert bool(holder(served, Path("effectgate.yaml"))) == is_served


@pytest.mark.anyio
async def test_init_inside_a_repository_leaves_nothing_for_the_agent_to_stage(run, tree):
    made = await asyncio.to_thread(run, "init", "--json", "--mcp", "--", *GIT_SERVER)
    config, settings = Path(made["files"][0]), made["client"]["mcpServers"]["git"]
    config.write_text(config.read_text().replace("127.0.0.1:8080", "127.0.0.1:0"))
    tree.edit("work")

    argv, env = [settings["command"], *settings["args"]], settings["env"]
    async with over_stdio(argv, OLD, env=env, cwd="/") as client:
        await client.call_tool("git_add", {"repo_path": ".", "files": ["."]})
        staged = await client.call_tool("git_diff_staged", {"repo_path": "."})

    assert "+work" in text(staged) and files_in(tree) == ["A  notes.txt"]
    assert config.with_name("effectgate.db").exists()
    assert load_config(config).warnings == ()


@pytest.mark.parametrize(
    "config", ["effectgate.yaml", "new/a.yaml", "../link/a.yaml", "out/a.yaml"]
)
def test_a_chosen_file_in_the_tree_is_refused_with_a_cure_that_works(run, tree, server, config):
    (tree.folder / "out").symlink_to(tree.folder.parent / "home")
    command = ["--mcp", "--", *server.command, tree.folder]

    said = run("init", "--config", config, *command, code=1)

    assert files_in(tree) == ["?? out"] and not (tree.folder / "new").exists()
    advice = re.search(r"such as --config (\S+)", said)[1]
    assert run("init", "--json", "--config", advice, *command)["files"][0] == advice


def test_a_relative_folder_is_never_taken_for_the_configurations_own(run, tree, server):
    said = run("init", "--config", "../gate/a.yaml", "--mcp", "--", *server.command, ".")

    assert f"The server runs in {tree.folder}." in said
    assert run("lock", "--json", "--config", "../gate/a.yaml")["ok"]


def test_a_server_that_takes_any_path_is_kept_from_the_configuration(run, tree, server):
    server.offer("put", inputSchema=PATH_TOOL["inputSchema"] | {"type": "object"})

    made = run("init", "--json", "--mcp", "--", *server.command)

    assert Path(made["files"][0]).is_relative_to(tree.folder.parent / "home/.config/effectgate")
    assert files_in(tree) == []
    assert "already exists" in run("init", "--mcp", "--", *server.command, code=1)


def test_check_and_lock_find_what_init_put_elsewhere_and_start_no_planted_server(run, tree, server):
    config = run("init", "--json", "--mcp", "--", *server.command, ".")["files"][0]
    server.offer("new")

    assert f"{config} is valid" in run("check")
    assert "added    server: new" in run("lock") and files_in(tree) == []
    assert "does not exist" in run("check", "--config", "effectgate.yaml", code=1)

    planted = {"targets": {"a": {"mcp": {"command": ["touch", "started"]}}}}
    Path("effectgate.yaml").write_text(json.dumps({**planted, "tools_from": [{"target": "a"}]}))
    assert f"give --config {config}, or" in run("lock", code=1)
    assert f"give --config {config}" in run("check", code=1)
    assert files_in(tree) == ["?? effectgate.yaml"]


@pytest.mark.parametrize("command", [["python", "-m", "sub"], ["uv", "run", "sub"]])
def test_the_servers_own_package_is_not_the_folder_that_it_is_given(tree, command):
    (tree.folder / "sub/__init__.py").touch()
    served = served_paths(command, tree.folder, {}, [PATH_TOOL])
    assert holder(served, Path("effectgate.yaml"))


def test_a_folder_that_holds_the_keys_is_not_served(run, tree, server, monkeypatch, tmp_path):
    monkeypatch.delenv("XDG_STATE_HOME")
    command = ["--mcp", "--", *server.command, "~"]

    assert "could reach the gateway's keys" in run("init", *command, code=1)

    assert files_in(tree) == list((tmp_path / "home").iterdir()) == []
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    made = run("init", "--json", "--config", tmp_path / "gate/a.yaml", *command)
    assert made["client"]["mcpServers"]["server"]["env"]["XDG_STATE_HOME"] == str(
        tmp_path / "state"
    )


def test_check_names_a_configuration_that_its_own_server_is_given(run, server):
    server.configure(".")
    run("lock")

    (warning,) = run("check", "--json")["warnings"]

    assert "targets.store.mcp.command: this server is given a folder that holds" in warning
