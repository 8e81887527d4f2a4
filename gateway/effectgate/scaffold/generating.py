"""Completes a `Draft` into a whole configuration, and saves it, for `effectgate init`.

The file is loaded before it is saved, holds only the hashes of its tokens, and replaces nothing.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from effectgate.config import Config, ConfigError, load_config
from effectgate.config.source.lock_file import lock_path, lock_text
from effectgate.identity.tokens import new_token
from effectgate.scaffold.client_text import client_entry, client_text
from effectgate.scaffold.draft import JOURNAL_FILE, CannotGenerate, Draft
from effectgate.scaffold.granting import Grants, first_grants
from effectgate.scaffold.saving import all_or_none, new_variables_path
from effectgate.scaffold.summary import Summary, summary
from effectgate.scaffold.yaml_writing import Comment, review, yaml_text
from effectgate_adapters import Json

_ADDRESS = "127.0.0.1:8080"
_TENANT = "default"
_PRINCIPALS = {
    "agent": {"tenant": _TENANT, "roles": ["agent"]},
    "operator": {"tenant": "*", "roles": ["operator", "approver", "auditor"]},
}


@dataclass(frozen=True, slots=True)
class Generated:
    files: list[str]
    tools: list[str]
    needs_approval: list[str]
    left_out: list[str]
    notes: list[str]
    to_review: int
    variables: list[str]
    url: str
    summary: Summary
    reads: list[str] = field(default_factory=list)
    """The names under which servers' resources and prompts are offered."""
    tokens: dict[str, str] = field(default_factory=dict, repr=False)
    client: Json = field(default=None, repr=False)
    """An MCP client's settings, under which it starts the gateway itself."""
    client_text: str = field(default="", repr=False)
    """The same, in the format of the client that the configuration was made from."""


def generate(draft: Draft, path: Path) -> Generated:
    """Raises `CannotGenerate`, `OSError`."""
    tokens = {subject: new_token() for subject in _PRINCIPALS}
    digests = {subject: each[1] for subject, each in tokens.items()}
    grants = first_grants(draft, "agent", _TENANT)
    private = new_variables_path(draft.name) if draft.saved else None
    files = {path: yaml_text(_document(draft, digests, grants, private))}
    files |= _lock(draft, path)
    config = _loaded(files, path)
    with all_or_none() as saver:
        for file, text in files.items():
            saver.create(file, text)
        if private:
            saver.create(private, variables_text(draft.saved), is_private=True)
    entry = client_entry(draft, path, tokens["agent"][0])
    return Generated(
        files=[str(file) for file in (*files, private) if file],
        tools=[name for name, tool in config.tools.items() if not tool.serves],
        needs_approval=[tool for tool in config.tools if tool in draft.needs_approval],
        left_out=list(draft.left_out),
        notes=[*draft.notes, *grants.notes, *variables_note(private)],
        to_review=reviews_in(files[path]),
        variables=list(draft.variables),
        url=f"http://{_ADDRESS}",
        summary=summary(config.tools.values()),
        reads=list(draft.reads),
        tokens={subject: each[0] for subject, each in tokens.items()},
        client={"mcpServers": {draft.name: entry}},
        client_text=client_text(draft, entry),
    )


def try_loading(draft: Draft) -> None:
    """Saves nothing. Raises `CannotGenerate` if the draft's tools would not load."""
    path = Path("effectgate.yaml")
    _loaded({path: yaml_text(sections(draft))} | _lock(draft, path), path)


def sections(draft: Draft) -> dict[str, Any]:
    """The top-level keys that hold a draft's services, targets and tools."""
    limits = {
        review("how many calls may run at once, and how many in an hour."): None,
        "max_concurrent": 16,
        "limits": [{"count": 10_000, "per": "1h"}],
    }
    written = {
        "not_secret": list(draft.not_secret),
        "services": dict.fromkeys(draft.services or [draft.name], limits),
        "targets": draft.targets,
        **draft.tool_sections,
    }
    return {key: value for key, value in written.items() if value}


def variables_text(values: Mapping[str, str]) -> str:
    note = "Values for ${env.NAME} in an effectgate configuration. Keep this file private."
    return yaml_text({Comment(note): None, **values})


def variables_note(path: Path | None) -> list[str]:
    note = f"The servers' secrets, and values that might be secret, are in {path}."
    return [f"{note} Keep it: the gateway reads it at each start."] if path else []


def reviews_in(text: str) -> int:
    return sum(line.lstrip().startswith("# REVIEW") for line in text.split("\n"))


def would_not_load(error: ConfigError) -> CannotGenerate:
    causes = "; ".join(problem.cause for problem in error.problems[:5])
    return CannotGenerate(f"the configuration would not load: {causes}")


def _document(
    draft: Draft, digests: dict[str, str], grants: Grants, variables: Path | None
) -> dict[Any, Any]:
    advice = (
        "a tool that you add later needs a grant too. The least demanding grant decides, so a "
        "wildcard here would lift the need for approval."
        if any("approvals" in grant for grant in grants.added)
        else "the agent may call every tool, unapproved. List the tools instead, and give the "
        "risky ones a grant of their own with `approvals: 1` or limits on `arguments`."
    )
    private = {
        Comment("This private file holds the values of the SAVED_ variables below."): None,
        "variables_file": str(variables),
    }
    return {
        Comment(
            "Made by `effectgate init`, and yours to edit. `effectgate check` says what each "
            "tool is guaranteed."
        ): None,
        "version": 1,
        "deployment": draft.name,
        "listen": _ADDRESS,
        "journal": {"url": f"sqlite:///{JOURNAL_FILE}"},
        Comment("Who may connect. `effectgate token new` makes a token and its hash."): None,
        "principals": [
            {"subject": subject, **principal, "token_sha256": digests[subject]}
            for subject, principal in _PRINCIPALS.items()
        ],
        review(advice): None,
        "grants": grants.added,
        **(private if variables else {}),
        **sections(draft),
        **{review(f"left out: {each}"): None for each in draft.left_out},
    }


def _lock(draft: Draft, path: Path) -> dict[Path, str]:
    has_pins = draft.pinned or draft.packs
    return (
        {lock_path(path): lock_text(draft.pinned, draft.packs, draft.servers)} if has_pins else {}
    )


def _loaded(files: dict[Path, str], path: Path) -> Config:
    with TemporaryDirectory() as folder:
        for file, text in files.items():
            Path(folder, file.name).write_bytes(text.encode())
        try:
            return load_config(Path(folder, path.name), {}, need_secrets=False)
        except ConfigError as error:
            raise would_not_load(error) from None
