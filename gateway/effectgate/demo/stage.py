"""What the demo runs on: a payments service, a gateway process, and a client for each person."""

import os
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory

from effectgate.client import Client
from effectgate.identity.tokens import new_token
from effectgate.lab.payments import Payments

PATIENCE_S = 60
_ROLES = ("AGENT", "APPROVER", "OPERATOR")


class DemoFailed(Exception):
    """What happened is not what the demo says happens."""


class Stage:
    agent: Client
    approver: Client
    operator: Client

    def __init__(self, folder: Path, payments: Payments, cleanup: ExitStack) -> None:
        self.payments = payments
        self._cleanup = cleanup
        self._folder = folder
        self._tokens = {f"{role}_TOKEN": new_token()[0] for role in _ROLES}
        config = files("effectgate.demo").joinpath("effectgate.yaml").read_bytes()
        (folder / "effectgate.yaml").write_bytes(config)

    def start_gateway(self) -> None:
        log_file = self._folder / "gateway.log"
        with log_file.open("wb") as log:
            self._gateway = subprocess.Popen(
                [sys.executable, "-m", "effectgate", "serve"],
                cwd=self._folder,
                env=self._environment(),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        self._cleanup.callback(self.kill_gateway)
        url = self._address(log_file)
        self.agent, self.approver, self.operator = (
            self._cleanup.enter_context(Client(url, token)) for token in self._tokens.values()
        )

    def kill_gateway(self) -> None:
        self._gateway.kill()
        self._gateway.wait()

    def wait_at_payments(self, condition: Callable[[], object], what: str) -> None:
        with self.payments.changed:
            if not self.payments.changed.wait_for(condition, PATIENCE_S):
                raise DemoFailed(f"the payments service never saw {what}")

    def _environment(self) -> dict[str, str]:
        # The demo's traces do not belong in the user's collector.
        own = {name: value for name, value in os.environ.items() if not name.startswith("OTEL_")}
        payments = {
            "PAYMENTS_URL": self.payments.url,
            "PAYMENTS_KEY": self.payments.key,
            "PAYMENTS_READ_KEY": self.payments.read_key,
        }
        return own | payments | self._tokens

    def _address(self, log_file: Path) -> str:
        deadline_s = time.monotonic() + PATIENCE_S
        while True:
            has_ended = self._gateway.poll() is not None
            log = log_file.read_text(encoding="utf-8", errors="replace")
            if listening := re.search(r"listening on (http://127\.0\.0\.1:\d+)\D", log):
                return listening[1]
            if has_ended or time.monotonic() > deadline_s:
                raise DemoFailed(f"the gateway did not start:\n{log}")
            time.sleep(0.02)


@contextmanager
def open_stage() -> Iterator[Stage]:
    """On leaving, no process, port or file remains."""
    with ExitStack() as cleanup:
        folder = cleanup.enter_context(TemporaryDirectory(prefix="effectgate-demo-"))
        stage = Stage(Path(folder), cleanup.enter_context(Payments()), cleanup)
        stage.start_gateway()
        yield stage
