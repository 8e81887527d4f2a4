"""Which protocol generation a session speaks, and how often its server is started for that."""

import asyncio
import sys

import pytest

from effectgate_adapters.conversation import current_older_client
from tests.integration.adapters import two_faced_server
from tests.integration.adapters.mcp_callers import Caller
from tests.integration.adapters.targets import PATIENT_S
from tests.integration.adapters.two_faced_server import NEW, OLD

pytestmark = pytest.mark.anyio


@pytest.fixture
def server(target, tmp_path):
    (tmp_path / "description").write_text("first")

    def opened(habit, **keys):
        command = [sys.executable, "-S", two_faced_server.__file__, habit]
        return target("mcp", command=command, **{"sessions": "per_caller", **keys})

    return opened


async def version_for(server, *older_capabilities):
    former = current_older_client.set(frozenset(older_capabilities))
    try:
        return (await Caller("alice").send(server, tool="version")).response["text"]
    finally:
        current_older_client.reset(former)


@pytest.mark.parametrize(
    ("habit", "keys", "declared", "version", "starts"),
    [
        ("both", {}, ["elicitation"], OLD, 2),
        ("both", {}, [], NEW, 1),
        ("both", {}, ["sampling"], NEW, 1),
        ("both", {"sampling": True}, ["sampling"], OLD, 2),
        ("both", {"sessions": "shared"}, ["elicitation"], NEW, 1),
        ("both", {"protocol": "newest"}, ["elicitation"], NEW, 1),
        ("only_older", {}, ["elicitation"], OLD, 1),
        ("refuses", {}, ["elicitation"], NEW, 3),
        ("exits", {}, ["elicitation"], NEW, 3),
        ("differs", {}, ["elicitation"], NEW, 3),
    ],
)
async def test_the_first_call_chooses(server, tmp_path, habit, keys, declared, version, starts):
    opened = server(habit, **keys)
    first = await asyncio.gather(version_for(opened, *declared), version_for(opened))
    assert [*first, await version_for(opened, "elicitation")] == [version] * 3
    assert len((tmp_path / "starts").read_text().split()) == starts


async def test_only_a_real_change_shows_in_an_older_session(server, tmp_path):
    opened = server("both")
    [pinned] = await opened.adapter.list_tools(PATIENT_S)
    assert await version_for(opened, "elicitation") == OLD
    assert await opened.adapter.list_tools(PATIENT_S) == [pinned]
    (tmp_path / "description").write_text("second")
    assert await opened.adapter.list_tools(PATIENT_S) == [{**pinned, "description": "second"}]


async def test_a_server_at_a_url_follows_its_caller_if_it_keeps_sessions(target, mcp_origin):
    for path, version in ("/new", OLD), ("/stateless", NEW):
        opened = target("mcp", url=mcp_origin + path, sessions="per_caller")
        assert await version_for(opened, "elicitation") == f'"{version}"'
