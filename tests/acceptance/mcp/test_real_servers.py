"""The five-minute setup, as `init --mcp` writes it, in front of widely used servers."""

import json
import subprocess
import sys

import pytest

from tests.acceptance.mcp.clients import (
    NEW,
    OLD,
    call_or_repeat,
    code,
    listed,
    operation,
    over_stdio,
    text,
    wire,
)
from tests.support.gateway import EFFECTGATE
from tests.support.programs import program
from tests.support.repository import Repository

pytestmark = pytest.mark.anyio


def protected(folder, server, version):
    """A client with the settings that `init` prints. Only the port is changed, to a free one."""
    config = folder / "effectgate.yaml"
    argv = [*EFFECTGATE, "init", "--config", config, "--json", "--mcp", "--", *server]
    (settings,) = json.loads(subprocess.check_output(argv))["client"]["mcpServers"].values()
    config.write_text(config.read_text().replace("127.0.0.1:8080", "127.0.0.1:0"))
    return over_stdio([settings["command"], *settings["args"]], version, env=settings["env"])


async def assert_same_tools(through, direct):
    tools = await listed(through)
    del tools["effectgate_status"], tools["effectgate_repeat"]
    assert tools == await listed(direct)


async def assert_same_result(through, direct, tool, arguments):
    ours, theirs = [await each.call_tool(tool, arguments) for each in (through, direct)]
    assert (ours.is_error, theirs.is_error) == (False, False)
    assert wire(ours)["content"] == wire(theirs)["content"]
    assert ours.structured_content == theirs.structured_content
    return ours


async def test_an_ordinary_git_session_needs_no_operator(tmp_path):
    repository = tmp_path / "repo"
    git = Repository(repository).git
    server = [sys.executable, "-m", "mcp_server_git", "--repository", repository]
    where, message = {"repo_path": str(repository)}, "--amend $(id)\n\nMore."
    add, commit = {**where, "files": ["notes.txt"]}, {**where, "message": message}

    async with protected(tmp_path, server, NEW) as client, over_stdio(server, OLD) as direct:
        await assert_same_tools(client, direct)
        mistake = await client.call_tool("git_add", add)
        assert (mistake.is_error, operation(mistake)["state"]) == (True, "closed_unverified")
        assert "notes.txt" in mistake.content[1].text
        too_early = await client.call_tool("git_commit", commit)
        assert (too_early.is_error, operation(too_early)["state"]) == (True, "closed_unverified")
        assert "may have happened" in text(too_early) and "safe" not in text(too_early)

        for words in ("one", "two"):
            (repository / "notes.txt").write_text(words)
            assert not (await client.call_tool("git_add", add)).is_error
            staged = await assert_same_result(client, direct, "git_diff_staged", where)
            assert f"+{words}" in text(staged)
        made = await call_or_repeat(client, "git_commit", commit)
        refused = await client.call_tool("git_commit", commit)
        assert (made.is_error, code(refused)) == (False, "possible_duplicate")
        assert refused.content[1] == made.content[0]

        (repository / "notes.txt").write_text("three")
        await client.call_tool("git_add", add)
        assert not operation(await call_or_repeat(client, "git_commit", commit))["replayed"]
        await assert_same_result(client, direct, "git_log", where)
    assert git("log", "--format=%s").splitlines() == ["--amend $(id)"] * 2 + ["Start"]
    assert (git("show", "HEAD~:notes.txt"), git("show", "HEAD:notes.txt")) == ("two", "three")


async def test_the_filesystem_server_looks_the_same_to_an_old_client(tmp_path):
    root = tmp_path / "files"
    root.mkdir()
    (root / "dot.png").write_bytes(b"\x89PNG\r\n\x1a\n" + bytes(range(256)))
    server = [program("node22"), program("mcp-server-filesystem"), root]
    note = {"path": str(root / "a b?$(id).txt")}

    async with protected(tmp_path, server, OLD) as client, over_stdio(server, OLD) as direct:
        await assert_same_tools(client, direct)
        missing = await client.call_tool("read_text_file", note)
        theirs = await direct.call_tool("read_text_file", note)
        assert (missing.is_error, missing.content[1:]) == (True, theirs.content)
        assert missing.content[0].text == "read_text_file answered with an error."

        for words in ("one\r\n", "two é", "one\r\n"):
            written = await client.call_tool("write_file", {**note, "content": words})
            assert written.structured_content == {"content": text(written)}
            assert text(await assert_same_result(client, direct, "read_text_file", note)) == words
        picture = {"path": str(root / "dot.png")}
        shown = await assert_same_result(client, direct, "read_media_file", picture)
        assert shown.content[0].type == "image"
        await assert_same_result(client, direct, "list_directory", {"path": str(root)})
