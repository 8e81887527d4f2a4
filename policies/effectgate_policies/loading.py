"""From a `PolicySource` to a policy that is ready to decide, or an error that says why not."""

import json
import logging
import re
import shutil
import threading
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from effectgate_policies.build.bundle import DATA, WASM, bundle_revision, needed_data, read_bundle
from effectgate_policies.build.checks.grant_overlaps import overlap_warnings
from effectgate_policies.build.checks.names import missing
from effectgate_policies.build.checks.sample_calls import check_sample_calls
from effectgate_policies.build.compiler import (
    INVALID_PATTERNS,
    Compiled,
    check_built,
    compile_custom,
    pack_files,
)
from effectgate_policies.build.references import Reference
from effectgate_policies.build.sources import (
    PACK,
    Sources,
    decode,
    digest,
    is_source,
    pack_sources,
    read_folder,
)
from effectgate_policies.decision import DECISION
from effectgate_policies.engines.embedded import EmbeddedPolicy
from effectgate_policies.engines.encoding import encode
from effectgate_policies.engines.grant_index import GrantIndex, grant_facts
from effectgate_policies.engines.wasm.evaluator import (
    DeadlineExceeded,
    Evaluator,
    OutOfMemory,
    Program,
)
from effectgate_policies.errors import InvalidPolicy, PolicyUnavailable
from effectgate_policies.grants import Grant
from effectgate_policies.policy import Policy, PolicySource

COMPILED_PACK = PACK.with_name("pack.wasm")

_PATTERN_CHECK_SECONDS = 30
_compiling_pack = threading.Lock()

logger = logging.getLogger(__name__)


def load_policy(source: PolicySource, grants: Sequence[Grant]) -> Policy:
    """Blocks. Raises `InvalidPolicy`."""
    if sum(choice is not None for choice in (source.rego, source.bundle, source.server)) > 1:
        raise InvalidPolicy("a policy takes only one of rego, bundle and server")
    _check_patterns(grants)
    for warning in overlap_warnings(grants):
        logger.warning("%s", warning)
    index = GrantIndex(grants)
    if source.server is not None:
        from effectgate_policies.engines.server import ServerPolicy  # its client is slow to import

        return ServerPolicy(source, index)
    if source.rego is not None:
        compiled = compile_custom(read_folder(source.rego))
        program = _checked_program(source.rego, compiled, grants, source.timeout_ms)
    elif source.bundle is not None:
        compiled = _open_bundle(source.bundle)
        program = _checked_program(source.bundle, compiled, grants, source.timeout_ms)
    else:
        compiled, program = _compiled_pack(), _pack_program()
    return EmbeddedPolicy(
        program,
        index,
        custom=source.rego is not None or source.bundle is not None,
        needs_grant=pack_files([]).items() <= compiled.rego.items(),
        revision=f"{compiled.revision}+{index.digest[:16]}",
        timeout_ms=source.timeout_ms,
        arguments_read=compiled.arguments_read,
    )


@dataclass(frozen=True, slots=True)
class BuiltBundle:
    content: bytes
    revision: str
    server_only: tuple[str, ...]
    """The built-ins and the data it uses that the embedded engine lacks."""


def build_bundle(
    rego: Path | None, revision: str | None = None, grants: Sequence[Grant] = ()
) -> BuiltBundle:
    """The pack, with a folder's Rego if given, for either engine. Raises `InvalidPolicy`."""
    compiled, lacking = _compiled_pack(), []
    if rego is not None:
        compiled = compile_custom(read_folder(rego))
        with closing(_custom_program(rego, compiled)) as program:
            check_sample_calls(Sources(rego, compiled.written), program, grants, timeout_ms=None)
        lacking = [
            *program.missing_builtins,
            *dict.fromkeys(".".join(each.reference.path) for each in compiled.missing_data),
        ]
    if revision is not None:
        compiled = replace(compiled, revision=revision)
    return BuiltBundle(compiled.bundle(), compiled.revision, tuple(lacking))


@cache
def _compiled_pack() -> Compiled:
    revision = f"sha256:{pack_sources().digest()}"
    return Compiled(COMPILED_PACK.read_bytes(), b"{}", pack_files([]), revision)


def _pack_program() -> Program:
    with _compiling_pack:
        return _cached_pack_program()


@cache
def _cached_pack_program() -> Program:
    # Turning the module into machine code is most of a load, and a reload need not repeat it.
    return Program(_compiled_pack().wasm, with_pack=True)


def _open_bundle(path: Path) -> Compiled:
    files = read_bundle(path)
    label = bundle_revision(path, files)
    texts = {
        name: decode(path / name, content)
        for name, content in files.items()
        if is_source(path, name, content)
    }
    if WASM not in files:
        compiled = compile_custom(Sources(path, texts))
        return replace(compiled, revision=label or compiled.revision)
    data = texts.pop(DATA, "{}")
    if stray := [name for name in texts if not name.endswith(".rego")]:
        raise InvalidPolicy(f"{path}: {stray[0]} was added after the build; build the bundle again")
    revision = label or f"sha256:{digest(files[WASM] + data.encode())}"
    encoded = Sources(path, {DATA: data}).data()
    needed = (Reference(each, str(path), is_optional=False) for each in needed_data(files))
    absent = tuple(filter(None, (missing(each, json.loads(encoded)) for each in needed)))
    compiled = Compiled(files[WASM], encoded, texts, revision, texts | {DATA: data}, absent)
    return check_built(path, compiled) if shutil.which("opa") else compiled


def _custom_program(origin: Path, compiled: Compiled) -> Program:
    try:
        return Program(compiled.wasm, compiled.data, with_pack=compiled.has_pack)
    except OutOfMemory:
        raise
    except InvalidPolicy as error:
        raise InvalidPolicy(f"{origin}: {error}") from None


def _checked_program(
    origin: Path, compiled: Compiled, grants: Sequence[Grant], timeout_ms: int
) -> Program:
    if compiled.missing_data:  # this engine's data is fixed, so it never will be there
        messages = dict.fromkeys(each.message for each in compiled.missing_data)
        raise InvalidPolicy("\n".join(messages))
    program = _custom_program(origin, compiled)
    try:
        if DECISION not in program.entry_points:
            raise InvalidPolicy(
                f"{origin}: built without the entry point {DECISION}; use `effectgate policy build`"
            )
        if refusals := [
            _missing_builtin(each, origin, compiled.rego) for each in program.missing_builtins
        ]:
            raise InvalidPolicy("\n".join(refusals))
        check_sample_calls(
            Sources(origin, compiled.written), program, grants, timeout_ms=timeout_ms
        )
    except BaseException:
        program.close()
        raise
    return program


def _missing_builtin(builtin: str, origin: Path, rego: Mapping[str, str]) -> str:
    # A use is the name outside comments and strings.
    token = re.compile(
        rf"""#.*|(?<!\$)"(?:[^"\\\n]|\\.)*"|`[^`]*`|(?<![.\w])({re.escape(builtin)})(?![.\w])"""
    )
    places = (
        f"{origin / re.sub(r'(?i)(?<=[.]rego)[.]rego$', '', name)}:{line}"
        for name, text in rego.items()
        for found in token.finditer(text)
        if found[1] and (line := text.count("\n", 0, found.start()) + 1)
    )
    return (
        f"{next(places, origin)}: the embedded engine lacks the built-in {builtin}; do without it, "
        "or run this policy on an OPA server (`policy.server`)"
    )


def _check_patterns(grants: Sequence[Grant]) -> None:
    patterned = [
        grant_facts(position, grant)
        for position, grant in enumerate(grants)
        if any(constraint.pattern for constraint in grant.arguments.values())
    ]
    if not patterned:
        return
    evaluator = Evaluator(_pack_program())
    try:
        evaluator.start()
        document = encode({"grants": patterned})
        invalid = evaluator.evaluate(INVALID_PATTERNS, document, _PATTERN_CHECK_SECONDS)["result"]
    except (DeadlineExceeded, PolicyUnavailable):
        raise InvalidPolicy("the patterns in the grants are too large to compile") from None
    finally:
        evaluator.close()
    if invalid:
        raise InvalidPolicy("\n".join(f"{at}: the pattern is not in RE2 syntax" for at in invalid))
