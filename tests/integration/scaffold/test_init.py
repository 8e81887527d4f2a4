"""`effectgate init` and `check`, as far as they can be judged without a gateway."""

import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from effectgate.config import load_config
from effectgate.config.source.yaml_file import read_yaml
from effectgate.identity.tokens import token_sha256
from effectgate.scaffold.yaml_writing import Comment, yaml_text

HOSTILE = "a: b\n#c ${env.HOME} &d *e \u2028\x85\"'\\ \x1b[2J"
TEXT = st.text() | st.sampled_from([HOSTILE, "<<", "null", "1e3", "010", "", "- a", "k" * 1100])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e300, 1e300) | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=8,
)


@given(VALUES, TEXT)
def test_whatever_is_written_reads_back_and_a_comment_adds_nothing(tmp_path_factory, value, note):
    path = tmp_path_factory.getbasetemp() / "written.yaml"
    path.write_bytes(yaml_text({"a": {Comment(note): {"b": value}, "c": value}}).encode())

    assert read_yaml(path).data == {"a": {"c": value}}


def test_tokens_are_fresh_and_only_their_hashes_are_saved(run, tmp_path):
    first, second = run("init", "--json"), run("init", "--json", "--config", "new/gate.yaml")
    text = (tmp_path / "effectgate.yaml").read_text()

    assert len({*first["tokens"].values(), *second["tokens"].values()}) == 4
    for token in first["tokens"].values():
        assert token not in text and token_sha256(token) in text
    client = second["client"]["mcpServers"]["notes"]
    assert client["env"] == {
        "EFFECTGATE_TOKEN": second["tokens"]["agent"],
        "XDG_STATE_HOME": os.environ["XDG_STATE_HOME"],
    }
    assert client["args"][-1] == str(tmp_path / "new/gate.yaml")


@pytest.mark.parametrize("name", ["effectgate.yaml", "effectgate.lock"])
def test_no_file_is_replaced(run, server, tmp_path, name):
    (tmp_path / name).write_text("mine")

    assert "already exists" in run("init", "--mcp", "--", *server.command, code=1)
    assert [each.read_text() for each in tmp_path.glob("effectgate.*")] == ["mine"]


@pytest.mark.parametrize(
    ("arguments", "code", "said"),
    [
        (["--mcp"], 2, "for an MCP server"),
        (["--", "server"], 2, "for an MCP server"),
        (["--mcp", "--openapi", "a.yaml", "--", "server"], 2, "not both"),
        (["--mcp", "--", "./absent"], 1, "did not list its tools"),
        (["--mcp", "--", ""], 1, "did not list its tools"),
        (["--mcp", "--env", "NEVER_SET", "--", "server"], 1, "is not set"),
        (["--mcp", "--env", "A=b", "--", "server"], 1, "never its value"),
        (["--mcp", "--allow", "all", "--", "server"], 2, "takes sampling or roots"),
        (["--allow", "roots"], 2, "is for MCP servers"),
        (["--openapi", "absent.yaml"], 1, "cannot read the file"),
    ],
)
def test_a_start_that_fails_says_why_and_writes_nothing(run, tmp_path, arguments, code, said):
    assert said in run("init", *arguments, code=code)
    assert list(tmp_path.iterdir()) == []


def test_a_servers_text_stays_data(run, server):
    names = ["${env.HOME}", "a: b #c", "*", "[x", "<<"]
    for name in (*names, "effectgate_status", "two\nlines"):
        server.offer(name, description=HOSTILE)
    server.offer("broken", inputSchema={"type": "object", "$ref": "other.json"})
    server.offer("[x", inputSchema={"type": "object", "required": ["path"], "properties": {}})

    made = run("init", "--json", "--mcp", "--", *server.command, HOSTILE)

    config = load_config(server.config_file)
    assert set(config.tools) == {*names, "put", "get", "drop", "announce", "exit"}
    assert len(made["left_out"]) == 3
    assert config.tools["*"].description == HOSTILE
    assert config.targets["server"].settings.command[-1] == HOSTILE
    for name in names:
        assert config.tools[name].plan.steps[0].call.prepare({"args": {}}).request.tool == name


def test_a_server_gets_the_named_variables_and_the_file_does_not(run, server, monkeypatch):
    monkeypatch.setenv("STORE_KEY", "store-secret")
    needy = ["sh", "-c", 'test "$STORE_KEY" && exec "$@"', "sh", *server.command]
    assert "--env" in run("init", "--mcp", "--", *needy, code=1)

    said = run("init", "--mcp", "--env", "STORE_KEY", "--", *needy)

    assert "store-secret" not in said + server.config_file.read_text()
    assert run("lock", "--json")["ok"]


def test_an_unlabelled_tool_is_a_guarded_mutation(run, server):
    run("init", "--mcp", "--", *server.command)

    put = load_config(server.config_file, os.environ).tools["put"]
    assert (put.plan.kind, put.repeat_window_ms) == ("mutation", 300_000)
    assert put.plan.steps[0].resend == "never"


def test_a_servers_word_never_makes_a_read_or_a_rejection(run, server):
    server.offer("get", annotations={"readOnlyHint": True})
    run("init", "--mcp", "--", *server.command)

    report, said = run("check", "--json"), run("check")

    tools = {each["tool"]: each for each in report["tools"]}
    assert (tools["get"]["kind"], tools["get"]["hinted_read"]) == ("mutation", True)
    assert (tools["put"]["steps"][0]["rejected_when"], report["warnings"]) == ([], [])
    assert "get (hinted read" in said and "  error         closed unverified" in said
    server.config_file.write_text(server.config_file.read_text().replace(": close", ": hold"))
    assert "  error         its outcome is unknown" in run("check")


@pytest.mark.parametrize(
    ("now", "before", "advice"),
    [
        ("    on_error: close", "    rejected_when: response.is_error", "`on_error: close`"),
        ("    repeat_window:", "    rejected_when: (response.is_error == true)\n", "on_error"),
        ("      timeout:", "      rejected_when: response.is_error\n", "on_error"),
        ("    on_error:", "    rejected_when: response.is_error && response.text == 'no'\n", None),
        ("    kind: hinted_read", "    kind: read", None),
        (
            "    kind: hinted_read",
            "    # REVIEW: the server says that it changes nothing.\n    kind: read",
            "`kind: hinted_read`",
        ),
    ],
)
def test_check_names_what_an_earlier_init_wrote(run, server, now, before, advice):
    server.offer("get", annotations={"readOnlyHint": True})
    run("init", "--mcp", "--", *server.command)
    head, _, tail = server.config_file.read_text().partition(now)
    server.config_file.write_text(head + before + now * before.endswith("\n") + tail)
    line = (head + before.rstrip()).count("\n") + 1

    warnings = run("check", "--json")["warnings"]

    assert [(each.split()[0], advice in each) for each in warnings] == (
        [(f"effectgate.yaml:{line}:", True)] if advice else []
    )


def test_check_tells_each_tools_guarantees_and_the_warnings(run, tmp_path):
    run("init")
    file = tmp_path / "effectgate.yaml"
    file.write_text(file.read_text().replace('tools: ["*"]', "tools: [write_not]"))

    report, said = run("check", "--json"), run("check")

    assert [(each["tool"], each["verifiable"]) for each in report["tools"]] == [
        ("write_note", True),
        ("read_note", False),
    ]
    assert "did you mean `write_note`" in report["warnings"][0]
    assert "lost reply    sent again" in said and "warning: effectgate.yaml:" in said
    assert "\nNo grant names: write_note, read_note\n" in said

    file.write_text(file.read_text().replace("[write_not]", "[write_note], approvals: 1"))
    assert "names: read_note\nEvery grant asks for approval of: write_note\n" in run("check")


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("tols: {}", "did you mean `tools`"),
        ("policy: {bundle: effectgate.yaml}", "effectgate.yaml"),
        ("policy: {shadow: {bundle: effectgate.yaml}}", "effectgate.yaml"),
        ("targets: {a: {tls: {host: h, ca_file: effectgate.yaml}}}", "targets.a: ca_file"),
    ],
)
def test_check_fails_where_serve_would(run, tmp_path, text, said):
    (tmp_path / "effectgate.yaml").write_text(text)

    report = run("check", "--json", code=1)

    assert not report["ok"] and said in report["problems"][0]


def test_check_wants_secrets_unless_told_otherwise(run, tmp_path):
    (tmp_path / "effectgate.yaml").write_text("targets: {a: {http: {url: '${env.NEVER_SET}'}}}")

    assert "NEVER_SET is not set" in run("check", code=1)
    assert "is valid" in run("check", "--no-secrets")
