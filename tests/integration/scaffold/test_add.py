"""`effectgate init --add`: the owner's file survives, and no grant gains an unapproved deletion."""

import json
import stat
from difflib import ndiff
from fnmatch import fnmatchcase

import pytest

from effectgate.config import load_config
from effectgate.config.source.yaml_file import read_yaml

DIGEST = "a" * 64
BY_HAND = f"""\
# Ours.
---
principals:
-   subject: bot   # the only agent
    tenant: acme
    roles: [agent]
    token_sha256: {DIGEST}
grants:
-   subjects: [bot]
    tenant: acme
    tools:
    -   "p*"  # all of ours

# Nothing yet.
services:
targets: {{disk: {{file: {{root: ../.}}}}, }}
tools:
    put:
        kind: read
        call: {{target: disk, path: a}}
        description: |
            # Not a comment.
        # timeout: 5s

# The end.
...
"""


def approvals(config, subject=None):
    """The fewest approvals under which each tool may be called, or None if it may not."""
    grants = [each for each in config.grants if subject in (None, *each.subjects)]
    return {
        tool: min(
            (g.approvals for g in grants if any(fnmatchcase(tool, each) for each in g.tools)),
            default=None,
        )
        for tool in config.tools
    }


def snapshot(folder):
    return {each.name: each.read_bytes() for each in folder.iterdir() if "effectgate" in each.name}


@pytest.fixture
def add(run, server):
    server.offer("drop", annotations={"destructiveHint": True})
    server.offer("purge", annotations={"destructiveHint": True})
    return lambda *words, code=0: run(
        "init", "--add", "--json", "--mcp", "--", *server.command, *words, code=code
    )


@pytest.mark.parametrize("form", ["by hand", "windows", "json"])
def test_the_owners_text_and_tools_stay_as_they_were(add, server, form):
    file = server.config_file
    file.write_text(BY_HAND)
    windows = "\ufeff" + BY_HAND.replace("\n", "\r\n").rstrip()
    before = {"windows": windows, "json": json.dumps(read_yaml(file).data)}.get(form, BY_HAND)
    file.write_bytes(before.encode())
    file.chmod(0o640)
    revision = load_config(file).tools["put"].plan.revision

    made = add()

    config, after = load_config(file), file.read_bytes().decode()
    assert config.tools["put"].plan.revision == revision and made["tokens"] == {}
    free = dict.fromkeys(("put", "server_put", "get", "announce", "exit"), 0)
    assert approvals(config, "bot") == {**free, "drop": 1, "purge": 1}
    assert stat.S_IMODE(file.stat().st_mode) == 0o640
    assert any("Nobody can approve" in each for each in made["notes"])
    if form == "json":
        assert json.loads(after)["tools"].keys() > {"put"}
        return
    lost = [each for each in ndiff(before.splitlines(), after.splitlines()) if each[0] == "-"]
    assert [each.split()[1] for each in lost] == ["-", "targets:"] and "# all of ours" in after
    assert "# timeout: 5s" in after.partition("    get:")[0]
    assert after.count("\r\n") == (after.count("\n") if form == "windows" else 0)


def test_a_generated_wildcard_becomes_a_list_and_the_tokens_stay(run, add, server):
    run("init")
    principals = read_yaml(server.config_file).data["principals"]

    made = add()

    config = load_config(server.config_file)
    assert {name for name, count in approvals(config).items() if count != 0} == {"drop", "purge"}
    assert made["needs_approval"] == ["drop", "purge"] and "in place of `*`" in str(made["notes"])
    assert read_yaml(server.config_file).data["principals"] == principals
    assert run("lock", "--json")["changes"] == [] and config.warnings == ()
    assert "already has this server" in add(code=1)["problems"][0]
    assert "server_2_put" in add("other")["tools"]


def test_an_approval_is_not_promised_in_the_name_of_the_owners_policy(run, add, server):
    run("init")
    with server.config_file.open("a") as file:
        file.write('policy: {server: "http://127.0.0.1:9"}\n')

    assert any("only if that policy follows the grants" in each for each in add()["notes"])


def test_among_several_agents_only_a_wildcards_holder_gains_anything(add, server):
    other = f"- {{subject: guest, tenant: acme, roles: agent, token_sha256: {'b' * 64}}}\ngrants:"
    grant = "- {subjects: guest, tenant: acme, tools: put}\n# Nothing"
    server.config_file.write_text(BY_HAND.replace("grants:", other).replace("# Nothing", grant))

    add()

    config = load_config(server.config_file)
    granted = [
        {name: count for name, count in approvals(config, who).items() if count is not None}
        for who in ("bot", "guest")
    ]
    assert granted == [{"put": 0, "purge": 1}, {"put": 0}]


def test_one_import_that_stands_for_a_list_becomes_one(run, add, server):
    imported = "tools_from:\n  target: a\n  # why\n  prefix: a_\n  defaults: {validation: none}\n"
    command = json.dumps([*server.command, "a"])
    server.config_file.write_text(f"{imported}targets: {{a: {{mcp: {{command: {command}}}}}}}\n")
    run("lock")

    add()

    assert {"a_put", "put"} <= {*load_config(server.config_file).tools}
    assert "# why" in server.config_file.read_text()


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ('"p*"', '"pur*"', "would let purge run without approval"),
        ("    tools:\n", "    tools: &all\n", "no anchor, alias or merge"),
        ("kind: read", "kind: reed", "effectgate.yaml:19"),
    ],
)
def test_a_refusal_changes_nothing(add, server, tmp_path, old, new, said):
    shared = "x-again: *all\n" * ("&" in new)
    server.config_file.write_text(BY_HAND.replace(old, new).replace("# The end.\n", shared))
    before = snapshot(tmp_path)

    assert said in add(code=1)["problems"][0]
    assert snapshot(tmp_path) == before


def test_an_edit_made_meanwhile_is_kept_and_the_other_files_are_put_back(run, server, tmp_path):
    def settings(*start, token):
        program, *arguments = (*start, *server.command, token[:3])
        entry = {"command": program, "args": arguments, "env": {"TOKEN": token}}
        (tmp_path / "client.json").write_text(json.dumps({"mcpServers": {token[:5]: entry}}))
        return "init", "--json", "--from", "client.json"

    private = tmp_path / run(*settings(token="first-secret"))["files"][2]
    before = snapshot(tmp_path), private.read_bytes()
    editing = ("sh", "-c", 'echo "# mine" >> "effectgate.$(echo yaml)"; exec "$@"', "sh")

    refusal = run(*settings(*editing, token="second-secret"), "--add", code=1)

    assert "changed while init was running" in refusal["problems"][0]
    before[0]["effectgate.yaml"] += b"# mine\n" * 2  # once for each start of the server
    assert (snapshot(tmp_path), private.read_bytes()) == before
    run(*settings(token="second-secret"), "--add")
    targets = load_config(server.config_file).targets.values()
    assert [each.settings.env["TOKEN"] for each in targets] == ["first-secret", "second-secret"]


def test_a_second_api_gets_names_and_a_credential_of_its_own(run, tmp_path):
    def describe(host):
        document = {
            "openapi": "3.1.0",
            "servers": [{"url": f"https://{host}.example.com"}],
            "security": [{"key": []}],
            "components": {"securitySchemes": {"key": {"type": "http", "scheme": "bearer"}}},
            "paths": {"/a": {"get": {"operationId": "look"}, "post": {"operationId": host}}},
        }
        (tmp_path / "api.json").write_text(json.dumps(document))
        return "init", "--json", "--openapi", "api.json"

    run(*describe("a"))
    made = run(*describe("b"), "--add")

    env = {"TARGET_API_TOKEN": "a", **dict.fromkeys(made["variables"], "b")}
    config = load_config(tmp_path / "effectgate.yaml", env)
    reached = {name: config.targets[tool.plan.service] for name, tool in config.tools.items()}
    assert {name: each.settings.headers["Authorization"][-1] for name, each in reached.items()} == {
        "look": "a",
        "a": "a",
        "api_2_look": "b",
        "b": "b",
    }
    assert "already has this server" in run(*describe("a"), "--add", code=1)["problems"][0]
