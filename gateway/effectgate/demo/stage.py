"""Sets up the demo: a payments service, a gateway process, and a client for each role."""

import os
import shutil
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from effectgate.client import Client
from effectgate.errors import EffectgateError
from effectgate.identity.tokens import new_token
from effectgate.lab.payments import Payments
from effectgate.lab.processes import LISTENING, Server

_ROLES = ("AGENT", "APPROVER", "OPERATOR")


class DemoFailed(EffectgateError):
    """The gateway or the payments service did not do what the demo says they do."""


class Stage:
    agent: Client
    approver: Client
    operator: Client

    def __init__(self, folder: Path, payments: Payments, cleanup: ExitStack) -> None:
        self.payments, self._cleanup = payments, cleanup
        self._tokens = {f"{role}_TOKEN": new_token()[0] for role in _ROLES}
        shutil.copyfile(Path(__file__).with_name("effectgate.yaml"), folder / "effectgate.yaml")
        # The demo's traces do not belong in the user's collector.
        env = {name: value for name, value in os.environ.items() if not name.startswith("OTEL_")}
        env |= {"PAYMENTS_KEY": payments.key, "PAYMENTS_READ_KEY": payments.read_key}
        env |= {"PAYMENTS_URL": payments.url, "XDG_STATE_HOME": str(folder / "state")}
        argv, log_file = [sys.executable, "-m", "effectgate", "serve"], folder / "gateway.log"
        self._gateway = Server(argv, log_file, LISTENING, cwd=folder, env=env | self._tokens)
        cleanup.callback(self.kill_gateway)

    def start_gateway(self) -> None:
        url = self._gateway.start()[1]
        self.agent, self.approver, self.operator = (
            self._cleanup.enter_context(Client(url, token)) for token in self._tokens.values()
        )

    def kill_gateway(self) -> None:
        self._gateway.stop(signal.SIGKILL)


@contextmanager
def open_stage() -> Iterator[Stage]:
    """On leaving, no process, port or file remains."""
    with ExitStack() as cleanup:
        folder = cleanup.enter_context(TemporaryDirectory(prefix="effectgate-demo-"))
        stage = Stage(Path(folder), cleanup.enter_context(Payments()), cleanup)
        stage.start_gateway()
        yield stage
