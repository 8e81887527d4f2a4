"""Run seeds by hand: `python -m tests.simulation FIRST [--count N] [--trace]`."""

import time
from typing import Annotated

import typer

from tests.simulation import configs
from tests.simulation.run import simulate


def main(
    first: int,
    count: Annotated[int, typer.Option(help="How many seeds to run.")] = 1,
    trace: Annotated[bool, typer.Option(help="Print every call, event and request.")] = False,
):
    ran = failed = operations = requests = 0
    try:
        for seed in range(first, first + count):
            run = simulate(seed)
            ran, failed = ran + 1, failed + bool(run.violations)
            operations += len(run.story.lives)
            requests += len(run.story.requests)
            if trace:
                print(*run.story.lines(), sep="\n")
            if run.violations:
                print(run, flush=True)
    finally:  # an interrupted run still says how far it got
        print(
            f"{ran} seeds, {failed} failed; {operations} operations, {requests} requests; "
            f"{time.process_time():.0f} CPU-seconds"
        )
    configs.close()
    raise typer.Exit(bool(failed))


if __name__ == "__main__":
    typer.run(main)
