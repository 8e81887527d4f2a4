"""The git example, against mcp-server-git and a real repository."""

import pytest

from tests.support.repository import Repository


@pytest.fixture
def gateway(example):
    return example("git", start=False)


@pytest.fixture
def repository(gateway):
    made = Repository(gateway.folder / "repo")
    gateway.start()
    return made


def state(gateway, tool, **arguments):
    return gateway.agent.propose(tool, arguments).json()["state"]


def test_a_session_with_mistakes_in_it_needs_no_operator(gateway, repository):
    message = "--amend $(id)\n\nA second paragraph.\n"
    assert state(gateway, "git_commit", message=message) == "failed"
    (repository.folder / ".gitignore").write_text(".gitignore\n")
    for path in ("notes.txt", "../effectgate.yaml", ".gitignore"):
        assert state(gateway, "git_add", path=path) == "failed"

    for text in ("a draft", "the final text"):
        repository.edit(text)
        assert state(gateway, "git_add", path="notes.txt") == "outcome_verified"
    assert "new file:   notes.txt" in gateway.agent.propose("git_status", {}).json()["result"]
    for _ in range(2):
        assert state(gateway, "git_commit", message=message) == "outcome_verified"

    assert repository.subjects == ["Start", "--amend $(id)"]
    assert repository.git("show", "HEAD:notes.txt") == "the final text"


def test_git_has_the_last_word_on_whether_there_is_a_commit(gateway, repository):
    repository.edit("one")
    repository.git("add", "notes.txt")
    repository.after_each_commit('kill -KILL "$PPID"')  # the hook's parent is the MCP server
    silent = gateway.agent.propose("git_commit", {"message": "Add notes"}).json()
    assert silent["state"] == "outcome_verified"
    assert [each["outcome"] for each in silent["attempts"]] == ["unknown"]
    assert repository.subjects == ["Start", "Add notes"]

    repository.edit("two")
    assert state(gateway, "git_add", path="notes.txt") == "outcome_verified"
    repository.after_each_commit("git reset --quiet HEAD~1")
    undone = gateway.agent.propose("git_commit", {"message": "Add notes"}).json()
    assert "committed successfully" in undone["result"]
    assert undone["state"] == "validation_failed"
    assert repository.subjects == ["Start", "Add notes"]
