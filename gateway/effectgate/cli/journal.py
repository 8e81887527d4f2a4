"""`effectgate journal`: checking, exporting, backing up, restoring and pruning."""

import os
import sys
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeVar

import typer

from effectgate import wire
from effectgate.cli import journal_text
from effectgate.cli.options import (
    DEFAULT_CONFIG,
    AsJson,
    ConfigFile,
    OperationId,
    argument,
    duration,
    flag,
    option,
)
from effectgate.cli.remote import REFUSED, fail, gateway
from effectgate.cli.terminal import ProgressBar, say, show
from effectgate.durations import format_duration

if TYPE_CHECKING:
    from effectgate.admin.archive import Keys
    from effectgate.client import Client
    from effectgate.config import Config
    from effectgate_journal.journal import Journal
    from effectgate_journal.model.operation import Actor

T = TypeVar("T")

app = typer.Typer(
    help="Check, export, back up, restore and prune the journal.", no_args_is_help=True
)

_DIRECTLY = (
    "Work on this configuration's journal directly. Without this option, the running "
    "gateway does it if you have a token."
)
DirectConfig = Annotated[Path | None, option("FILE", _DIRECTLY, "--config")]
AlwaysJson = Annotated[bool, typer.Option("--json", hidden=True)]


@app.command()
def verify(
    file: Annotated[
        Path | None, argument("An export, backup or receipt. Default: the journal.")
    ] = None,
    public_key: Annotated[
        Path | None, option("FILE", "Trusted keys. Default: the configured.")
    ] = None,
    config: ConfigFile = DEFAULT_CONFIG,
    as_json: AsJson = False,
) -> None:
    """Find events that were edited, removed or reordered, and state that does not match them."""
    from effectgate.admin import archive
    from effectgate_journal.errors import CannotOpen

    with _working() as bar:
        if public_key is None and file and not config.exists():
            raise CannotOpen("give --public-key, or the --config of the gateway that signed it")
        if public_key:
            trusted = archive.given_keys(public_key)
        else:
            trusted = archive.trusted_keys(_load(config), file)
        if file:
            found = archive.verify_file(file, trusted, bar)
        else:
            found = archive.verify_journal(_load(config), trusted, bar)
    show({"ok": not found.problems, **asdict(found)}, journal_text.findings(found), as_json)
    raise typer.Exit(REFUSED if found.problems else 0)


@app.command()
def export(
    file: Annotated[Path | None, argument("A new file. Default: stdout.")] = None,
    config: ConfigFile = DEFAULT_CONFIG,
    as_json: AlwaysJson = True,
) -> None:
    """Write every event as JSON lines, redacted and signed."""
    from effectgate.admin import archive

    with _working() as bar:
        loaded = _load(config)
        if file is None or str(file) == "-":
            archive.export(loaded, sys.stdout.buffer, bar)
        else:
            with open(file, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)) as out:
                try:
                    archive.export(loaded, out, bar)
                finally:
                    if out.tell() == 0:  # it would stand in the way of the next try
                        file.unlink()


@app.command()
def backup(
    file: Annotated[Path, argument("A new file.")],
    config: ConfigFile = DEFAULT_CONFIG,
    as_json: AsJson = False,
) -> None:
    """Copy the journal while gateways go on using it, and say which keys go with the copy."""
    from effectgate.admin import archive

    with _working() as bar:
        loaded = _load(config)
        events = archive.backup(loaded, file, bar)
        found = archive.keys(loaded, file)
    lines = [f"Wrote {events} events to {file}.", *journal_text.keys_of_backup(found)]
    show({"file": str(file), "events": events, "keys": _as_json(found)}, lines, as_json)


@app.command()
def restore(
    file: Annotated[Path, argument("A backup.")],
    lost_data_key: Annotated[
        bool, flag("--lost-data-key", "Continue although the backup's data key is lost.")
    ] = False,
    config: ConfigFile = DEFAULT_CONFIG,
    as_json: AsJson = False,
) -> None:
    """Replace the journal with a backup, in quarantine. What it held is kept in a file."""
    from effectgate.admin import archive

    with _working() as bar:
        done = archive.restore(_load(config), file, bar, lost_data_key=lost_data_key)
    shown = {
        **done.status,
        "replaced": done.replaced and str(done.replaced),
        "carried_over": done.carried_over,
        "new_signing_key": done.new_signing_key,
    }
    show(shown, journal_text.restored(done), as_json)


@app.command()
def keys(
    file: Annotated[Path | None, argument("A backup. Default: the journal.")] = None,
    config: ConfigFile = DEFAULT_CONFIG,
    as_json: AsJson = False,
) -> None:
    """Show where the witness and keys are, and exit 1 if a key that is needed is not there."""
    from effectgate.admin import archive

    with _working():
        found = archive.keys(_load(config), file)
    show(_as_json(found), journal_text.keys(found), as_json)
    raise typer.Exit(REFUSED if found.data_key.fault or found.signing_key.fault else 0)


@app.command("replace-key")
def replace_key(
    kind: Annotated[Literal["data", "signing"], argument("The key that is lost.")],
    config: ConfigFile = DEFAULT_CONFIG,
    as_json: AsJson = False,
) -> None:
    """Continue without a key that is lost for good. Losing the data key starts a quarantine."""
    from effectgate.admin import archive

    with _working():
        loaded = _load(config)
        if kind == "data":
            status = archive.replace_data_key(loaded)
            show(status, journal_text.data_key_replaced(), as_json)
        else:
            former = archive.replace_signing_key(loaded)
            show({"trusted": former}, journal_text.signing_key_replaced(former), as_json)


def _as_json(found: "Keys") -> dict[str, Any]:
    return asdict(
        found,
        dict_factory=lambda pairs: {k: str(v) if isinstance(v, Path) else v for k, v in pairs},
    )


@app.command()
def release(
    evidence: Annotated[str, option("TEXT", "What you checked.")],
    caution_ms: Annotated[
        int | None,
        duration("--caution", "For how long to look up each call before sending it. Default: 24h."),
    ] = None,
    config: DirectConfig = None,
    as_json: AsJson = False,
) -> None:
    """End the quarantine. It resolves no operation."""
    from effectgate.admin import upkeep
    from effectgate.payloads.masking import Masker

    if not evidence.strip():
        raise typer.BadParameter("must not be blank", param_hint="--evidence")
    period_ms = upkeep.DEFAULT_POST_RESTORE_MS if caution_ms is None else caution_ms

    def directly(loaded: "Config", _: ProgressBar, journal: "Journal") -> Awaitable[wire.Journal]:
        credentials = Masker(loaded.secrets | loaded.directory.secrets())
        return upkeep.release(journal, credentials, _local_user(), evidence, period_ms)

    status = _directly_or_remotely(
        config,
        as_json,
        lambda client: client.release_journal(evidence, caution=format_duration(period_ms)),
        directly,
    )
    show(status, journal_text.quarantine(status), as_json)


@app.command()
def prune(
    age_ms: Annotated[int, duration("--older-than", "Remove what settled longer ago.")],
    sign_earlier: Annotated[
        bool,
        flag("--sign-earlier", "Also sign pruning done before the key existed. Needs --config."),
    ] = False,
    config: DirectConfig = None,
    as_json: AsJson = False,
) -> None:
    """Remove old settled operations. A call that reuses one of their keys is refused."""
    from effectgate.admin import upkeep

    if sign_earlier and config is None:
        raise typer.BadParameter("needs --config", param_hint="--sign-earlier")

    def directly(loaded: "Config", bar: ProgressBar, journal: "Journal") -> Awaitable[wire.Pruned]:
        bar.begin("Pruning", None)
        user = _local_user()
        return upkeep.prune(journal, loaded, user, age_ms, bar.advance, sign_earlier=sign_earlier)

    pruned = _directly_or_remotely(
        config, as_json, lambda client: client.prune_journal(format_duration(age_ms)), directly
    )
    line = "Pruned {operations} operations, {tasks} tasks and {events} events from before {before}."
    show(pruned, [line.format_map(pruned)], as_json)


@app.command()
def migrate(config: ConfigFile = DEFAULT_CONFIG, as_json: AsJson = False) -> None:
    """Create the journal's tables, or bring them up to this release. A gateway does so too."""
    from effectgate.admin import archive

    with _working():
        had, has = archive.migrate(_load(config))
    line = f"The journal {'already had' if had == has else 'now has'} format {has}."
    show({"from": had, "to": has}, [line], as_json)


@app.command()
def receipt(operation_id: OperationId, as_json: AlwaysJson = True) -> None:
    """Print a settled operation's signed receipt, as JSON, from the gateway."""
    with gateway(as_json) as client:
        show(client.receipt(operation_id), [], as_json)


def _directly_or_remotely(
    config: Path | None,
    as_json: bool,
    remotely: Callable[["Client"], T],
    directly: Callable[["Config", ProgressBar, "Journal"], Awaitable[T]],
) -> T:
    """While a gateway has a SQLite journal, only that gateway can write to it."""
    from effectgate.admin import archive
    from effectgate_journal.errors import CannotOpen, InUse

    has_token = os.environ.get("EFFECTGATE_TOKEN") or os.environ.get("EFFECTGATE_TOKEN_FILE")
    if config or not has_token:
        with _working() as bar:
            loaded = _load(config or DEFAULT_CONFIG)
            try:
                return archive.with_journal(loaded, lambda journal: directly(loaded, bar, journal))
            except InUse:
                if not has_token:
                    advice = "stop it, or set EFFECTGATE_URL and an operator's EFFECTGATE_TOKEN"
                    raise CannotOpen(f"a gateway is using the journal: {advice}") from None
    with gateway(as_json) as client:
        return remotely(client)


def _load(config: Path) -> "Config":
    from effectgate.config.loading import load_for_journal

    return load_for_journal(config)


def _local_user() -> "Actor":
    from effectgate_journal.model.operation import Actor

    return Actor(f"local uid {os.getuid()}", "*")


@contextmanager
def _working() -> Iterator[ProgressBar]:
    from effectgate.config import ConfigError
    from effectgate_journal.errors import InUse, JournalError

    try:
        with ProgressBar() as bar:
            yield bar
    except BrokenPipeError:
        raise
    except InUse:
        fail("a gateway is using the journal: stop it, then run this again", REFUSED)
    except (ConfigError, JournalError, OSError) as error:
        say(f"effectgate: {error}".splitlines(), err=True)
        raise typer.Exit(REFUSED) from None
