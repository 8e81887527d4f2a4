"""`effectgate mcp` as a relay to the gateway at EFFECTGATE_URL."""

import re
import sys
from contextlib import closing

import pytest

from tests.acceptance.mcp.clients import NEW, call_message, listed, over_http, over_stdio, text
from tests.acceptance.mcp.relays import shown, started
from tests.support.configs import base_config, refund, token_of
from tests.support.gateway import EFFECTGATE
from tests.support.ports import Port


@pytest.mark.anyio
async def test_the_relay_gives_a_new_client_what_http_does(shared, service, number):
    env = {"EFFECTGATE_URL": shared.url, "EFFECTGATE_TOKEN": token_of("agent")}
    name = f"région {number}"
    shared.agent.propose("change", {"name": name, "value": "found"})
    async with over_stdio([*EFFECTGATE, "mcp"], env=env) as relayed, over_http(shared) as direct:
        assert relayed.session.protocol_version == NEW
        # Over HTTP this tool's argument must also travel in a header.
        assert "found" in text(await relayed.call_tool("regional", {"name": name}))
        assert await listed(relayed) == await listed(direct)


def test_the_relay_is_thin_strict_and_lets_a_sent_call_finish(
    shared, service, effects, number, tmp_path
):
    command = (sys.executable, "-X", "importtime", "-m", "effectgate")
    with started(shared, tmp_path, command, EFFECTGATE_URL=shared.url) as child:
        for arguments, words in [
            (b'{"a": 1, "a": 2}', "duplicate key"),
            (b'{"a": 9007199254740993}', "integer"),
            (b'{"a": "\xff"}', "UTF-8"),
            (b'{"a": "%s"}' % (b"x" * 2**20), "larger than"),
        ]:
            reply = child.ask(call_message("anything", arguments, "mine"))
            assert (reply["id"], words in reply["error"]["message"]) == ("mine", True)
        child.tell(b"")
        assert child.ask(b"not json")["error"]["code"] == -32700
        assert "larger than" in child.ask(b"x" * (2**26 + 5))["error"]["message"]

        held = service.hold_request()
        child.begin_call("refund", refund(number), "slow")
        service.wait_for_fault(held)
        child.tell(method="notifications/cancelled", params={"requestId": "slow"})
        assert child.ask(id="quick", method="ping")["id"] == "quick"
        held.release()
        child.begin_call("refund", refund(number), "last")
        (last,) = child.finish()
    assert (last["id"], shown(last["result"])["verified"]) == ("last", True)
    assert len(effects()) == 1
    assert "effectgate.mcp.relay" in child.log
    heavy = r"effectgate(\.engine|\.config|_journal|_policies|_adapters\.kinds\.)|mcp_types"
    assert not re.search(heavy, child.log)


def test_the_relay_says_what_is_known_when_the_gateway_is_lost(gateways, target, tmp_path):
    port = Port()
    gateway = gateways(base_config(listen=f"127.0.0.1:{port.number}"))
    with closing(port), started(gateway, tmp_path, EFFECTGATE_URL=gateway.url) as child:
        held = target.hold_reply()
        child.begin_call("refund", refund())
        target.wait_for_fault(held)
        gateway.kill()
        lost, unsent = child.hear()["result"], child.call("refund", refund(2))
        assert (lost["isError"], unsent["isError"]) == (True, True)
        assert "may have taken effect" in lost["content"][0]["text"]
        assert "nothing was sent" in unsent["content"][0]["text"]

        gateway.start()
        assert shown(child.call("refund", refund()))["verified"]
        assert gateway.reload({**gateway.config, "principals": gateway.config["principals"][1:]})
        assert child.ask(id=1, method="tools/list")["error"]["data"]["code"] == "unauthenticated"
    assert len(target.mutations) == 1


@pytest.mark.parametrize(
    ("env", "words"),
    [
        ({"EFFECTGATE_TOKEN": ""}, "set EFFECTGATE_TOKEN"),
        ({"EFFECTGATE_URL": ""}, "EFFECTGATE_URL"),
    ],
)
def test_a_missing_setting_is_named_on_standard_error(shared, env, words):
    ended = shared.run("mcp", subject="agent", env=env)
    assert (ended.returncode, ended.stdout, words in ended.stderr) == (2, "", True)
