"""Runs `opa` on a temporary copy of the sources, and reports errors with the original paths."""

import json
import re
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from effectgate_policies.build.sources import Sources
from effectgate_policies.build.syntax import RegoFile
from effectgate_policies.errors import InvalidPolicy

_TIMEOUT_SECONDS = 120
_WORTH_PARSING = re.compile(r"effectgate|\b(deny|approvals_required|input|data)\b")
_FILE_NAME = re.compile(r"(?:\./)?([^\s:'\"][^\n:'\"]*?\.(?:rego|json|ya?ml))(?=[:'\"])")


@dataclass(frozen=True, slots=True)
class Workspace:
    program: str
    root: Path
    sources: Sources
    data: bytes

    @property
    def folder(self) -> Path:
        return self.root / "sources"

    def add(self, files: Mapping[str, str]) -> None:
        for name, text in files.items():
            path = self.folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")

    def run(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        try:
            # The environment is left out: `opa` reads flags from it, and tests could print it.
            return subprocess.run(
                [self.program, *arguments],
                cwd=self.folder,
                env={},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                timeout=_TIMEOUT_SECONDS,
            )
        except subprocess.TimeoutExpired:
            cause = f"`opa {arguments[0]}` took more than {_TIMEOUT_SECONDS} s"
            raise InvalidPolicy(f"{self.sources.origin}: {cause}") from None

    def failure(self, finished: subprocess.CompletedProcess[str]) -> InvalidPolicy:
        text = (finished.stderr + finished.stdout).strip().expandtabs(4)
        text = re.sub(r"^error: (load error: )?(bundle \.: )?(bundle load failed on )?", "", text)
        text = re.sub(r"^\d+ errors? occurred( during loading)?:\s*", "", text)
        located = _FILE_NAME.sub(lambda found: self.original(found[1]), text)
        return InvalidPolicy(located if located != text else f"{self.sources.origin}: {text}")

    def original(self, name: str) -> str:
        """Returns the path of the file to which `Sources.rego` gave this name."""
        relative = name.removeprefix("/")
        for each in (relative, relative.removesuffix(".rego")):
            if each in self.sources.files:
                return str(self.sources.origin / each)
        return name

    def parse(self) -> list[RegoFile]:
        """Parses the files that could affect a decision. The build reports any syntax error."""
        files = []
        for name, text in self.sources.without_tests().rego().items():
            if _WORTH_PARSING.search(text):
                parsed = self.run("parse", "--format=json", "--json-include=locations", f"./{name}")
                if not parsed.returncode:
                    files.append(RegoFile(Path(self.original(name)), json.loads(parsed.stdout)))
        return files


@contextmanager
def workspace(sources: Sources) -> Iterator[Workspace]:
    """Copies the sources to a temporary folder, or raises `InvalidPolicy`."""
    program = shutil.which("opa")
    if program is None:
        raise InvalidPolicy(
            f"{sources.origin}: compiling Rego needs the `opa` program on PATH; install it, "
            "or run `effectgate policy build` where it is installed and set `policy.bundle`"
        )
    try:
        with TemporaryDirectory(prefix="effectgate-policy-") as root:
            space = Workspace(str(Path(program).absolute()), Path(root), sources, sources.data())
            space.folder.mkdir()
            space.add(sources.rego() | {"data.json": space.data.decode()})
            yield space
    except OSError as error:
        raise InvalidPolicy(f"{sources.origin}: the Rego cannot be compiled: {error}") from None
