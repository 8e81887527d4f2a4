"""One party's crowd of requests takes bounded memory, and leaves others their turn."""

import asyncio
import json
from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

import pytest

from effectgate.config import load_config
from effectgate.interface.sessions import Key
from effectgate.runtime.byte_budget import ByteBudget
from effectgate.runtime.lease_keeper import LeaseKeeper
from effectgate.runtime.pacing import give_way
from effectgate.serving.connections import drop_stalled_readers
from effectgate.serving.middleware import Middleware
from effectgate_journal.commands.command import Command
from effectgate_journal.journal import Journal
from effectgate_journal.parties import party
from effectgate_journal.storage.sqlite import Sqlite
from tests.acceptance.console.visitor import Visitor
from tests.acceptance.limits.measuring import memory_mib
from tests.acceptance.limits.sockets import Sockets, answered, head, refusal
from tests.acceptance.limits.test_costly_input import taking
from tests.acceptance.operations.replies import VERIFIED, gist
from tests.support.configs import base_config, refund, resource_tool, token_of
from tests.support.waiting import eventually

PUT = {"put": resource_tool(step={"reconcile": None}, validation="none")}
FEW_PLACES = "from effectgate.runtime import load; load._MOST_ADMITTING = 10"


def put(gateway, size, **options):
    return gateway.agent.propose("put", {"name": "a", "value": "x" * size}, **options).json()


def all_at_once(gateway, sockets, request, count):
    gateway.freeze()
    crowd = [sockets.open(request) for _ in range(count)]
    gateway.thaw()
    return crowd


def test_a_halt_from_the_console_passes_a_crowd_of_readers(gateways):
    gateway = gateways(base_config(tools=PUT))
    operator = Visitor(gateway, "operator")
    put(gateway, 500_000)
    with Sockets(gateway) as sockets:
        crowd = all_at_once(gateway, sockets, head("/v1/operations", method="GET"), 600)
        eventually(lambda: len(answered(crowd)) > 30)
        assert operator.post("/console", reason="a test").status_code == 200
        assert len(answered(crowd)) < len(crowd)
    assert len(gateway.operator.read("/v1/halts")["items"]) == 1


@pytest.mark.anyio
@pytest.mark.parametrize("path", ["/v1/operations", "/mcp", "/console"])
async def test_a_crowd_is_let_in_behind_another_party_at_every_api(gateways, monkeypatch, path):
    gateway, let_in = gateways(start=False), []
    for name, value in gateway.env.items():
        monkeypatch.setenv(name, str(value))
    setup = SimpleNamespace(config=load_config(gateway.config_file))

    async def app(scope, receive, send):
        let_in.append(scope["path"])

    def request(path, name, value):
        scope = {"type": "http", "method": "POST", "path": path, "query_string": b""}
        return middleware(scope | {"headers": [(name, value.encode())]}, None, None)

    budget = ByteBudget(1)
    load = SimpleNamespace(sessions={}, bodies=budget, parsed=budget, forms=budget)
    middleware = Middleware(app, SimpleNamespace(setup=setup, load=load))
    made_up = f"effectgate_session={Key('a' * 64).cookie}"
    await asyncio.gather(
        *(request(path, b"cookie", made_up) for _ in range(300)),
        request("/v1/tasks", b"authorization", f"Bearer {token_of('agent')}"),
    )
    assert let_in.index("/v1/tasks") < 50 and len(let_in) == 301


@pytest.mark.anyio
async def test_parties_take_turns_at_large_work():
    done = []

    async def work(name):
        party.set(name)
        await give_way()
        done.append(name)

    await asyncio.gather(*map(work, ["crowd"] * 10 + ["other"]))
    assert done.index("other") == 1


@pytest.mark.parametrize(
    "slow",
    [
        head("/v1/tools?" + "a" * 3000, method="GET", subject=None),
        head("/console/sign-in", "Content-Length: 5000", subject=None) + b"a" * 5000,
    ],
    ids=["address", "form"],
)
def test_only_so_many_requests_wait_to_be_parsed(capped, slow):
    gateway = capped()
    with Sockets(gateway) as sockets:
        crowd = all_at_once(gateway, sockets, slow, 300)
        assert gateway.caller().request("GET", "/healthz").status_code == 200
        assert b"HTTP/1.1 429" in {each.recv(12) for each in crowd}
        assert sockets.open(slow).recv(12) != b"HTTP/1.1 429"


def test_those_who_wait_for_a_large_operation_share_one_copy(capped, target):
    gateway, held = capped(base_config(tools=PUT)), target.hold_reply()
    put(gateway, 1, wait=0)
    path = f"/v1/operations/{put(gateway, 2_000_000, wait=0)['id']}"
    before = memory_mib(gateway)
    with Sockets(gateway) as sockets:
        crowd = all_at_once(gateway, sockets, head(path, "Prefer: wait=300", method="GET"), 80)
        assert not gateway.agent.read(path)["terminal"]  # it is read after theirs
        assert not answered(crowd)
        assert memory_mib(gateway) - before < 80
    held.release()


def test_looks_at_a_large_operation_do_not_pile_up_after_a_hang_up(capped):
    gateway = capped(base_config(tools=PUT))
    path = f"/v1/operations/{put(gateway, 200_000)['id']}"
    before = memory_mib(gateway)
    with Sockets(gateway) as sockets:
        all_at_once(gateway, sockets, head(path, method="GET"), 800)
    eventually(lambda: gateway.agent.request("GET", path).status_code == 200)
    assert memory_mib(gateway) - before < 64


@pytest.mark.parametrize("path", ["/v1/operations", "/v1/decisions"])
def test_one_callers_costly_calls_leave_places_for_others(capped, path):
    costly = taking({"not": {"pattern": r"^(?:(a|aa)+\1b|a+)$"}})
    gateway = capped(base_config(tools={"costly": costly}), before=FEW_PLACES)
    body = json.dumps({"tool": "costly", "arguments": {"value": "a" * 60}}).encode()
    with Sockets(gateway) as sockets:
        crowd = all_at_once(gateway, sockets, head(path, f"Content-Length: {len(body)}") + body, 11)
        eventually(lambda: answered(crowd))
        assert gist(gateway.caller("globex-agent").propose("refund", refund())) == VERIFIED
        assert (429, "queue_full") in [refusal(each) for each in answered(crowd)]


@pytest.mark.anyio
async def test_an_urgent_command_passes_what_a_full_batch_left_over(tmp_path):
    journal, ran, loop = Journal(Sqlite(tmp_path / "journal.db")), [], asyncio.get_running_loop()

    class Urgent(Command):
        urgent = True

        def run(self, tx):
            ran.append("urgent")

    class Large(Command):
        def run(self, tx):
            if not ran:
                urgent.append(asyncio.run_coroutine_threadsafe(journal.submit(Urgent()), loop))
                asyncio.run_coroutine_threadsafe(asyncio.sleep(0), loop).result()
            ran.append("large")
            tx._bytes = 2**30

    urgent = []
    await journal.open("test")
    await asyncio.gather(*(journal.submit(Large()) for _ in range(5)))
    await asyncio.wrap_future(urgent[0])
    await journal.close()
    assert ran == ["large", "urgent", *["large"] * 4]


@pytest.mark.anyio
async def test_urgent_commands_take_every_other_batch_at_most(tmp_path):
    journal, ran = Journal(Sqlite(tmp_path / "journal.db")), []

    class Large(Command):
        def run(self, tx):
            ran.append(self.urgent)
            tx._bytes = 2**30

    class Urgent(Large):
        urgent = True

    await journal.open("test")
    await asyncio.gather(*(journal.submit(each()) for each in [Large] * 2 + [Urgent] * 4))
    await journal.close()
    assert ran == [True, False, True, False, True, True]


@pytest.mark.anyio
async def test_a_halt_passes_a_batch_that_is_rerun_to_find_a_faulty_command(tmp_path):
    journal, ran, loop = Journal(Sqlite(tmp_path / "journal.db")), [], asyncio.get_running_loop()

    class Ordinary(Command):
        def run(self, tx):
            ran.append(type(self).__name__)

    class Halt(Ordinary):
        alone = True

    class Faulty(Command):
        def run(self, tx):
            if not halts:
                halts.append(asyncio.run_coroutine_threadsafe(journal.submit(Halt()), loop))
                asyncio.run_coroutine_threadsafe(asyncio.sleep(0), loop).result()
            raise ValueError

    halts = []
    await journal.open("test")
    batch = [journal.submit(each()) for each in (Faulty, Ordinary, Ordinary)]
    fault, *_ = await asyncio.gather(*batch, return_exceptions=True)
    await asyncio.wrap_future(halts[0])
    await journal.close()
    assert isinstance(fault, ValueError)
    assert ran == ["Halt", "Ordinary", "Ordinary"]


@pytest.mark.anyio
async def test_a_takeover_renews_its_lease_without_waiting_for_a_queue_of_large_work():
    beats = [Mock(lapsed=False, more_to_take=more) for more in (True, False)]
    runtime = Mock(journal=Mock(submit=AsyncMock(side_effect=beats)))
    runtime.setup.config.journal.lease_ms = 100
    queued = [asyncio.create_task(give_way()) for _ in range(500)]
    await asyncio.sleep(0)

    await LeaseKeeper(runtime, "test").beat()

    assert runtime.journal.submit.await_count == 2
    assert not queued[-1].done()
    for each in queued:
        each.cancel()
    await asyncio.wait(queued)


@pytest.mark.anyio
async def test_far_too_many_unread_answers_get_no_patience_unless_they_are_being_read():
    def connection(*unread_bytes):
        transport = Mock(get_write_buffer_size=Mock(side_effect=unread_bytes))
        return Mock(transport=transport, _unread_bytes=0, _read_s=0)

    reading, stalled = connection(2**27, 2**27 - 1), [connection(2**26, 2**26) for _ in range(9)]
    for _ in range(2):
        drop_stalled_readers([reading, *stalled])
    assert not reading._drop.called
    assert sum(not each._drop.called for each in stalled) == 4
