"""One party's crowd of requests takes bounded memory, and leaves others their turn."""

import asyncio
from unittest.mock import Mock

import pytest

from effectgate.serving.connections import drop_stalled_readers
from effectgate_journal.commands.command import Command
from effectgate_journal.journal import Journal
from effectgate_journal.sqlite import Sqlite
from tests.limits.measuring import memory_mib
from tests.limits.sockets import Sockets, answered, head
from tests.support.configs import base_config, resource_tool
from tests.support.waiting import eventually

PUT = {"put": resource_tool(step={"reconcile": None}, validation="none")}
FEW_PLACES = "from effectgate.engine import admit; admit._MOST_ADMITTING = 10"


def put(gateway, size, **options):
    return gateway.agent.propose("put", {"name": "a", "value": "x" * size}, **options).json()


def all_at_once(gateway, sockets, request, count):
    gateway.freeze()
    crowd = [sockets.open(request) for _ in range(count)]
    gateway.thaw()
    return crowd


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


@pytest.mark.anyio
async def test_an_urgent_command_passes_what_a_full_batch_left_over(tmp_path):
    journal, ran, loop = Journal(Sqlite(tmp_path / "journal.db")), [], asyncio.get_running_loop()

    class Urgent(Command):
        urgent = True

        def run(self, ledger):
            ran.append("urgent")

    class Large(Command):
        def run(self, ledger):
            if not ran:
                urgent.append(asyncio.run_coroutine_threadsafe(journal.submit(Urgent()), loop))
                asyncio.run_coroutine_threadsafe(asyncio.sleep(0), loop).result()
            ran.append("large")
            ledger._bytes = 2**30

    urgent = []
    await journal.open("test")
    await asyncio.gather(*(journal.submit(Large()) for _ in range(5)))
    await asyncio.wrap_future(urgent[0])
    await journal.close()
    assert ran == ["large", "urgent", *["large"] * 4]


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
