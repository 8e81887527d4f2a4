"""Runs the benchmarks, and prints a Markdown table or JSON. Linux only: it reads /proc."""

import argparse
import json
import os
from dataclasses import asdict
from pathlib import Path

from benchmarks import peers, policy_memory, scale, stalls
from benchmarks.stage import Stage

PARTS = {
    "peers": peers.compare,
    "history": scale.history,
    "breadth": scale.breadth,
    "values": policy_memory.values,
    "features": policy_memory.features,
    "against": policy_memory.against,
    "waiting": scale.waiting,
    "overload": scale.overload,
    "costs": scale.costs,
    "fleet": scale.fleet,
    "replicas": stalls.replicas,
    "callers": stalls.callers,
    "replies": stalls.replies,
    "storage": stalls.storage,
    "backlog": stalls.backlog,
    "sizes": stalls.sizes,
    "soak": scale.soak,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; by default all")
    parser.add_argument("--rounds", type=int, default=5, help="how many a median is taken of")
    parser.add_argument("--seconds", type=float, default=3, help="the length of a round")
    parser.add_argument("--against", type=Path, help="an earlier checkout, for the part `against`")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part {', '.join(unknown)}")
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode

    figures = []
    if not options.json:
        print("| Measure | Result | Target |\n|---|--:|---|")
    for name in options.parts or PARTS:
        with Stage(options.against) as stage:
            found = PARTS[name](stage, options.rounds, options.seconds)
        figures += [{**asdict(each), "part": name, "met": each.met} for each in found]
        if not options.json:
            print(*(each.row() for each in found), sep="\n", flush=True)
    if options.json:
        print(json.dumps(figures, indent=2))


main()
