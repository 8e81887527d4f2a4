"""The outside servers that some drills need, each private to the run and on loopback."""

import itertools
import os
import pwd
import secrets
import shutil
import signal
import socket
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from effectgate.drills.errors import CannotStage, NotRun
from effectgate.lab.logs import NeverSaid, await_log
from effectgate_policies.loading import build_bundle

DEBIAN_SERVERS = Path("/usr/lib/postgresql")


class Server:
    def __init__(self, argv: Sequence[str], log_file: Path, ready: str, **options: Any) -> None:
        self._argv, self._log_file, self._ready, self._options = argv, log_file, ready, options
        self._process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        """Raises `CannotStage`."""
        if self._process:
            return
        with self._log_file.open("wb") as log:
            process = self._process = subprocess.Popen(
                self._argv, stdin=subprocess.DEVNULL, stdout=log, stderr=log, **self._options
            )
        try:
            await_log(self._log_file, self._ready, lambda: process.poll() is not None)
        except NeverSaid as log:
            raise CannotStage(f"{Path(self._argv[0]).name} did not start: {log}") from None

    def stop(self) -> None:
        if self._process:
            self._process.send_signal(signal.SIGQUIT)  # for both programs: at once
            self._process.wait()
            self._process = None


@contextmanager
def opa_server(folder: Path) -> Iterator[tuple[Server, str]]:
    """It serves the built-in pack. Raises `NotRun`, `CannotStage`."""
    program = shutil.which("opa")
    if program is None:
        raise NotRun("it needs an OPA server, and `opa` is not on PATH")
    (folder / "pack.tar.gz").write_bytes(build_bundle(None).content)
    address = f"127.0.0.1:{_free_port()}"
    flags = [f"--addr={address}", "--skip-version-check", "--log-level=debug"]
    argv = [program, "run", "--server", *flags, "pack.tar.gz"]
    server = Server(argv, folder / "opa.log", "Server initialized", cwd=folder)
    try:
        server.start()
        yield server, f"http://{address}"
    finally:
        server.stop()


class Postgres(ExitStack):
    """A cluster that starts when a drill first needs it, and ends with the `with` block."""

    def __init__(self) -> None:
        super().__init__()
        self._url: str | None = None
        self._numbers = itertools.count(1)

    @contextmanager
    def database(self) -> Iterator[str]:
        """The URL of an empty database. Raises `NotRun`, `CannotStage`."""
        import psycopg

        self._url = self._url or self._start()
        name = f"drill_{next(self._numbers)}"
        with psycopg.connect(f"{self._url}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        yield f"{self._url}/{name}"

    def _start(self) -> str:
        debian = sorted(DEBIAN_SERVERS.glob("*/bin"), reverse=True)
        path = os.pathsep.join(map(str, [*os.get_exec_path(), *debian]))
        if (initdb := shutil.which("initdb", path=path)) is None:
            raise NotRun("it needs PostgreSQL, and `initdb` is not on PATH")
        options: dict[str, Any] = {"env": {"PATH": os.defpath, "LC_ALL": "C"}}
        # PostgreSQL refuses to run as root, and root's own temporary folder may be private.
        as_root = os.geteuid() == 0
        scratch = TemporaryDirectory(prefix="effectgate-postgres-", dir="/tmp" if as_root else None)
        folder = options["cwd"] = Path(self.enter_context(scratch))
        password, port = secrets.token_hex(16), _free_port()
        (folder / "password").write_text(password)
        if as_root:
            user = pwd.getpwnam("nobody")
            options |= {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}
            for each in (folder, folder / "password"):
                os.chown(each, user.pw_uid, user.pw_gid)
        _make_cluster(initdb, options)
        postgres = str(Path(initdb).resolve().with_name("postgres"))
        argv = [postgres, "-D", "data", "-F", "-h", "127.0.0.1", "-p", str(port), "-k", ""]
        server = Server(argv, folder / "log", "ready to accept connections", **options)
        self.callback(server.stop)
        server.start()
        return f"postgresql://drill:{password}@127.0.0.1:{port}"


def _make_cluster(initdb: str, options: dict[str, Any]) -> None:
    flags = ["--auth=scram-sha-256", "--pwfile=password", "--encoding=UTF8", "--no-sync"]
    try:
        argv = [initdb, "-D", "data", "-U", "drill", *flags]
        made = subprocess.run(argv, capture_output=True, text=True, **options)
    except PermissionError:
        raise NotRun(f"it needs PostgreSQL, and its user may not run {initdb}") from None
    if made.returncode != 0:
        raise CannotStage(f"initdb failed: {made.stderr.strip()}")


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as taken:
        return int(taken.getsockname()[1])
