"""Loads a policy from its `PolicySource`, checks it, and chooses the engine that runs it."""

import logging
import re
import threading
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from effectgate_policies.build import compiler
from effectgate_policies.build.checks.grant_overlaps import overlap_warnings
from effectgate_policies.build.checks.sample_calls import check_sample_calls
from effectgate_policies.build.compiler import Compiled
from effectgate_policies.build.sources import Sources, is_rego, read_folder
from effectgate_policies.decision import ENTRY_POINT
from effectgate_policies.engines.embedded import EmbeddedPolicy
from effectgate_policies.engines.encoding import encode
from effectgate_policies.engines.grant_index import GrantIndex, after_facts, grant_facts
from effectgate_policies.engines.wasm.evaluator import Evaluator, Program
from effectgate_policies.errors import DeadlineExceeded, InvalidPolicy, PolicyUnavailable
from effectgate_policies.grants import Grant
from effectgate_policies.policy import Policy, PolicySource, PreReadUse
from effectgate_policies.policy_input import ConstraintFacts, GrantFacts

_PATTERN_SECONDS = 30
_compiling_pack = threading.Lock()

logger = logging.getLogger(__name__)


def load_policy(source: PolicySource, grants: Sequence[Grant]) -> Policy:
    """Loads a policy, or raises `InvalidPolicy`. It blocks, so call it from a thread."""
    if sum(choice is not None for choice in (source.rego, source.bundle, source.server)) > 1:
        raise InvalidPolicy("set only one of policy.rego, policy.bundle and policy.server")
    _check_patterns(grants)
    for warning in overlap_warnings(grants):
        logger.warning("%s", warning)
    index = GrantIndex(grants, source.vouching_tools)
    if source.server is not None:
        from effectgate_policies.engines.server import ServerPolicy  # its client is slow to import

        return ServerPolicy(source, index)
    compiled = compiler.shipped_pack()
    if source.rego is not None:
        compiled = compiler.compile_custom(read_folder(source.rego))
    elif source.bundle is not None:
        compiled = compiler.open_bundle(source.bundle)
        if compiler.lacks_conditions(compiled) and any(each.is_conditional for each in grants):
            raise InvalidPolicy(
                f"{source.bundle} was built before grants had `unless_labels`, `vouched` and "
                "`after`, so those grants would never match; run `effectgate policy build` again"
            )
    custom = source.rego is not None or source.bundle is not None
    return EmbeddedPolicy(
        _checked_program(compiled, grants, source.timeout_ms) if custom else _pack_program(),
        index,
        custom=custom,
        needs_grant=compiler.pack_files([]).items() <= compiled.rego.items(),
        revision=f"{compiled.revision}+{index.digest[:16]}",
        timeout_ms=source.timeout_ms,
        arguments_read=compiled.arguments_read,
        reads_before=compiled.pre_reads_used is not None,
        pre_reads_used=compiled.pre_reads_used or (),
    )


@dataclass(frozen=True, slots=True)
class BuiltBundle:
    content: bytes
    revision: str
    server_only: tuple[str, ...]
    """The built-ins and data that the bundle needs and only an OPA server could supply."""
    pre_reads_used: tuple[PreReadUse, ...] = ()


def build_bundle(
    rego: Path | None, revision: str | None = None, grants: Sequence[Grant] = ()
) -> BuiltBundle:
    """Bundles the pack with the Rego in a folder, if one is given. Raises `InvalidPolicy`."""
    compiled, lacking = compiler.shipped_pack(), []
    if rego is not None:
        compiled = compiler.compile_custom(read_folder(rego))
        with closing(_custom_program(compiled)) as program:
            check_sample_calls(compiled.written, program, grants, timeout_ms=None)
        lacking = [
            *program.missing_builtins,
            *dict.fromkeys(".".join(each.reference.path) for each in compiled.missing_data),
        ]
    if revision is not None:
        compiled = replace(compiled, revision=revision)
    return BuiltBundle(
        compiled.bundle(), compiled.revision, tuple(lacking), compiled.pre_reads_used or ()
    )


def _pack_program() -> Program:
    with _compiling_pack:
        return _cached_pack_program()


@cache
def _cached_pack_program() -> Program:
    # Turning the module into machine code is most of a load, and a reload need not repeat it.
    return Program(compiler.shipped_pack().wasm, with_pack=True)


def _custom_program(compiled: Compiled) -> Program:
    origin = compiled.written.origin
    return Program(compiled.wasm, compiled.data, with_pack=compiled.has_pack, origin=origin)


def _checked_program(compiled: Compiled, grants: Sequence[Grant], timeout_ms: int) -> Program:
    if compiled.missing_data:  # the embedded engine cannot get data from anywhere else
        messages = dict.fromkeys(each.message for each in compiled.missing_data)
        raise InvalidPolicy("\n".join(messages))
    program, origin = _custom_program(compiled), compiled.written.origin
    try:
        if ENTRY_POINT not in program.entry_points:
            raise InvalidPolicy(
                f"{origin} lacks the entry point {ENTRY_POINT}; use `effectgate policy build`"
            )
        lacking = [_missing_builtin(each, compiled.written) for each in program.missing_builtins]
        if lacking:
            raise InvalidPolicy("\n".join(lacking))
        check_sample_calls(compiled.written, program, grants, timeout_ms=timeout_ms)
    except BaseException:
        program.close()
        raise
    return program


def _missing_builtin(builtin: str, written: Sources) -> str:
    # A bundle stores `mail.REGO` as `mail.REGO.rego`, and the message gives the original name.
    names = {re.sub(r"(?i)(?<=\.rego)\.rego$", "", name): name for name in written.files}
    files = {shown: written.files[name] for shown, name in names.items() if is_rego(name)}
    # The first alternatives skip comments and strings, so that only a real use is found.
    use = rf"""#.*|(?<!\$)"(?:[^"\\\n]|\\.)*"|`[^`]*`|(?<![.\w])({re.escape(builtin)})(?![.\w])"""
    where = Sources(written.origin, files).locate(use)
    return (
        f"{where}: the embedded engine lacks the built-in {builtin}; do without it, "
        "or run this policy on an OPA server (`policy.server`)"
    )


def meeting(constraints: Sequence[ConstraintFacts], calls: Sequence[object]) -> list[int]:
    """The positions of those arguments that satisfy all the constraints, as the pack judges.

    It blocks, so call it from a thread. Raises `PolicyUnavailable`.
    """
    grant, earlier = {"after": {"arguments": constraints}}, [{"arguments": each} for each in calls]
    with closing(Evaluator(_pack_program())) as evaluator:
        evaluator.start()
        document = encode({"conditional_grants": [grant], "earlier": earlier})
        try:
            return list(evaluator.evaluate(compiler.MEETING, document, _PATTERN_SECONDS)["result"])
        except DeadlineExceeded:
            raise PolicyUnavailable("the `arguments` of an `after` took too long") from None


def _check_patterns(grants: Sequence[Grant]) -> None:
    constrained: list[GrantFacts] = []
    for position, grant in enumerate(grants):
        constrained.append(facts := grant_facts(position, grant))
        if grant.after:
            label, of_earlier = f"{facts['label']}, after", after_facts(grant.after)["arguments"]
            constrained.append({**facts, "label": label, "arguments": of_earlier})
    patterned = [each for each in constrained if any("pattern" in e for e in each["arguments"])]
    if not patterned:
        return
    with closing(Evaluator(_pack_program())) as evaluator:
        evaluator.start()
        try:
            document = encode({"grants": patterned})
            envelope = evaluator.evaluate(compiler.INVALID_PATTERNS, document, _PATTERN_SECONDS)
        except (DeadlineExceeded, PolicyUnavailable):
            raise InvalidPolicy("the grants' patterns are too large; shorten them") from None
    if invalid := envelope["result"]:
        raise InvalidPolicy("\n".join(f"{at}: the pattern is not in RE2 syntax" for at in invalid))
