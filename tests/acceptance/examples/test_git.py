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
    for path in ("notes.txt", "../effectgate.yaml"):
        assert state(gateway, "git_add", path=path) == "failed"

    for text in ("a draft", "the final text"):
        repository.edit(text)
        assert state(gateway, "git_add", path="notes.txt") == "outcome_verified"
    assert "new file:   notes.txt" in gateway.agent.propose("git_status", {}).json()["result"]
    for _ in range(2):
        commit = gateway.agent.propose("git_commit", {"message": message}, key="the-commit")
        assert commit.json()["state"] == "outcome_verified"

    assert repository.subjects == ["Start", "--amend $(id)"]
    assert repository.git("show", "HEAD:notes.txt") == "the final text"


def test_an_error_after_staging_is_not_called_a_failure(gateway, repository):
    tracked = repository.folder / "build/kept.txt"
    tracked.parent.mkdir()
    tracked.write_text("one")
    repository.git("add", "build")
    (repository.folder / ".gitignore").write_text("build\n")
    tracked.write_text("two")

    answer = gateway.agent.propose("git_add", {"path": "build"}, wait=0)
    ended = gateway.agent.wait_until(answer, lambda op: op["terminal"] or op["handoff"])
    assert "are ignored by" in str(ended["attempts"][0]["reply"])
    assert repository.git("show", ":build/kept.txt") == "two"
    assert ended["state"] == "closed_unverified"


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
