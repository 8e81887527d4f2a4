"""Finds the folders that a stdio MCP server is given, as far as its command and tools show.

An agent can read and write whatever the server can, so the gateway's own files must lie elsewhere.
A server counts as serving:

- each path on its command line, in any usual spelling: `.`, `--root=~/a`, `-v /a:/b`, `sh -c`
- its working folder, if the command names no folder but its code, and it takes paths or commands
- the whole repository around each of those, if it works with git

This is a reading of the command and no sandbox. A server can reach more than it is told to.
"""

import os
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from string import Template

from effectgate_adapters import Json

_CHANGE_FOLDER = ("sh", "-c", 'cd "$0" && exec "$@"')
_SHELLS = ("sh", "bash", "dash", "zsh")
_ENTRY_POINTS = ("__init__.py", "__main__.py", "index.js")
_LOCAL_ARGUMENT = re.compile(
    r"(?:\w+_)?(?:paths?|dir|directory|folder|files?|file_?(?:name|path)|cwd|command)", re.I
)
_GIT = re.compile(r"(?<![a-z])git(?![a-z])", re.I)
_REPOSITORY_OPTION = re.compile(r"--repo(?:sitory)?(?:=|$)")
_FOR_THE_SYSTEM = re.compile(r"HOME|TMPDIR|XDG_\w+|(?:PYTHON|NODE_|LD_LIBRARY_|CLASS)?PATH")


def run_in(folder: Path, command: Sequence[str]) -> list[str]:
    """The command, made to run in a folder other than the configuration's."""
    return [*_CHANGE_FOLDER, str(folder), *command]


def served_paths(
    command: Sequence[str], folder: Path, env: Mapping[str, str], tools: Iterable[Json] = ()
) -> set[Path]:
    """`folder` is where the command starts, and `tools` are the server's definitions."""
    if tuple(command[:3]) == _CHANGE_FOLDER and len(command) > 4:
        folder, command = folder / command[3], command[4:]
    values = [value for name, value in env.items() if not _FOR_THE_SYSTEM.fullmatch(name)]
    words, variables = [*_words(command)], {**env, "PWD": str(folder)}
    spellings = {each for word in (*words, *values) for each in _spellings(word, variables)}
    paths = {_real(folder / each) for each in spellings}
    tools = list(tools)
    names = [*(Path(each).name for each in (*command[:1], *words)), *(t["name"] for t in tools)]
    uses_git = any(map(_GIT.search, names))
    # On the machine where a file is only checked, the folder that it names may not exist.
    given = paths - {_real(folder / each) for each in words if _is_package(folder, each)}
    names_folder = any(map(_is_folder, given)) or any(map(_REPOSITORY_OPTION.match, words))
    if not names_folder and (uses_git or any(map(_takes_paths, tools))):
        paths.add(_real(folder))
    if uses_git:
        paths |= {_repository_of(each) for each in paths if _is_folder(each)}
    return paths


def holder(served: Iterable[Path], path: Path) -> Path | None:
    """The served path that holds this one, or holds a link on the way to it."""
    written = Path(os.path.normpath(path.absolute()))
    places = [_real(path), *map(_real, written.parents)]
    holders = (each for each in served if any(place.is_relative_to(each) for place in places))
    return min(holders, default=None)


def _words(command: Sequence[str]) -> Iterator[str]:
    """The arguments, and the words of any script that is given to a shell."""
    has_shell = any(Path(each).name in _SHELLS for each in command)
    for option, word in pairwise(command):
        yield word
        if has_shell and re.fullmatch(r"-[a-z]*c", option):
            script = shlex.shlex(word, posix=True, punctuation_chars=True)
            script.whitespace_split = True
            with suppress(ValueError):
                yield from script


def _spellings(word: str, variables: Mapping[str, str]) -> Iterator[str]:
    word = Template(word.replace("$(pwd)", "$PWD")).safe_substitute(variables)
    value = word.partition("=")[2]
    attached = word[2:] if re.match(r"-[A-Za-z][./~]", word) else ""
    parts = [each for each in re.split(r"[=,:]", word.replace("file://", "")) if each.strip("/")]
    for each in filter(None, (word, value, attached, *parts)):
        if "HOME" in variables and each.partition("/")[0] == "~":
            yield variables["HOME"] + each[1:]
        elif "\0" not in each:
            yield os.path.expanduser(each)  # noqa: PTH111 (`Path` raises for an unknown user)


def _takes_paths(tool: Json) -> bool:
    arguments = tool["inputSchema"].get("properties")
    return isinstance(arguments, dict) and any(map(_LOCAL_ARGUMENT.fullmatch, arguments))


def _repository_of(folder: Path) -> Path:
    """The folder itself, if it is in none."""
    roots = (each for each in (folder, *folder.parents) if os.path.lexists(each / ".git"))
    return next(roots, folder)


def _is_package(folder: Path, word: str) -> bool:
    """Whether the word may name the server's own code, as in `python -m notes` or `node build`."""
    is_bare = re.fullmatch(r"\w[\w-]*", word) is not None
    return is_bare and any(os.path.lexists(folder / word / each) for each in _ENTRY_POINTS)


def _is_folder(path: Path) -> bool:
    return os.path.isdir(path)  # noqa: PTH112 (`Path` raises for a word that is too long)


def _real(path: Path) -> Path:
    """Unlike `Path.resolve`, it takes a loop of links."""
    return Path(os.path.realpath(path))
