"""Whatever an imported schema admits reaches a real FastAPI server as OpenAPI says it is written.

FastAPI parses the default styles itself, and its own document is what is imported. For the other
styles a route hands back what it got, which is compared with the specification's table.
"""

import json
import socket
import threading
from typing import Annotated
from urllib.parse import quote

import pytest
import uvicorn
from fastapi import FastAPI, Form, Header, Query, Request
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, Field, WithJsonSchema

from effectgate.config.source.yaml_file import read_yaml
from effectgate.scaffold.from_openapi import openapi_draft
from effectgate.scaffold.generating import generate
from tests.support.configs import base_config, grant
from tests.support.gateway import Gateway

Id = Annotated[int, WithJsonSchema({"type": "integer", "format": "int64"})]
BIG = 2**53 + 1

app = FastAPI()
received = []


class Node(BaseModel, strict=True):  # so a string of digits would be refused
    id: Id
    label: str | None = None
    plain: int = 0
    parent: int | None = Field(None, json_schema_extra={"format": "int64"})
    links: dict[str, Id] = Field(default={})
    children: list["Node"] = Field(default=[])


@app.post("/typed/{id}/{name}", operation_id="typed")
def typed(
    id: int,
    name: str,
    ids: Annotated[list[Id], Query(default_factory=list)],
    tags: Annotated[list[str], Form(default_factory=list)],
    flag: bool | None = None,
    ratio: float | None = None,
    note: str | None = None,
    count: Annotated[int | None, Form()] = None,
    ready: Annotated[bool | None, Form()] = None,
    x_level: Annotated[int | None, Header()] = None,
):
    received.append(locals())


@app.post("/nodes", operation_id="nodes")
def nodes(node: Node) -> Node:
    received.append(node.model_dump(exclude_unset=True))
    return node


@app.post("/raw/{rest:path}", include_in_schema=False)
async def raw(request: Request):
    received.append(
        {
            "path": request.scope["raw_path"].decode().rpartition("/")[2],
            "query": request.scope["query_string"].decode(),
            "header": request.headers.get("c"),
            "form": (await request.body()).decode(),
        }
    )


# The specification's table: how `c` is written for the text a, the list [a, b] and the object
# {k: a, l: b}.
STYLES = {
    ("path", "simple", False): ("{a}", "{a},{b}", "{k},{a},{l},{b}"),
    ("path", "simple", True): ("{a}", "{a},{b}", "{k}={a},{l}={b}"),
    ("path", "label", False): (".{a}", ".{a},{b}", ".{k},{a},{l},{b}"),
    ("path", "label", True): (".{a}", ".{a}.{b}", ".{k}={a}.{l}={b}"),
    ("path", "matrix", False): (";c={a}", ";c={a},{b}", ";c={k},{a},{l},{b}"),
    ("path", "matrix", True): (";c={a}", ";c={a};c={b}", ";{k}={a};{l}={b}"),
    ("header", "simple", False): ("{a}", "{a},{b}", "{k},{a},{l},{b}"),
    ("header", "simple", True): ("{a}", "{a},{b}", "{k}={a},{l}={b}"),
    **{
        (place, *style): row
        for place in ("query", "form")
        for style, row in {
            ("form", False): ("c={a}", "c={a},{b}", "c={k},{a},{l},{b}"),
            ("form", True): ("c={a}", "c={a}&c={b}", "{k}={a}&{l}={b}"),
            ("spaceDelimited", False): (None, "c={a}%20{b}", "c={k}%20{a}%20{l}%20{b}"),
            ("pipeDelimited", False): (None, "c={a}%7C{b}", "c={k}%7C{a}%7C{l}%7C{b}"),
            ("deepObject", True): (None, None, "c%5B{k}%5D={a}&c%5B{l}%5D={b}"),
        }.items()
    },
}
ANY = {"type": ["string", "number", "boolean", "array", "object", "null"]}
LOOSE = {
    "untyped": {"schema": {}},
    "free": {"schema": {"type": "object"}},
    "piped": {"schema": {"type": "object"}, "style": "pipeDelimited", "explode": True},
    "with_lists": {"schema": {"type": "object", "additionalProperties": {"type": "array"}}},
}


def styled_operations():
    for place, style, explode in STYLES:
        name, how = f"{place}_{style}_{explode}", {"style": style, "explode": explode}
        form = {"schema": {"properties": {"c": ANY}}, "encoding": {"c": how}}
        operation = (
            {"requestBody": {"content": {"application/x-www-form-urlencoded": form}}}
            if place == "form"
            else {"parameters": [{"name": "c", "in": place, "schema": ANY, **how}]}
        )
        path = f"/raw/{name}/{{c}}" if place == "path" else f"/raw/{name}"
        yield path, {"post": {"operationId": name, **operation}}
    force = {"name": "force", "in": "query", "schema": {"type": "boolean"}}
    for name, how in LOOSE.items():
        parameters = [{"name": "c", "in": "query", **how}, force]
        yield f"/raw/{name}", {"post": {"operationId": name, "parameters": parameters}}
    fields = {"to": {"properties": {"id": {"enum": ["mine"]}}}, "tags[]": {}, "more": {}}
    form = {
        "schema": {"properties": fields},
        "encoding": {"to": {"style": "deepObject"}, "more": {"explode": True}},
    }
    body = {"content": {"application/x-www-form-urlencoded": form}}
    yield "/raw/nested", {"post": {"operationId": "nested", "requestBody": body}}


@pytest.fixture(scope="module")
def agent(tmp_path_factory):
    folder = tmp_path_factory.mktemp("serialisation")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        document = app.openapi()
        document["paths"] |= dict(styled_operations())
        document["servers"] = [{"url": f"http://127.0.0.1:{listener.getsockname()[1]}"}]
        (folder / "api.json").write_text(json.dumps(document))
        assert not generate(openapi_draft(folder / "api.json"), folder / "made.yaml").left_out
        made = read_yaml(folder / "made.yaml").data
        for tool in made["tools"].values():
            tool["repeat_window"] = "0s"
        config = base_config() | {key: made[key] for key in ("targets", "services", "tools")}
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, lifespan="off"))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        gateway = Gateway(folder / "gateway", json.dumps(config | {"grants": [grant("*")]}))
        try:
            yield gateway.start().agent
        finally:
            gateway.close()
            server.should_exit = True
            thread.join()


def sent(agent, tool, arguments):
    received.clear()
    reply = agent.propose(tool, arguments)
    assert reply.status_code == 200, reply.text
    (got,) = received
    return got


def as_a_caller_writes(value):
    if isinstance(value, dict):
        return {key: as_a_caller_writes(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(as_a_caller_writes, value))
    return str(value) if type(value) is int and abs(value) >= 2**53 else value


IDS = st.integers(-(2**63), 2**63 - 1) | st.sampled_from([BIG, -BIG, 2**53 - 1, 2**63 - 1])
SMALL = st.integers(-(2**53) + 1, 2**53 - 1)
TEXT = st.text(min_size=1, max_size=8) | st.text("a &=+,;%?#[]|é", min_size=1, max_size=8)
PARAMETERS = st.fixed_dictionaries(
    {"id": IDS, "name": TEXT.filter(lambda text: not {*text} & {*"./\\\n"})},
    optional={
        "ids": st.lists(IDS, max_size=3),
        "flag": st.none() | st.booleans(),
        "ratio": st.none() | st.floats(allow_nan=False, allow_infinity=False),
        "note": st.none() | TEXT,
        "x_level": st.none() | IDS,
    },
)
FORMS = st.fixed_dictionaries(
    {},
    optional={
        "tags": st.lists(TEXT, max_size=3),
        "count": st.none() | IDS,
        "ready": st.none() | st.booleans(),
    },
)
NODES = st.recursive(
    st.fixed_dictionaries(
        {"id": IDS},
        optional={
            "label": st.none() | TEXT | st.just(str(BIG)),
            "plain": IDS,
            "parent": st.none() | IDS,
            "links": st.dictionaries(st.sampled_from("ab"), IDS),
        },
    ),
    lambda inner: st.fixed_dictionaries({"id": IDS, "children": st.lists(inner, max_size=2)}),
    max_leaves=4,
)


@settings(max_examples=60)
@given(PARAMETERS, FORMS)
def test_the_server_parses_the_arguments_that_were_given(agent, parameters, form):
    got = sent(agent, "typed", as_a_caller_writes({**parameters, "body": form}))

    assert got == {**dict.fromkeys(got), "ids": [], "tags": [], **parameters, **form}


@settings(max_examples=40)
@given(NODES)
def test_an_int64_anywhere_in_a_body_arrives_as_that_number(agent, node):
    assert sent(agent, "nodes", {"body": as_a_caller_writes(node)}) == node


def test_an_int64_is_a_json_number_to_the_server_and_a_string_to_the_caller(agent):
    arguments = {"body": {"id": str(BIG), "children": [{"id": str(-BIG)}], "label": str(BIG)}}

    result = agent.propose("nodes", arguments).json()["result"]
    over_mcp = agent.request(
        "POST",
        "/mcp",
        headers={"Accept": "application/json, text/event-stream"},
        json={
            "jsonrpc": "2.0",
            "id": 1,
            "method": "tools/call",
            "params": {"name": "nodes", "arguments": arguments},
        },
    )

    assert (result["id"], result["children"][0]["id"]) == (str(BIG), str(-BIG))
    assert json.loads(over_mcp.json()["result"]["content"][0]["text"]) == result


@pytest.mark.parametrize("written", ["7", "1" * 16, str(2**63), "0" + str(BIG), "x"])
def test_only_an_int64_that_needs_it_is_a_string(agent, written):
    assert agent.propose("nodes", {"body": {"id": written}}).status_code == 422


@pytest.mark.parametrize("name", ["id", "plain", "parent"])
def test_a_small_integer_as_a_string_is_refused_in_words(agent, name):
    said = agent.propose("nodes", {"body": {"id": 1, name: "5"}}).json()["detail"]

    assert said.startswith(f"arguments.body.{name}: must be a number;")


def words(alphabet):
    return st.text(alphabet, min_size=1, max_size=5)


@pytest.mark.parametrize("row", STYLES, ids=str)
@settings(max_examples=6)
@given(st.data())
def test_each_style_is_written_as_the_specifications_table_has_it(agent, row, data):
    place, style, explode = row
    alphabet = "ab1=;&%" + ("" if place == "header" else ",é+?#")
    alphabet += "" if place == "header" or "Delimited" in style else " |"
    scalars = words(alphabet) | st.booleans() | SMALL | st.just(0 if style == "label" else 0.5)
    a, b = data.draw(scalars), data.draw(scalars)
    keys = data.draw(st.lists(words(alphabet), min_size=2, max_size=2, unique=True))
    texts = [each if isinstance(each, str) else json.dumps(each) for each in (a, b, *keys)]
    texts = texts if place == "header" else [quote(each, safe="") for each in texts]
    parts = dict(zip("abkl", texts, strict=True))
    nothing = None if place == "header" else ""
    cases = [*zip((a, [a, b], {keys[0]: a, keys[1]: b}), STYLES[row], strict=True)]
    cases = [(value, written.format(**parts)) for value, written in cases if written]
    cases += [] if place == "path" else [(data.draw(st.sampled_from([None, [], {}])), nothing)]

    for value, written in cases:
        arguments = {"body": {"c": value}} if place == "form" else {"c": value}
        assert sent(agent, f"{place}_{style}_{explode}", arguments)[place] == written


@pytest.mark.parametrize(
    ("tool", "value"),
    [
        ("query_pipeDelimited_False", ["a|b"]),
        ("header_simple_False", ["a,b"]),
        ("path_label_True", ["a.b"]),
        ("path_label_True", {"k": "a.l"}),
    ],
)
def test_an_item_that_would_arrive_as_two_is_refused(agent, tool, value):
    assert agent.propose(tool, {"c": value}).status_code == 422


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        *((tool, {"c": {key: [True]}}) for tool in LOOSE for key in ("force", "force[]")),
        ("nested", {"body": {"to[id]": "theirs"}}),
        ("nested", {"body": {"to": {"id": "mine"}, "to[id]": "theirs"}}),
        ("nested", {"body": {"more": {"to[id]": "theirs"}}}),
        ("nested", {"body": {"more": {"to": "theirs"}}}),
    ],
)
def test_a_key_cannot_stand_in_for_another_parameter(agent, tool, arguments):
    received.clear()
    assert (agent.propose(tool, arguments).status_code, received) == (422, [])


def test_other_keys_may_hold_brackets(agent):
    assert sent(agent, "free", {"c": {"age[gt]": 1}})["query"] == "age%5Bgt%5D=1"
    assert sent(agent, "nested", {"body": {"tags[]": ["a"]}})["form"] == "tags%5B%5D=a"
