"""Some seeds have limits so tight that the small values of a simulation count as large."""

from contextlib import ExitStack, contextmanager
from random import Random
from unittest.mock import patch

from effectgate.runtime import large_results
from effectgate_journal import journal
from effectgate_journal.rules import bursts
from effectgate_journal.storage import transaction

REACHED = ("batch split by bytes", "batch split by time", "result kept outside the journal")

_SHARE_WITH_EACH = 0.15


@contextmanager
def limits(seed):
    random = Random(f"{seed} limits")
    choices = [
        (transaction, {"_MOST_BYTES": random.choice([1, 1000])}),
        # A transaction takes no virtual time, so its time is up from the start.
        (journal, {"_LONGEST_BATCH_S": -1}),
        (large_results, {"_LARGEST_STORED_BYTES": 0, "_RECENT_BYTES": random.choice([0, 1000])}),
        (bursts, {"_FIRST_FEW": 1, "PATIENCE_MS": 100}),
    ]
    with ExitStack() as patches:
        for module, values in choices:
            if random.random() < _SHARE_WITH_EACH:
                patches.enter_context(patch.multiple(module, **values))
        yield


def every_result_is_large():
    return not large_results._LARGEST_STORED_BYTES


class CountingJournal(journal.Journal):
    def __init__(self, reached, *arguments, **options):
        super().__init__(*arguments, **options)
        self._reached = reached

    async def _write(self, batch):
        if left := await super()._write(batch):
            self._reached[
                f"batch split by {'time' if journal._LONGEST_BATCH_S < 0 else 'bytes'}"
            ] += 1
        return left
