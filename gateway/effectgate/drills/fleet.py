"""Starts, restarts and reconfigures the gateway processes of a drill.

Importing the gateway takes longer than most drills, so each process is forked from a server that
has imported it once and has opened nothing.
"""

import json
import multiprocessing
import os
import re
import signal
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from multiprocessing.process import BaseProcess
from pathlib import Path

from effectgate.drills.errors import CannotRun
from effectgate.drills.launcher import FailurePoint, launch
from effectgate.drills.schema import Json
from effectgate.lab.processes import LISTENING, PATIENCE_S, NotReady, await_log

_FORKS = multiprocessing.get_context("forkserver")
PRELOADED = [
    "effectgate.drills.launcher",
    "effectgate.cli",
    "effectgate.serving.process",
    "effectgate_adapters.kinds.http.adapter",
    "effectgate_policies.loading",
    "aiosqlite",
    "alembic.command",
    "alembic.config",
    "psycopg",
]


@dataclass(slots=True)
class Replica:
    config_file: Path
    log_file: Path
    address: str = "127.0.0.1:0"
    """A restarted replica keeps its first port, so that agents find it again."""
    process: BaseProcess | None = None
    log_offset: int = 0
    listening: bool = False

    def has_ended(self) -> bool:
        return self.process is None or not self.process.is_alive()

    def await_log(self, pattern: str, since: int) -> re.Match[str]:
        return await_log("the gateway", self.log_file, pattern, self.has_ended, since)

    def send(self, number: signal.Signals) -> bool:
        """Send a signal if the process is running, and return whether it was."""
        if self.process and self.process.pid and not self.has_ended():
            os.kill(self.process.pid, number)
            return True
        return False


class Fleet:
    """Only one thread may call its methods, apart from `url`."""

    def __init__(self, folder: Path, size: int, config: Json, env: Mapping[str, str]) -> None:
        self.points: list[FailurePoint] = []
        """The failure points that the first replica gets when it next starts."""
        self.restarts = True
        self._folder, self._config, self._env = folder, config, env
        names = ["effectgate", *(f"effectgate-{number}" for number in range(2, size + 1))]
        self.replicas = [Replica(folder / f"{n}.yaml", folder / f"{n}.log") for n in names]
        for replica in self.replicas:
            replica.log_file.touch()
            self._write_config(replica)

    def url(self, place: int) -> str:
        """Return that replica's URL or, like a load balancer, another's if it is down."""
        chosen = self.replicas[place % len(self.replicas)]
        chosen = next((each for each in (chosen, *self.replicas) if each.listening), chosen)
        return f"http://{chosen.address}"

    def start(self) -> None:
        """Start the replicas that are not running, and wake stalled ones. Raises `NotReady`."""
        for replica in self.replicas:
            replica.send(signal.SIGCONT)
        starting = [each for each in self.replicas if each.has_ended()]
        for replica in starting:
            replica.listening = False
            self._write_config(replica)
            replica.log_offset = replica.log_file.stat().st_size
            points = self.points if replica is self.replicas[0] else []
            argv = ["serve", "--config", replica.config_file.name]
            replica.process = self._fork(argv, replica.log_file, points)
        for replica in starting:
            self._await_listening(replica)

    def _await_listening(self, replica: Replica) -> None:
        try:
            url = replica.await_log(LISTENING, replica.log_offset)[1]
        except NotReady:
            if replica.process and replica.process.exitcode == -signal.SIGKILL:
                return  # a failure point killed it during recovery; `restart_killed` comes next
            raise
        replica.address, replica.listening = url.removeprefix("http://"), True

    def restart_killed(self) -> None:
        """Restart what a fault has killed. Raises `CannotRun` if one ended by itself."""
        for replica in self.replicas:
            if replica.process and replica.has_ended():
                status, replica.listening = replica.process.exitcode, False
                if status != -signal.SIGKILL:
                    raise CannotRun(f"the gateway exited with status {status}")
                if self.restarts:
                    self.start()

    def kill(self) -> None:
        for replica in self.replicas:
            replica.listening = False
            if replica.process:
                replica.process.kill()
                replica.process.join()
                replica.process.close()
                replica.process = None

    def configure(self, config: Json) -> tuple[bool, str]:
        """Reload every running replica. Return whether all accepted, and what they logged."""
        self._config, answers = config, []
        for replica in self.replicas:
            since = replica.log_file.stat().st_size
            self._write_config(replica)
            if replica.send(signal.SIGHUP):
                answer = r"(?s)configuration (not )?reloaded.*\n"
                try:
                    answers.append(replica.await_log(answer, since))
                except NotReady:
                    raise CannotRun("the gateway did not report whether it reloaded") from None
        return not any(each[1] for each in answers), "".join(each[0] for each in answers)

    def command(self, argv: Sequence[str], env: Mapping[str, str]) -> tuple[int | None, str]:
        """Run `effectgate ARGV` in the fleet's folder. Return its exit status and output."""
        log_file = self._folder / "command.log"
        log_file.write_bytes(b"")
        process = self._fork(argv, log_file, [], **env)
        try:
            process.join(PATIENCE_S)
            return process.exitcode, log_file.read_text(encoding="utf-8", errors="replace")
        finally:
            process.kill()
            process.join()

    def _fork(
        self, argv: Sequence[str], log_file: Path, points: Sequence[FailurePoint], /, **env: str
    ) -> BaseProcess:
        _FORKS.set_forkserver_preload(PRELOADED)
        arguments = (argv, log_file, {**self._env, **env}, points)
        process = _FORKS.Process(target=launch, args=arguments)
        process.start()
        return process

    def _write_config(self, replica: Replica) -> None:
        draft = self._folder / "draft"
        text = json.dumps({**self._config, "listen": replica.address}, indent=1)
        draft.write_text(text, encoding="utf-8")
        draft.replace(replica.config_file)
