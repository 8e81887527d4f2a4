"""A shutdown cancels each chore once, so no read may swallow a cancellation."""

import asyncio

import pytest

from effectgate_journal.storage.sqlite import Sqlite


@pytest.mark.parametrize("turns_later", [0, 1])
def test_read_that_is_cancelled_as_it_ends_is_cancelled(turns_later, tmp_path, monkeypatch):
    async def main():
        database, loop = Sqlite(tmp_path / "journal.db"), asyncio.get_running_loop()

        def cancel(turns):
            loop.call_soon(cancel, turns - 1) if turns else reader.cancel()

        async def read_at_once(_work):
            loop.call_soon(cancel, turns_later)

        monkeypatch.setattr(database, "_read", read_at_once)
        reader = asyncio.create_task(database.read(None))
        await asyncio.wait([reader])
        await database.close()
        return reader.cancelled()

    assert asyncio.run(main())
