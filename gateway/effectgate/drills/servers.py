"""Starts the OPA and PostgreSQL servers that some drills need, privately and on loopback."""

import itertools
import os
import pwd
import secrets
import shutil
import socket
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from effectgate.drills.errors import CannotRun, NotRun
from effectgate.lab.processes import Server
from effectgate_policies.loading import build_bundle

DEBIAN_SERVERS = Path("/usr/lib/postgresql")


@contextmanager
def opa_server(folder: Path) -> Iterator[tuple[Server, str]]:
    """Serve the built-in policy pack. Yield the server and its URL."""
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
        """Yield the URL of a new, empty database."""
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
        server = Server(argv, folder / "postgres.log", "ready to accept connections", **options)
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
        raise CannotRun(f"initdb failed: {made.stderr.strip()}")


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as taken:
        return int(taken.getsockname()[1])
