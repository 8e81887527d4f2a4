"""The targets and tools of a first configuration, and the starter that a plain `init` writes."""

import re
import unicodedata
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from itertools import count
from typing import Any

from effectgate.config.source.lock_file import Definitions, PinnedServer
from effectgate.config.source.packs import Pack
from effectgate.errors import EffectgateError
from effectgate.scaffold.yaml_writing import Comment

JOURNAL_FILE = "effectgate.db"


class CannotGenerate(EffectgateError):
    """No configuration was written. The message says what to change."""


@dataclass(frozen=True, slots=True)
class Draft:
    name: str
    """The name of the deployment, and of its service unless `services` names them."""
    targets: dict[Any, Any]
    tool_sections: dict[Any, Any]
    """`tools`, and perhaps `tools_from`."""
    pinned: Mapping[str, Definitions] = field(default_factory=dict)
    """For the lock, by target."""
    servers: Mapping[str, PinnedServer] = field(default_factory=dict)
    """Also for the lock, by target."""
    reads: tuple[str, ...] = ()
    """The names of servers' resources and prompts, which are granted as tools are."""
    variables: tuple[str, ...] = ()
    """What the owner must set in the gateway's environment."""
    left_out: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    """What the owner may not expect."""
    needs_approval: tuple[str, ...] = ()
    """The tools that the agent may call only with an operator's approval."""
    packs: Mapping[str, Pack] = field(default_factory=dict)
    """For the lock, by the names that `tools_from` uses."""
    services: tuple[str, ...] = ()
    imported: tuple[str, ...] = ()
    """The names of the tools that `tools_from` brings."""
    saved: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The values that go into the `variables_file`, and not into the configuration."""
    not_secret: tuple[str, ...] = ()
    forwarded: Mapping[str, str] = field(default_factory=dict)
    """The variables that the owner's MCP client is to pass on, each in the client's own syntax."""
    client_section: tuple[str, ...] = ("mcpServers",)
    """Where that client's settings list its servers."""

    @property
    def tools(self) -> list[str]:
        own = (name for name in self.tool_sections.get("tools", ()) if isinstance(name, str))
        return list(dict.fromkeys([*self.imported, *own]))

    @property
    def granted(self) -> list[str]:
        """Everything that needs a grant."""
        return [*self.tools, *self.reads]


def selected(
    names: Sequence[str], include: Sequence[str], exclude: Sequence[str], what: str
) -> list[str]:
    """The names that the patterns choose. Raises `CannotGenerate` if one is idle, or all are."""
    for pattern in (*include, *exclude):
        if not any(fnmatchcase(name, pattern) for name in names):
            raise CannotGenerate(f"`{pattern}` matches no {what}. There are: {', '.join(names)}")
    chosen = [
        name
        for name in names
        if any(fnmatchcase(name, pattern) for pattern in include or ["*"])
        and not any(fnmatchcase(name, pattern) for pattern in exclude)
    ]
    if not chosen:
        raise CannotGenerate(f"--include and --exclude leave no {what}")
    return chosen


def unused(name: str, taken: Container[str], joint: str = "_") -> str:
    """The name, with a number after it if it is taken."""
    names = (name if number == 1 else f"{name}{joint}{number}" for number in count(1))
    return next(each for each in names if each not in taken)


def unaccented(text: str) -> str:
    letters = unicodedata.normalize("NFKD", text)
    return "".join(char for char in letters if not unicodedata.combining(char))


def slug(text: str, otherwise: str) -> str:
    return "-".join(re.findall(r"[a-z0-9]+", unaccented(text).lower()))[:40].strip("-") or otherwise


def starter() -> Draft:
    """Two tools over a folder of notes: enough to see each part of a tool at work."""
    name = {"type": "string", "pattern": "^[a-z0-9][a-z0-9_-]{0,63}$"}
    look = {"target": "files", "path": "notes/${args.name}.txt"}
    script = 'mkdir -p notes && cat > "notes/$1.txt"'
    write_note = {
        "description": "Save a note under a name, in place of any earlier one.",
        "service": "notes",
        "input_schema": _schema(name=name, text={"type": "string"}),
        Comment("One operation at a time holds a resource."): None,
        "resource": "${args.name}",
        "call": {
            "target": "shell",
            "argv": ["sh", "-c", script, "sh", "${args.name}"],
            "stdin": "${args.text}",
        },
        Comment("Writing twice is harmless, so it is sent again after a lost reply."): None,
        "resend": "always",
        Comment("It counts as done only once another target reads the result back."): None,
        "validation": {
            "within": "5s",
            "probes": [{"name": "saved", "call": look, "expect": "response.text == args.text"}],
        },
    }
    read_note = {
        "description": "Read the note with this name.",
        "kind": "read",
        "service": "notes",
        "input_schema": _schema(name=name),
        "call": look,
        "result": "response.text",
    }
    return Draft(
        name="notes",
        targets={
            Comment("The other adapters are http, mcp and tls."): None,
            "shell": {"command": {"cwd": "."}},
            "files": {"file": {"root": "."}},
        },
        tool_sections={"tools": {"write_note": write_note, "read_note": read_note}},
    )


def _schema(**properties: Any) -> dict[str, Any]:
    return {
        "type": "object",
        "required": list(properties),
        "additionalProperties": False,
        "properties": properties,
    }
