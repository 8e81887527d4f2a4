"""effectgate beside a plain relay, ctrlrun and DBOS, taking turns in one run."""

import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from statistics import median

from benchmarks import load
from benchmarks.figures import Figure
from benchmarks.stage import ROOT, Server, Stage, gateway_config

CLIENTS = 64
_MODULES = {"ctrlrun": "with_ctrlrun", "DBOS": "with_dbos"}


def compare(stage: Stage, rounds: int, seconds: float) -> list[Figure]:
    contenders = _start(stage)
    samples: defaultdict[tuple[str, str], list[float]] = defaultdict(list)
    for server, request in contenders.values():
        stage.measure([server], 8, 1, request)
    for _ in range(rounds):
        for name, (server, request) in contenders.items():
            many = stage.measure([server], CLIENTS, seconds, request)
            one = stage.measure([server], 1, seconds / 3, request)
            samples[name, "rate"].append(many.per_second())
            samples[name, "p50"].append(many.percentile_ms(0.5))
            samples[name, "p99"].append(many.percentile_ms(0.99))
            samples[name, "alone"].append(one.percentile_ms(0.5))
            samples[name, "errors"].append(many.outcomes.total() - many.outcomes["verified"])
    got = {key: median(values) for key, values in samples.items()}
    figures = []
    for name in contenders:
        figures.append(Figure(f"{name}: verified, {CLIENTS} clients", got[name, "rate"], "/s"))
        figures.append(Figure(f"{name}: p50, one client", got[name, "alone"], "ms"))
        if errors := sum(samples[name, "errors"]):
            figures.append(Figure(f"{name}: calls that failed", errors, ""))
    resident = contenders["effectgate, MCP"][0].resident_mb()
    return [
        *figures,
        *_ratios(got),
        Figure("resident, serving MCP too", resident, "MB", at_most=200),
    ]


def _ratios(got: dict[tuple[str, str], float]) -> list[Figure]:
    ours, ours_shared = "effectgate, SQLite", "effectgate, PostgreSQL"

    def ratio(measure: str, one: str, other: str, **target: float) -> Figure:
        what = "throughput" if measure == "rate" else "p50, one client"
        value = got[one, measure] / got[other, measure]
        return Figure(f"{what}: {one} over {other}", value, "x", **target)

    return [
        ratio("rate", ours, "ctrlrun, SQLite", at_least=3),
        ratio("rate", ours, "DBOS, SQLite", at_least=10),
        ratio("rate", ours, "relay", at_least=0.35),
        ratio("rate", ours_shared, "DBOS, PostgreSQL", at_least=4),
        ratio("rate", ours_shared, "ctrlrun, PostgreSQL"),
        ratio("rate", "effectgate, MCP", ours, at_least=0.6),
        ratio("alone", ours, "DBOS, SQLite", at_most=0.5),
        ratio("alone", ours_shared, "DBOS, PostgreSQL", at_most=0.5),
        ratio("alone", ours, "ctrlrun, SQLite", at_most=1.5),
        ratio("alone", ours_shared, "ctrlrun, PostgreSQL", at_most=1.5),
        *(
            Figure(f"p99 over p50: {name}", got[name, "p99"] / got[name, "p50"], "x", at_most=3)
            for name in (ours, ours_shared)
        ),
    ]


def _start(stage: Stage) -> dict[str, tuple[Server, load.Request]]:
    python = _peers_python()
    servers = {"relay": stage.peer("relay", python, "relay", None)}
    for database in ("SQLite", "PostgreSQL"):
        for product in ("effectgate", *_MODULES):
            url = stage.database() if database == "PostgreSQL" else None
            folder = f"{product}-{database}"
            servers[f"{product}, {database}"] = (
                stage.peer(folder, python, _MODULES[product], url)
                if product in _MODULES
                else stage.gateway(folder, gateway_config(database_url=url))
            )
    contenders: dict[str, tuple[Server, load.Request]] = {
        name: (server, load.rest) for name, server in servers.items()
    }
    return contenders | {"effectgate, MCP": (servers["effectgate, SQLite"], load.mcp)}


def _peers_python() -> Path:
    """The peers have an environment of their own, and are no dependency of effectgate."""
    python = ROOT / ".tools/peers/bin/python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", python.parents[1]], check=True)
    wanted = ROOT / "benchmarks/contenders/requirements.txt"
    subprocess.run([python, "-m", "pip", "install", "-qq", "-r", wanted], check=True)
    return python
