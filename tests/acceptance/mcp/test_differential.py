"""Random sessions against real servers, once directly and once through what `init` generates.

The agent means every call, so it repeats on purpose when it is told how. Each call must then fail
or succeed as it does directly, with the same answer, and leave the server in the same state.
For more sessions, set DIFFERENTIAL_SEEDS to their number, and pass `-s` for the counts.
"""

import os
import random
import re
import sys
from collections import Counter

import pytest

from tests.acceptance.mcp.clients import NEW, OLD, call_or_repeat, operation, over_stdio, text
from tests.acceptance.mcp.test_real_servers import protected
from tests.support.programs import program
from tests.support.repository import Repository

pytestmark = pytest.mark.anyio

SEEDS = int(os.environ.get("DIFFERENTIAL_SEEDS", "2"))
CALLS = 40
WORDS = ("red", "blue", "green")


class Git:
    """Each session has a repository of its own, under one server."""

    def __init__(self, root):
        self.root = root
        self.command = [sys.executable, "-m", "mcp_server_git", "--repository", root]
        Repository(root)

    def begin(self, seed):
        self._repository = Repository(self.root / str(seed))

    def call(self, choose):
        self._repository.edit(choose(WORDS))  # as the agent's editor would
        tool, arguments = choose(
            [
                *[("git_add", {"files": [choose(["notes.txt", ".", "absent"])]})] * 3,
                *[("git_commit", {"message": choose(WORDS[:2])})] * 3,
                ("git_create_branch", {"branch_name": choose(WORDS[:2])}),
                ("git_checkout", {"branch_name": choose(["main", *WORDS])}),
                ("git_reset", {}),
                ("git_diff_staged", {}),
                ("git_status", {}),
                ("git_show", {"revision": choose(["HEAD:notes.txt", "absent"])}),
            ]
        )
        return tool, {"repo_path": str(self._repository.folder), **arguments}

    def state(self):
        git = self._repository.git
        branches = git("branch", "--format=%(refname:short)").split()
        logs = {each: git("log", "--format=%s %T", each) for each in branches}
        return logs, git("status", "--porcelain", "--branch"), git("ls-files", "--stage")


class Filesystem:
    def __init__(self, root):
        self.root = root
        self.command = [program("node22"), program("mcp-server-filesystem"), root]
        root.mkdir()

    def begin(self, seed):
        self._folder = self.root / str(seed)
        self._folder.mkdir()

    def call(self, choose):
        path, other = (str(self._folder / choose(["a", "b", "sub/c"])) for _ in "12")
        edit = {"oldText": choose(WORDS[:2]), "newText": choose(["red", "blue", "red red"])}
        return choose(
            [
                *[("write_file", {"path": path, "content": choose(WORDS[:2])})] * 2,
                *[("edit_file", {"path": path, "edits": [edit]})] * 3,
                *[("move_file", {"source": path, "destination": other})] * 2,
                ("create_directory", {"path": str(self._folder / "sub")}),
                ("read_text_file", {"path": path}),
                ("list_directory", {"path": str(self._folder)}),
            ]
        )

    def state(self):
        return {
            each.relative_to(self._folder): each.is_file() and each.read_text()
            for each in self._folder.rglob("*")
        }


class Memory:
    """Its one graph starts each session empty, and each session has names of its own."""

    def __init__(self, root):
        self.root, self._file = root, root / "memory.jsonl"
        server = [program("node22"), program("mcp-server-memory")]
        self.command = ["env", f"MEMORY_FILE_PATH={self._file}", *server]
        root.mkdir()

    def begin(self, seed):
        self._names = [f"ada-{seed}", f"bob-{seed}"]
        self._file.write_text("")

    def call(self, choose):
        name, other, words = choose(self._names), choose(self._names), [choose(WORDS[:2])]
        entity = {"name": name, "entityType": "person", "observations": words}
        relations = {"relations": [{"from": name, "to": other, "relationType": "knows"}]}
        added = {"observations": [{"entityName": name, "contents": words}]}
        removed = {"deletions": [{"entityName": name, "observations": words}]}
        return choose(
            [
                *[("create_entities", {"entities": [entity]})] * 2,
                *[("add_observations", added)] * 2,
                ("create_relations", relations),
                ("delete_entities", {"entityNames": [name]}),
                ("delete_observations", removed),
                ("delete_relations", relations),
                ("read_graph", {}),
                ("open_nodes", {"names": [name]}),
            ]
        )

    def state(self):
        return self._file.read_text()


async def session(world, client, seed):
    """Each call with its result, and the state that they leave."""
    world.begin(seed)
    choose, made = random.Random(seed).choice, []
    for _ in range(CALLS):
        tool, arguments = world.call(choose)
        made.append((tool, await call_or_repeat(client, tool, arguments)))
    return made, world.state()


def comparable(world, said):
    """Without what differs from run to run: the folder, and the hash of a commit."""
    return re.sub(r"\b[0-9a-f]{40}\b", "HASH", said.replace(str(world.root), "ROOT"))


@pytest.mark.parametrize(("kind", "version"), [(Git, NEW), (Filesystem, OLD), (Memory, NEW)])
async def test_a_session_through_the_gateway_ends_as_it_does_directly(tmp_path, kind, version):
    plain, guarded, counts = kind(tmp_path / "plain"), kind(tmp_path / "guarded"), Counter()
    async with (
        over_stdio(plain.command, OLD) as direct,
        protected(tmp_path, guarded.command, version) as through,
    ):
        for seed in range(SEEDS):
            expected, expected_state = await session(plain, direct, seed)
            made, state = await session(guarded, through, seed)
            for (tool, theirs), (_, ours) in zip(expected, made, strict=True):
                assert ours.is_error == theirs.is_error, (seed, tool, text(ours))
                shown, said = operation(ours), comparable(plain, text(theirs))
                if ours.is_error:  # the gateway's own account comes first
                    assert comparable(guarded, text(ours)).endswith(said), (seed, tool)
                else:
                    assert comparable(guarded, text(ours)) == said, (seed, tool)
                assert shown["terminal"] and not shown["replayed"], (seed, tool)
                counts.update(
                    calls=1,
                    errors=int(ours.is_error),
                    reads=int(shown["state"] == "answered"),
                    repeats=int(shown["repeat_of"] is not None),
                )
            assert state == expected_state, seed
    print(kind.__name__, SEEDS, "sessions:", dict(counts))
    assert min(counts.values()) > 0, counts
