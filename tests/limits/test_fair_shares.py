"""One party's crowd of requests takes bounded memory, and leaves others their turn."""

import asyncio
from unittest.mock import Mock

import pytest

from effectgate.serving.connections import drop_stalled_readers
from effectgate_journal.commands.command import Command
from effectgate_journal.journal import Journal
from effectgate_journal.sqlite import Sqlite
from tests.support.configs import resource_tool

PUT = {"put": resource_tool(step={"reconcile": None}, validation="none")}
FEW_PLACES = "from effectgate.engine import admit; admit._MOST_ADMITTING = 10"


def put(gateway, size, **options):
    return gateway.agent.propose("put", {"name": "a", "value": "x" * size}, **options).json()


def all_at_once(gateway, sockets, request, count):
    gateway.freeze()
    crowd = [sockets.open(request) for _ in range(count)]
    gateway.thaw()
    return crowd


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
