"""What the journal's commands print."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from effectgate import wire
from effectgate.cli.terminal import Line, Styled, columns
from effectgate.plurals import counted

if TYPE_CHECKING:
    from effectgate.admin.archive import Key, Keys, Restored
    from effectgate_journal.audit.findings import Findings

_LOST_WITH_DATA_KEY = (
    "Values that were stored under the lost data key cannot be read again.",
    "Every unfinished mutation becomes outcome_unknown, even one that was only waiting, and loses",
    "its approvals. One that needs a lost value is handed off: check at the target, and close it.",
    "Earlier calls of a tool with `redact` may no longer be recognised, even by an effect key.",
)
_RELEASE = "Then run: effectgate journal release --evidence TEXT"


def findings(found: "Findings") -> Iterator[Line]:
    if count := found.problem_count:
        yield Styled(f"Not intact: {counted(count, 'problem')}.", "red")
        yield from columns((each.kind, each.where, each.message) for each in found.problems)
        return
    counts = f"{found.events} events, {found.pruned} pruned, {found.redacted} redacted"
    yield Styled(f"Intact: {counts}.", "green")
    if found.events:
        yield f"The last is event {found.last_seq}, with hash {found.last_hash}."
    if found.restores:
        yield Styled(f"Restores: {found.restores}. What each one forgot is not here.", "yellow")
    if found.lost_data_keys:
        yield Styled(f"Data keys given up: {found.lost_data_keys}.", "yellow")
    if found.signed_through < found.last_seq:
        yield f"Events from {found.signed_through + 1} on have no trusted signature yet."


def quarantine(status: wire.Journal) -> Iterator[Line]:
    latest = status["quarantine"]
    if latest is None:
        return
    if status["quarantined"]:
        yield Styled(f"The journal is in quarantine, because {latest['cause']}.", "yellow")
    else:
        yield (
            f"The quarantine is released. Until {latest['caution_until']}, "
            "each new call is looked up before it is sent."
        )
    if latest.get("only_lost_key"):
        yield f"It may not recognise calls of a tool with `redact` from before {latest['at']}."
    else:
        since = latest["forgotten_from"] or "its beginning"
        yield f"The journal may lack what happened from {since} to {latest['forgotten_until']}."
        yield "Limits and budgets do not count what is missing."
    yield "`effectgate ops --unresolved` lists the operations that have not ended."
    if status["quarantined"]:
        yield _RELEASE


def restored(done: "Restored") -> Iterator[Line]:
    if done.replaced:
        yield f"What the journal held before is kept in {done.replaced}."
    if done.carried_over:
        yield "Its idempotency keys, effect keys, halts and cancellations were carried over."
        yield "Task observations made after the backup were not, so record them again."
    else:
        yield "Do again any halt, cancellation or observation that came after the backup."
    if done.lost_labels:
        yield "Nothing shows what agents have read since the backup, so each has every label."
        yield "Trusted values and task tokens have ended. `effectgate scopes clear` clears a scope."
    if done.new_signing_key:
        yield Styled("The key that signed the backup is not here, so another signs now.", "yellow")
        yield "Add the former public key to the file that `effectgate journal keys` shows."
    if done.lost_data_key:
        yield from _LOST_WITH_DATA_KEY
    yield from quarantine(done.status)


def keys(found: "Keys") -> Iterator[Line]:
    def about(key: "Key") -> str:
        if key.needed is None:
            return "the journal does not depend on it yet"
        return f"needs {key.needed}, and {key.fault}" if key.fault else key.needed

    yield from columns(
        [
            ("data key", str(found.data_key.file), about(found.data_key)),
            ("signing key", str(found.signing_key.file), about(found.signing_key)),
            ("public keys", str(found.public_keys), ""),
            ("witness", str(found.witness), ""),
        ]
    )


def keys_of_backup(found: "Keys") -> Iterator[Line]:
    data, signing = found.data_key, found.signing_key
    if data.needed:
        yield Styled(f"It cannot be restored in full without data key {data.needed}.", "yellow")
        yield f"  That is not on this machine: {data.fault}." if data.fault else f"  {data.file}"
    else:
        yield "It needs no data key."
    if signing.needed and not signing.fault:
        yield "To verify the backup, and to sign after a restore, also keep these files:"
        yield from (f"  {each}" for each in (signing.file, found.public_keys) if each.exists())
    elif signing.needed:
        yield f"It is signed with key {signing.needed}, which is not on this machine."
    yield "The backup holds no key. Keep copies of the keys apart from it."


def data_key_replaced() -> Iterator[Line]:
    yield from _LOST_WITH_DATA_KEY
    yield Styled("The journal is in quarantine.", "yellow")
    yield "`effectgate ops --unresolved` lists the operations that have not ended."
    yield f"{_RELEASE} --caution DURATION, for as long as an earlier call might come again."


def signing_key_replaced(former: tuple[str, ...]) -> Iterator[Line]:
    yield "The next gateway to start signs with the key in its place, or makes a new one."
    yield "These former keys are now trusted, only because the journal lists them:"
    yield from (f"  {each}" for each in former)
    yield "Compare them with a receipt or an export from before the loss."
