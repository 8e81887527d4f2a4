"""Supplied values stay data, or the call is refused before anything is sent."""

from urllib.parse import unquote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from effectgate_adapters import Filled, InvalidCall, Pending, Supplied, adapter_kind, as_text, plain
from tests.integration.adapters.targets import after, supplied

http, command, file, mcp = (adapter_kind(k).prepare for k in ("http", "command", "file", "mcp"))
PENDING = Filled((Pending(),))


def test_a_whole_value_keeps_its_type_and_a_part_becomes_text():
    fields = {"a": supplied([1, None]), "b": [after("n=", 2.0), after("", True)], "c": 1.5}
    assert plain(fields) == {"a": [1, None], "b": ["n=2", "true"], "c": 1.5}


@pytest.mark.parametrize("value", [None, [], {}, float("inf"), "\udc00"])
def test_a_value_with_no_spelling_as_text_is_refused(value):
    with pytest.raises(InvalidCall):
        as_text(value)


@given(st.text() | st.text("./\\%2eEfF?#;"), st.sampled_from(["/a/", "/a/%", "/a/%2", "/a/."]))
def test_a_supplied_value_is_part_of_one_path_segment_or_is_refused(value, prefix):
    try:
        path = http({"path": Filled((prefix, Supplied(value), "/z"))}).path
    except InvalidCall:
        assert {"", ".", ".."} & {*(prefix[3:] + value).replace("\\", "/").split("/")}
    else:
        assert [unquote(part) for part in path.split("/")] == ["", "a", prefix[3:] + value, "z"]
        assert not {".", ".."} & {*unquote(path).split("/")}
        assert not {"?", "#", "\\", ";"} & {*path}


@pytest.mark.parametrize(
    ("prepare", "fields", "field"),
    [
        (http, {"path": after("/a/", "")}, ("path",)),
        (http, {"path": Filled((Supplied(""), "/a"))}, ("path",)),
        (http, {"path": after("/a/", ".")}, ("path",)),
        (http, {"path": after("/a/", "..")}, ("path",)),
        (http, {"path": after("/a/", "../admin")}, ("path",)),
        (http, {"path": after("/a/.", ".")}, ("path",)),
        (http, {"path": after("/a/", None)}, ("path",)),
        (http, {"path": after("/a?b=", "c")}, ("path",)),
        (http, {"path": "//elsewhere/a"}, ("path",)),
        (http, {"path": Filled(("/", Pending(), "/", Supplied("..")))}, ("path",)),
        (http, {"method": supplied("GET")}, ("method",)),
        (http, {"method": PENDING}, ("method",)),
        (http, {"method": "TRACE"}, ("method",)),
        (http, {"method": "GET /x"}, ("method",)),
        (http, {"json": {}}, ("method",)),
        (http, {"method": "POST", "json": {}, "body": ""}, ("body",)),
        (http, {"method": "POST", "body": supplied({})}, ("body",)),
        (http, {"method": "POST", "form": {"m": supplied({"a]b[": 1})}}, ("form", "m")),
        (http, {"method": "POST", "form": {"m": supplied(None)}}, ("form", "m")),
        (http, {"query": {"id": supplied({"$ne": 1})}}, ("query", "id")),
        (http, {"query": {"id": supplied(None)}}, ("query", "id")),
        (http, {"headers": supplied({"X-Admin": "1"})}, ("headers",)),
        (http, {"headers": {"X-A": supplied("a\r\nX-B: b")}}, ("headers", "X-A")),
        (http, {"headers": {"X A": "a"}}, ("headers", "X A")),
        (http, {"headers": {"hOst": "a"}}, ("headers", "hOst")),
        (http, {"headers": {"Content-Length": "0"}}, ("headers", "Content-Length")),
        (http, {"headers": {"Transfer-Encoding": "a"}}, ("headers", "Transfer-Encoding")),
        (command, {}, ("argv",)),
        (command, {"argv": "git status"}, ("argv",)),
        (command, {"argv": supplied(["git"])}, ("argv",)),
        (command, {"argv": [supplied("git")]}, ("argv", 0)),
        (command, {"argv": [after("bin/", "git")]}, ("argv", 0)),
        (command, {"argv": ["git", supplied("--force")]}, ("argv", 1)),
        (command, {"argv": ["git", supplied(-1)]}, ("argv", 1)),
        (command, {"argv": ["git", supplied(["a", "--", "-f"])]}, ("argv", 1)),
        (command, {"argv": ["git", Filled((Supplied(""), "-f"))]}, ("argv", 1)),
        (command, {"argv": ["git", Filled(("", Supplied("-f")))]}, ("argv", 1)),
        (command, {"argv": ["git", after("-", "-"), supplied("-f")]}, ("argv", 2)),
        (command, {"argv": ["git", supplied("a\0b")]}, ("argv", 1)),
        (command, {"argv": ["git", supplied([["a"]])]}, ("argv", 1)),
        (file, {}, ("path",)),
        (file, {"path": supplied("..")}, ("path",)),
        (file, {"path": after("a/", "../../b")}, ("path",)),
        (file, {"path": after("a/", "")}, ("path",)),
        (file, {"path": supplied("/a")}, ("path",)),
        (file, {"path": supplied("a\0")}, ("path",)),
        (mcp, {}, ("tool",)),
        (mcp, {"tool": supplied("drop")}, ("tool",)),
        (mcp, {"tool": after("git_", "reset")}, ("tool",)),
        (mcp, {"tool": "t", "arguments": supplied([])}, ("arguments",)),
    ],
)
def test_a_call_that_would_not_stay_data_is_refused_at_its_key(prepare, fields, field):
    with pytest.raises(InvalidCall) as refusal:
        prepare(fields)
    assert refusal.value.field == field


def test_a_list_splices_into_argv_and_dashes_are_data_once_options_end():
    argv = [
        "git",
        after("--message=", "-m"),
        supplied(["a", 2]),
        supplied([]),
        "--",
        supplied("-f"),
    ]
    assert command({"argv": argv}).argv == ("git", "--message=-m", "a", "2", "--", "-f")


def test_a_form_nests_with_brackets():
    form = {"meta": supplied({"k&": "a=b"}), "items": [{"n": 1}, {"n": True}], "own[x]": "y z"}
    assert (
        http({"method": "POST", "form": form}).body
        == b"meta[k%26]=a%3Db&items[0][n]=1&items[1][n]=true&own[x]=y%20z"
    )


def test_keys_are_sent_in_the_order_given():
    flat = supplied({"score": -1.0, "name": 1})
    nested = {"sort": flat, "limit": 5}

    assert http({"query": flat}).query == (("score", "-1"), ("name", "1"))
    assert http({"method": "PUT", "form": nested}).body == b"sort[score]=-1&sort[name]=1&limit=5"
    as_json = '{"sort": {"score": -1, "name": 1}, "limit": 5}'
    assert http({"method": "PUT", "json": nested}).body.decode() == as_json.replace(" ", "")
    assert mcp({"tool": "t", "arguments": nested}).arguments_json == as_json


@pytest.mark.parametrize("key", ["json", "form", "query", "path", "body"])
def test_a_whole_key_may_be_pending(key):
    assert http({"method": "PUT", key: PENDING}).method == "PUT"
