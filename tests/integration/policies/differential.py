"""Asks the embedded engine and the `opa` program the same things, and counts how they agree.

    python -m tests.integration.policies.differential CASES [SEED [BUILT-IN...]]

runs more cases than the suite does.
"""

import json
import subprocess
import sys
from collections import Counter
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

from effectgate_policies.build.bundle import WASM, read_bundle
from effectgate_policies.engines.builtins.values import Number, notation, ordered, read
from effectgate_policies.engines.wasm.evaluator import Evaluator, Program
from effectgate_policies.errors import PolicyUnavailable
from tests.integration.policies.operands import (
    OPERANDS,
    alike,
    array,
    object_of,
    operands,
    row,
    set_of,
    value,
)
from tests.support.programs import program

NOW_MS = 1_800_000_000_000

# How to ask for those built-ins that are not written as a call, and for the language itself.
SPECIAL = {
    "walk": "[[path, node] | walk(a[0], [path, node])]",
    "internal.template_string": '$"{a[0]} and {a[1]}{a[2]}"',
    # The two clocks differ, so this compares what is the same: one time for a whole evaluation.
    "time.now_ns": "[time.now_ns() - time.now_ns(), time.now_ns() > 1e18, count(a)]",
    # OPA computes with `to_number("007")`, but cannot print it.
    "to_number": '[to_number(a[0]) + 1, sprintf("%v", [to_number(a[0])])]',
    "iteration": "[[key, item] | some key, item in a[0]]",
    "nested iteration": "[[x, y] | some x in a[0]; some y in a[0]; x < y]",
    "lookup": "a[0][a[1]]",
    "unification": "[1 | a[0] = a[1]]",
    "set of": "count({item | some item in a[0]})",
    "object of": "{key: [item] | some key, item in a[0]}",
    "every": "[1 | every item in a[0] { item != a[1] }]",
}
many = array(alike, 30), set_of(alike, 30), object_of(alike, alike, 30), value
LANGUAGE = {
    **dict.fromkeys(
        ["iteration", "nested iteration", "set of", "object of", "lookup", "every"],
        lambda random: row(random.choice(many), alike)(random),
    ),
    "unification": OPERANDS["equal"],
}


@dataclass
class Tally:
    answered: int = 0
    undefined: int = 0
    closed: Counter = field(default_factory=Counter)
    """Cases in which the embedded engine failed the decision, by its message."""
    differences: list = field(default_factory=list)


def rego(item):
    return notation(item, json.dumps, sort=True)


def as_json(item):
    """As `opa eval` prints it."""
    match item:
        case Number():
            return item.value
        case tuple() | frozenset():
            return [as_json(each) for each in (item if isinstance(item, tuple) else ordered(item))]
        case dict():
            return {key: as_json(each) for key, each in item.items()}
    return item


def canonical(item):
    """JSON in which `true` is not 1, and `1.0` is."""
    match item:
        case Decimal():
            return ("number", item)
        case list():
            return [canonical(each) for each in item]
        case dict():
            return {key: canonical(each) for key, each in item.items()}
    return item


def _has_other_keys(item):
    if isinstance(item, dict):
        return any(not isinstance(key, str) or _has_other_keys(item[key]) for key in item)
    return isinstance(item, tuple | frozenset) and any(map(_has_other_keys, item))


class Engines:
    """One module with a rule for each name. Operands reach it as its input."""

    def __init__(self, folder, names):
        self.folder, self.names = Path(folder), list(names)
        rules = [
            f"r{at} := {self._expression(name)} if a := input" for at, name in enumerate(self.names)
        ]
        (self.folder / "rules.rego").write_text("\n".join(["package rules", *rules]))
        entries = [f"--entrypoint=rules/r{at}" for at in range(len(self.names))]
        self._opa("build", "--target=wasm", *entries, "rules.rego")
        self.program = Program(read_bundle(self.folder / "bundle.tar.gz")[WASM])
        self.evaluator = Evaluator(self.program)

    def close(self):
        self.evaluator.close()
        self.program.close()

    def _expression(self, name):
        count = 0 if name in SPECIAL else len(OPERANDS[name](Random(0)))
        return SPECIAL.get(name) or f"{name}({', '.join(f'a[{at}]' for at in range(count))})"

    def _opa(self, *arguments):
        finished = subprocess.run(
            [program("opa"), *arguments], cwd=self.folder, capture_output=True, text=True
        )
        assert finished.returncode == 0, (finished.stdout + finished.stderr)[:3000]
        return finished.stdout

    def compare(self, cases):
        """`cases` has a list of operands for each name. Gives a `Tally` for each."""
        tallies, asked = {name: Tally() for name in cases}, []
        for name, listed in cases.items():
            at = self.names.index(name)
            for case in listed:
                try:
                    text = self.evaluator.evaluate_to_text(
                        f"rules/r{at}", rego(case).encode(), 60, NOW_MS
                    )
                except PolicyUnavailable as error:
                    tallies[name].closed[str(error)] += 1
                    continue
                asked.append((name, case, tuple(each["result"] for each in read(text))))
        for start in range(0, len(asked), 5000):
            batch = asked[start : start + 5000]
            for (name, case, ours), (same, theirs) in zip(batch, self._ask(batch), strict=True):
                # OPA's `==` tells a set from an array. Its JSON shows what that `==` overlooks.
                if not same or not (
                    _has_other_keys(ours) or canonical(as_json(ours)) == canonical(theirs)
                ):
                    difference = f"{name}{rego(case)}: embedded {rego(ours)}, opa {theirs}"
                    tallies[name].differences.append(difference)
                elif ours:
                    tallies[name].answered += 1
                else:
                    tallies[name].undefined += 1
        return tallies

    def _ask(self, batch):
        # Rego is slow to parse, so the cases travel as JSON, and `decoded` restores their sets.
        rows = [
            {"rule": self.names.index(name), "case": _tagged(case), "ours": _tagged(ours)}
            for name, case, ours in batch
        ]
        (self.folder / "input.json").write_text(rego(rows))
        calls = [
            f"call({at}, a, _) := {self._expression(name)}"
            for at, name in enumerate(self.names)
            if any(name == asked for asked, *_ in batch)
        ]
        (self.folder / "ask.rego").write_text("\n".join([_ASK, *_DECODERS, *calls]))
        output = self._opa("eval", "-fraw", "-dask.rego", "-iinput.json", "data.ask.answers")
        return json.loads(output, parse_int=Decimal, parse_float=Decimal)


def _tagged(item):
    match item:
        case tuple():
            return ["array", [_tagged(each) for each in item]]
        case frozenset():
            return ["set", [_tagged(each) for each in ordered(item)]]
        case dict():
            return ["object", [[_tagged(key), _tagged(each)] for key, each in item.items()]]
    # OPA remembers a function's result by its arguments, and would take 1.0 for 1.
    return ["scalar", item, rego(item)]


_ASK = """package ask

answers := [[theirs == decoded0(row.ours), theirs] |
	some at, row in input
	operands := decoded0(row.case)
	theirs := [result | result := call(row.rule, operands, at)]
]

decoded10(_) := null
"""
# Rego has no recursion, so there is one function for each level of nesting.
_DECODERS = [
    f"""decoded{level}(tagged) := tagged[1] if tagged[0] == "scalar"
else := [decoded{level + 1}(each) | some each in tagged[1]] if tagged[0] == "array"
else := {{decoded{level + 1}(each) | some each in tagged[1]}} if tagged[0] == "set"
else := {{decoded{level + 1}(pair[0]): decoded{level + 1}(pair[1]) | some pair in tagged[1]}}
"""
    for level in range(10)
]


def generated(name, count, seed):
    random = Random(f"{seed} {name}")
    if name in LANGUAGE:
        return [LANGUAGE[name](random) for _ in range(count)]
    return [operands(name, random) for _ in range(count)]


def main(count, seed="0", *names):
    totals = Counter()
    with TemporaryDirectory() as folder:
        engines = Engines(folder, names or [*OPERANDS, *LANGUAGE])
        for name in engines.names:
            tally = engines.compare({name: generated(name, int(count), seed)})[name]
            counts = {
                "answered": tally.answered,
                "undefined": tally.undefined,
                "failed closed": tally.closed.total(),
                "different": len(tally.differences),
            }
            totals.update(counts)
            print(name, counts, *sorted(tally.differences, key=len)[:5], sep="\n  ", flush=True)
        engines.close()
    print(dict(totals))
    return bool(totals["different"])


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
