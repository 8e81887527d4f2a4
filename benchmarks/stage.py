"""Starts the target, databases and contenders, and checks each run against the target's ledger."""

import hashlib
import json
import os
import random
import re
import sys
import tempfile
import threading
import urllib.request
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import psycopg
import uvloop

from benchmarks import load
from tests.support.configs import base_config, grant, refund_tool
from tests.support.gateway import Gateway
from tests.support.ports import Port
from tests.support.postgres import Cluster
from tests.support.processes import Process

ROOT = Path(__file__).parents[1]
OPERATOR_TOKEN = "benchmark-operator-token"

_COMMAND = (sys.executable, "-m", "effectgate")


def gateway_config(tools: int = 1, database_url: str | None = None, **service: Any) -> Any:
    """Each tool has a resource, an effect key, a cost, a grant of its own and service limits."""
    names = ["refund", *(f"refund_{number}" for number in range(1, tools))]
    limits = [{"count": 10**9, "per": "1h"}, {"cost": 10**12, "per": "24h"}]
    callers = [("agent", "acme", "agent", load.TOKEN), ("on-call", "*", "operator", OPERATOR_TOKEN)]
    grants = [grant(name, arguments={"amount": {"min": 1, "max": 10_000}}) for name in names]
    return base_config(
        journal={"url": database_url or "sqlite:///effectgate.db"},
        principals=[
            {"subject": subject, "tenant": tenant, "roles": [role], "token_sha256": _sha256(token)}
            for subject, tenant, role, token in callers
        ],
        tools={name: refund_tool(validation={"interval": "500ms"}) for name in names},
        grants=[*grants, grant("refund", arguments={"amount": {"min": 10_001}}, approvals=1)],
        services={"payments-api": {"max_concurrent": 128, "limits": limits, **service}},
    )


def _sha256(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


@dataclass(frozen=True, slots=True)
class Server:
    process: Any
    port: int

    def family(self) -> list[Path]:
        """The folders in /proc of its process and of all under it, such as a gateway's worker."""
        found = [Path(f"/proc/{self.process.pid}")]
        for process in found:
            with suppress(FileNotFoundError, ProcessLookupError):  # it has just ended
                for children in process.glob("task/*/children"):
                    found += [Path("/proc", pid) for pid in children.read_text().split()]
        return found

    def _read(self, name: str) -> Iterator[str]:
        for process in self.family():
            with suppress(FileNotFoundError, ProcessLookupError):
                yield (process / name).read_text()

    def cpu_s(self) -> float:
        ticks = (n for each in self._read("stat") for n in each.rpartition(")")[2].split()[11:15])
        return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")

    def resident_mb(self, field: str = "VmRSS") -> float:
        """`VmHWM` gives the sum of their peaks."""
        sizes_kib = re.findall(rf"{field}:\s*(\d+)", "".join(self._read("status")))
        return sum(map(int, sizes_kib)) * 1024 / 1e6


class Stage(ExitStack):
    """Leaving a `with` block ends everything that was started on it."""

    def __init__(self, earlier: Path | None = None) -> None:
        super().__init__()
        self.earlier = earlier and earlier.resolve()
        """A checkout of an earlier commit, to compare with."""
        # Beside the checkout, since /tmp may be memory, where a flush costs nothing.
        (ROOT / ".tools").mkdir(exist_ok=True)
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(dir=ROOT / ".tools")))
        target = self.spawn("target", [sys.executable, "-m", "benchmarks.target"], ROOT, {})
        target.process.wait_for_log("listening")
        self._env = {
            "PAYMENTS_URL": f"http://127.0.0.1:{target.port}",
            "PAYMENTS_KEY": "benchmark-write-key",
            "PAYMENTS_READ_KEY": "benchmark-read-key",
        }

    @cached_property
    def cluster(self) -> Any:
        return self.enter_context(Cluster(fsync="on", max_connections=300))

    def database(self) -> str:
        return str(self.enter_context(self.cluster.database()))

    @contextmanager
    def statements_counted(self, database_url: str) -> Iterator[list[str]]:
        """The list is filled on leaving, from PostgreSQL's own log, BEGIN and COMMIT included."""
        server, statements = self.cluster.process, list[str]()
        with psycopg.connect(database_url, autocommit=True) as connection:
            for setting in ("all", "none"):
                connection.execute(f"ALTER SYSTEM SET log_statement = '{setting}'")
                since = len(server.log)
                connection.execute("SELECT pg_reload_conf()")
                server.wait_for_log(f'changed to "{setting}"', since=since)
                if setting == "all":
                    start = len(server.log)
                    yield statements
                    statements += re.findall(r"LOG:  (?:statement|execute)", server.log[start:])

    @contextmanager
    def lock_sampled(self, database_url: str) -> Iterator[list[int]]:
        """The list gains a 1 for each moment at which the fleet's write lock is held, else a 0."""
        query = "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND granted"
        samples, done = list[int](), threading.Event()

        def sample() -> None:
            with psycopg.connect(database_url, autocommit=True) as connection:
                while not done.wait(random.uniform(0, 0.02)):
                    samples.extend(connection.execute(query).fetchone())

        sampler = threading.Thread(target=sample)
        sampler.start()
        try:
            yield samples
        finally:
            done.set()
            sampler.join()

    def gateway(self, name: str, config: Any, command: Sequence[str] = _COMMAND) -> Server:
        gateway = Gateway(self.folder / name, config, env=self._env, command=command)
        self.callback(gateway.close)
        return restarted(gateway)

    def peer(self, name: str, python: Path, module: str, database_url: str | None) -> Server:
        (self.folder / name).mkdir()
        argv = [python, "-m", "uvicorn", f"{module}:app", "--no-access-log"]
        argv += ["--app-dir", ROOT / "benchmarks/contenders", "--timeout-keep-alive=600", "--port"]
        env = self._env | ({"DATABASE_URL": database_url} if database_url else {})
        server = self.spawn(name, argv, self.folder / name, env)
        server.process.wait_for_log("Uvicorn running")
        return server

    def spawn(self, name: str, argv: list[Any], folder: Path, env: dict[str, str]) -> Server:
        port = self.enter_context(closing(Port())).number
        process = Process(self.folder / f"{name}.log")
        self.callback(process.kill)
        process.spawn([*argv, str(port)], cwd=folder, env={**os.environ, **env})
        return Server(process, port)

    def measure(
        self,
        servers: Sequence[Server],
        clients: int,
        seconds: float,
        request: load.Request = load.rest,
    ) -> load.Run:
        """Raises if what was called verified is not, at the target, one effect and a read each."""
        self.take_ledger()
        run = uvloop.run(load.drive([each.port for each in servers], clients, seconds, request))
        ledger, verified = self.take_ledger(), run.outcomes["verified"]
        # A call that was answered with an error may still have had its effect.
        unsure = run.outcomes["500"] + run.outcomes["503"] + run.outcomes["202"]
        if ledger["duplicates"] or not 0 < verified <= ledger["effects"] <= verified + unsure:
            raise RuntimeError(f"the answers {run.outcomes} do not fit the ledger {ledger}")
        if ledger["reads"] < verified:
            raise RuntimeError(f"{verified} were called verified after {ledger['reads']} reads")
        return run

    def take_ledger(self) -> dict[str, int]:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"{self._env['PAYMENTS_URL']}/ledger") as reply:
            return dict(json.load(reply))


def restarted(gateway: Any) -> Server:
    if gateway.running:
        gateway.stop()
    gateway.start()
    return Server(gateway, int(gateway.url.rpartition(":")[2]))
