"""Peak memory and CPU time of `journal export` and `journal verify`, as the journal grows.

    python -m benchmarks.audit [EVENTS ...]

Each journal is written by the real ledger, from the six events of a verified refund.
"""

import asyncio
import os
import shutil
import subprocess
import sys
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

EXAMPLE = Path(__file__).parents[1] / "examples/refunds/effectgate.yaml"
COMMANDS = (
    ("export", "export.jsonl"),
    ("verify", "export.jsonl"),
    ("verify",),
    ("backup", "backup.db"),
)


def _fill(config_file: Path, event_count: int) -> None:
    # Imported here, in a process of its own: a child's peak memory starts from its parent's.
    from effectgate.config.loading import load_for_journal
    from effectgate.engine.policy_input import policy_input
    from effectgate.identity import Principal
    from effectgate.payloads.manifests import draft_operation
    from effectgate.runtime.open_journal import database_of, open_journal
    from effectgate_journal.commands.command import Command
    from effectgate_journal.model import dedup_keys, events
    from effectgate_journal.model.encryption import DataKey
    from effectgate_journal.model.operation import Attempt, ProbeResult
    from effectgate_journal.storage.transaction import Transaction

    config = load_for_journal(config_file)
    tool, agent = config.tools["refund"], Principal("agent", "acme", frozenset({"agent"}))

    class Refunds(Command[None]):
        numbers: range
        key: DataKey

        def run(self, tx: Transaction) -> None:
            for n in self.numbers:
                arguments = {"charge": f"ch_{n}", "return_id": f"ret_{n}", "amount": 500}
                op = tx.begin(draft_operation(f"op_{n:032x}", tool, arguments, agent, "acme"))
                tx.set_key(dedup_keys.identity(op), op.id)
                asked = dict(policy_input("propose", agent, op, tx.now_ms, self.key))
                del asked["manifest"]
                tx.note(op, [events.Decided(asked, events.Decision(True, 0, (), "builtin"))])
                step, reply = op.steps[0].name, {"id": f"re_{n}", "status": "succeeded"}
                attempt = Attempt(f"att_{n:032x}", "payments", 1, tx.now_ms, tx.now_ms)
                probe = ProbeResult(op.probe_names[0], "pass", tx.now_ms, observed=reply)
                for event in (
                    events.AttemptStarted(step, attempt),
                    events.AttemptFinished(step, attempt.id, "applied", "HTTP 200", reply, reply),
                    events.Probed((probe,)),
                    events.Verified(),
                ):
                    op = tx.record(op, event)

    async def write() -> None:
        journal, operations = await open_journal(config, database_of(config)), -(-event_count // 6)
        for first in range(0, operations, 1000):
            numbers = range(first, min(first + 1000, operations))
            await journal.submit(Refunds(numbers, journal.data_key))
            await journal.checkpoint()
        await journal.close()

    asyncio.run(write())


def _measure(folder: Path, arguments: tuple[str, ...]) -> str:
    argv = [sys.executable, "-m", "effectgate", "journal", *arguments]
    with subprocess.Popen(argv, cwd=folder, stdout=subprocess.DEVNULL) as child:
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit(f"journal {' '.join(arguments)} failed")
    return f"{usage.ru_maxrss / 1024:.0f} MiB, {usage.ru_utime + usage.ru_stime:.0f} s"


def main() -> None:
    print("| Events |", " | ".join(f"`{' '.join(each)}`" for each in COMMANDS), "|")
    print("|--:" * (1 + len(COMMANDS)) + "|")
    for events in map(int, sys.argv[1:] or ("10000", "1000000")):
        with TemporaryDirectory() as name:
            folder = Path(name)
            os.environ["XDG_STATE_HOME"] = str(folder / "state")
            config_file = Path(shutil.copy(EXAMPLE, folder))
            writer = get_context("spawn").Process(target=_fill, args=(config_file, events))
            writer.start()
            writer.join()
            if writer.exitcode:
                raise SystemExit("the journal could not be written")
            figures = " | ".join(_measure(folder, each) for each in COMMANDS)
            print(f"| {events:,} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
