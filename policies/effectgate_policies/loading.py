"""From a `PolicySource` to a policy that is ready to decide, or an error that says why not."""

import re
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from effectgate_policies.bundle import DATA, WASM, bundle_revision, read_bundle
from effectgate_policies.compiler import (
    DECISION,
    INVALID_PATTERNS,
    Compiled,
    compile_custom,
    pack_beside,
)
from effectgate_policies.embedded import EmbeddedPolicy
from effectgate_policies.errors import InvalidPolicy, PolicyUnavailable
from effectgate_policies.grant_index import GrantIndex, encode, grant_facts
from effectgate_policies.grants import Grant
from effectgate_policies.machine import Machine, Overrun, Program
from effectgate_policies.policy import Policy, PolicySource
from effectgate_policies.sources import (
    PACK,
    Sources,
    decode,
    digest,
    is_source,
    pack_sources,
    read_folder,
)

COMPILED_PACK = PACK.with_name("pack.wasm")

_PATTERN_CHECK_SECONDS = 30
_compiling_pack = threading.Lock()


def load_policy(source: PolicySource, grants: Sequence[Grant]) -> Policy:
    """Blocks. Raises `InvalidPolicy`."""
    if sum(choice is not None for choice in (source.rego, source.bundle, source.server)) > 1:
        raise InvalidPolicy("a policy takes only one of rego, bundle and server")
    _check_patterns(grants)
    index = GrantIndex(grants)
    if source.server is not None:
        from effectgate_policies.server import ServerPolicy  # its client is slow to import

        return ServerPolicy(source, index)
    if source.rego is not None:
        compiled = compile_custom(read_folder(source.rego))
        program = _custom_program(source.rego, compiled)
    elif source.bundle is not None:
        compiled = _open_bundle(source.bundle)
        program = _custom_program(source.bundle, compiled)
    else:
        compiled, program = _compiled_pack(), _pack_program()
    return EmbeddedPolicy(
        program,
        index,
        custom=source.rego is not None or source.bundle is not None,
        revision=f"{compiled.revision}+{index.digest[:16]}",
        timeout_ms=source.timeout_ms,
    )


@dataclass(frozen=True, slots=True)
class BuiltBundle:
    content: bytes
    revision: str
    server_only: tuple[str, ...]
    """The built-ins it uses that the embedded engine lacks."""


def build_bundle(rego: Path | None, revision: str | None = None) -> BuiltBundle:
    """The pack, with a folder's Rego if given, for either engine. Raises `InvalidPolicy`."""
    compiled, missing = _compiled_pack(), []
    if rego is not None:
        compiled = compile_custom(read_folder(rego))
        missing = Program(compiled.wasm, compiled.data).missing_builtins
    if revision is not None:
        compiled = replace(compiled, revision=revision)
    return BuiltBundle(compiled.bundle(), compiled.revision, tuple(missing))


@cache
def _compiled_pack() -> Compiled:
    revision = f"sha256:{pack_sources().digest()}"
    return Compiled(COMPILED_PACK.read_bytes(), b"{}", pack_beside([]), revision)


def _pack_program() -> Program:
    with _compiling_pack:
        return _cached_pack_program()


@cache
def _cached_pack_program() -> Program:
    # Turning the module into machine code is most of a load, and a reload need not repeat it.
    return Program(_compiled_pack().wasm)


def _open_bundle(path: Path) -> Compiled:
    files = read_bundle(path)
    label = bundle_revision(path, files)
    texts = {name: decode(path / name, files[name]) for name in files if is_source(name)}
    if WASM not in files:
        compiled = compile_custom(Sources(path, texts))
        return replace(compiled, revision=label or compiled.revision)
    data = texts.pop(DATA, "{}").encode()
    if stray := [name for name in texts if not name.endswith(".rego")]:
        raise InvalidPolicy(f"{path}: {stray[0]} was added after the build; build the bundle again")
    return Compiled(files[WASM], data, texts, label or f"sha256:{digest(files[WASM] + data)}")


def _custom_program(origin: Path, compiled: Compiled) -> Program:
    try:
        program = Program(compiled.wasm, compiled.data)
    except InvalidPolicy as error:
        raise InvalidPolicy(f"{origin}: {error}") from None
    if DECISION not in program.entry_points:
        raise InvalidPolicy(
            f"{origin}: built without the entry point {DECISION}; use `effectgate policy build`"
        )
    if program.missing_builtins:
        raise InvalidPolicy(
            "\n".join(_refusal(name, origin, compiled.rego) for name in program.missing_builtins)
        )
    return program


def _refusal(builtin: str, origin: Path, rego: Mapping[str, str]) -> str:
    use = re.compile(rf"[^#]*?(?<![.\w]){re.escape(builtin)}\(")
    advice = "read input.time" if builtin.startswith("time.") else "do without it"
    if builtin == "internal.template_string":
        use, builtin, advice = re.compile(r"[^#]*?\$[\"`]"), '$"..."', "use sprintf"
    places = (
        f"{origin / name}:{number}"
        for name, text in rego.items()
        for number, line in enumerate(text.split("\n"), 1)
        if use.match(line)
    )
    return (
        f"{next(places, origin)}: the embedded engine lacks the built-in {builtin}; "
        f"{advice}, or run this policy on an OPA server"
    )


def _check_patterns(grants: Sequence[Grant]) -> None:
    patterned = [
        grant_facts(position, grant)
        for position, grant in enumerate(grants)
        if any(constraint.pattern for constraint in grant.arguments.values())
    ]
    if not patterned:
        return
    machine = Machine(_pack_program(), INVALID_PATTERNS)
    try:
        invalid = machine.evaluate(encode({"grants": patterned}), _PATTERN_CHECK_SECONDS)["result"]
    except (Overrun, PolicyUnavailable):
        raise InvalidPolicy("the patterns in the grants are too large to compile") from None
    finally:
        machine.close()
    if invalid:
        raise InvalidPolicy("\n".join(f"{at}: the pattern is not in RE2 syntax" for at in invalid))
