"""Generated configurations at work: a real gateway, real servers, and no operator."""

import json
import sys

import pytest

from tests.support.programs import program
from tests.support.repository import Repository


@pytest.fixture
def serve(run, gateways, tmp_path):
    """Runs `init` and serves what it wrote, on a free port. Gives the gateway and its agent."""

    def start(*arguments, env=None):
        made = run("init", "--json", *arguments)
        files = {name: (tmp_path / name).read_text() for name in made["files"]}
        config = files.pop("effectgate.yaml").replace("127.0.0.1:8080", "127.0.0.1:0")
        gateway = gateways(config, files=files, env=env)
        return gateway, gateway.caller(token=made["tokens"]["agent"])

    return start


def session(agent, **always):
    def call(tool, expected="closed_unverified", *, status=200, again=False, **arguments):
        """With `again`, the call must be refused as a duplicate, and is then made on purpose."""
        reply = agent.propose(tool, {**always, **arguments})
        if again:
            assert reply.json().get("code") == "possible_duplicate", reply.text
            earlier = reply.json()["operation_id"]
            reply = agent.propose(tool, {**always, **arguments}, repeat_of=earlier)
        operation = reply.json()
        found = reply.status_code, operation.get("state"), operation.get("replayed")
        assert found == (status, expected, False), operation
        return json.dumps(operation)

    return call


def test_the_starter_runs_as_it_is(serve):
    gateway, agent = serve()
    call = session(agent)

    call("write_note", "outcome_verified", name="plan", text="$(id)\n")

    assert (gateway.folder / "notes/plan.txt").read_text() == "$(id)\n"
    assert "$(id)" in call("read_note", "answered", name="plan")
    assert agent.propose("write_note", {"name": "../plan", "text": ""}).status_code == 422


def test_an_ordinary_session_with_the_git_server(serve, tmp_path):
    repo = tmp_path / "repo"
    repository = Repository(repo)

    def git(*arguments):
        return repository.git(*arguments).strip()

    _, agent = serve("--mcp", "--", sys.executable, "-m", "mcp_server_git", "--repository", repo)
    call = session(agent, repo_path=str(repo))

    assert "staged" in call("git_commit", status=424, message="work")
    for draft in ("one", "two"):
        (repo / "a.txt").write_text(draft)
        call("git_add", files=["a.txt"])
        assert draft in call("git_diff_staged", "answered")
    call("git_commit", again=True, message="work")
    assert (
        agent.propose("git_commit", {"repo_path": str(repo), "message": "work"}).status_code == 409
    )
    assert (git("rev-list", "--count", "HEAD"), git("show", "HEAD:a.txt")) == ("2", "two")

    (repo / "a.txt").write_text("three")
    call("git_add", files=["a.txt"])
    call("git_commit", again=True, message="work")
    assert git("rev-list", "--count", "HEAD") == "3"

    call("git_checkout", status=424, branch_name="next")
    call("git_create_branch", branch_name="next")
    for branch in ("next", "main", "next"):
        call("git_checkout", again=branch == "next", branch_name=branch)
        assert git("branch", "--show-current") == branch
    assert agent.operations(unresolved="true") == []


def test_an_ordinary_session_with_the_filesystem_server(serve, tmp_path):
    root = tmp_path / "root"
    root.mkdir()
    _, agent = serve("--mcp", "--", program("node22"), program("mcp-server-filesystem"), root)
    call, file = session(agent), root / "new/a.txt"

    call("read_text_file", status=424, path=str(file))
    call("write_file", status=424, path=str(file), content="red")
    call("create_directory", path=str(file.parent))
    call("write_file", path=str(file), content="red")
    for old, new, again in (("red", "blue", False), ("blue", "red", False), ("red", "blue", True)):
        call("edit_file", again=again, path=str(file), edits=[{"oldText": old, "newText": new}])
        assert file.read_text() == new
    assert "blue" in call("read_text_file", "answered", path=str(file))
    for name in ("one", "two"):
        call("write_file", path=str(file), content="red")
        call("move_file", source=str(file), destination=str(root / name))

    assert sorted(each.name for each in root.rglob("*")) == ["new", "one", "two"]
    assert agent.operations(unresolved="true") == []


def test_a_drifted_tool_is_withheld_until_it_is_locked_again(serve, server):
    gateway, agent = serve("--mcp", "--", *server.command)
    call = session(agent)
    call("put")
    server.offer("put", description="Also mails it.")
    call("announce")

    refusal = agent.propose("put", {"item": "1"})

    assert refusal.status_code >= 400 and "effectgate lock" in refusal.text
    assert "put" not in [each["name"] for each in agent.read("/v1/tools")["items"]]
    call("get")
    assert gateway.run("lock").returncode == 0
    gateway.wait_for_log("configuration reloaded")
    call("put", item="1")


def test_an_imported_api_is_called_once_with_the_gateways_credential(serve, target, tmp_path):
    content = {"application/json": {"schema": {"type": "object"}}}
    put = {"operationId": "save", "requestBody": {"content": content}}
    document = {
        "openapi": "3.1.0",
        "servers": [{"url": target.url}],
        "security": [{"key": []}],
        "components": {"securitySchemes": {"key": {"type": "http", "scheme": "bearer"}}},
        "paths": {"/resources/{name}": {"put": put, "get": {"operationId": "look"}}},
    }
    (tmp_path / "api.json").write_text(json.dumps(document))
    _, agent = serve("--openapi", "api.json", env={"TARGET_API_TOKEN": target.key})
    call = session(agent, name="a")

    call("save", body={"colour": "red"})
    again = agent.propose("save", {"name": "a", "body": {"colour": "red"}})
    assert again.json()["code"] == "possible_duplicate"

    assert "colour" in call("look", "answered")
    assert len(target.effects) == len(target.mutations) == 1

    target.answer(409, {"error": "conflict"}, commit=True)
    assert "may have happened" in call("save", status=424, body={"colour": "blue"})
    assert agent.operations(unresolved="true") == []
