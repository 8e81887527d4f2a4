"""Turns custom Rego or a bundle into a checked, compiled policy that includes the built-in pack.

Rego ignores a rule that nothing refers to. For a `deny` that means allowing what someone meant to
forbid, so a rule that looks meant for the pack but would never be consulted is a load error.
"""

import json
import logging
import re
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cache
from pathlib import Path

from effectgate_policies.build import bundle
from effectgate_policies.build.bundle import DATA, MANIFEST, NEEDS_DATA, PRE_READS_USED, WASM
from effectgate_policies.build.checks import inputs, names, operands, outputs
from effectgate_policies.build.pre_read_guards import guarded
from effectgate_policies.build.pre_read_rules import PreReadRules
from effectgate_policies.build.references import Reference, arguments_read, decision_files
from effectgate_policies.build.sources import PACK, Sources, decode, digest, is_source, pack_sources
from effectgate_policies.build.syntax import CUSTOM, HOOKS, RegoFile, Rule, rules_of
from effectgate_policies.build.workspace import Workspace, workspace
from effectgate_policies.decision import ENTRY_POINT
from effectgate_policies.errors import InvalidPolicy
from effectgate_policies.policy import ArgumentUse, PreReadUse

COMPILED_PACK = PACK.with_name("pack.wasm")
INVALID_PATTERNS = "effectgate/builtin/arguments/invalid_patterns"
MEETING = "effectgate/builtin/arguments/meeting"

_PACK_FOLDER = "effectgate-pack"
_PACK_ENTRY = "effectgate/decision.rego"
_PACK_CONDITIONS = "effectgate/builtin/conditions/conditions.rego"
_GUARDS = "effectgate-pre-reads/guards.rego"
_PACKAGE = re.compile(r"^\s*package\s+([\w.]+)", re.MULTILINE)
_HOOK_RULE = re.compile(r"^(deny|approvals_required)\s+(contains|:=)", re.MULTILINE)

logger = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Compiled:
    wasm: bytes
    data: bytes
    rego: Mapping[str, str]
    revision: str
    written: Sources
    """The custom files as they were written, so that messages can point into them."""
    missing_data: tuple[names.Missing, ...] = ()
    """Data that the rules need and the policy lacks. Only an OPA server could supply it."""
    arguments_read: tuple[ArgumentUse, ...] = ()
    pre_reads_used: tuple[PreReadUse, ...] | None = None
    """None if the rules cannot read `input.before`."""

    @property
    def has_pack(self) -> bool:
        return any(map(_is_of_pack, self.rego))

    def bundle(self) -> bytes:
        """Packs the Rego for an OPA server, and the WebAssembly for the embedded engine."""
        packages = re.findall(r"^\s*package\s+(\w+)", "\n".join(self.rego.values()), re.MULTILINE)
        # Naming roots lets a server hold other bundles, and its own `system.authz`, beside this.
        roots = sorted({"effectgate", *packages, *json.loads(self.data)})
        about: dict[str, object] = {"revision": self.revision, "roots": roots, "rego_version": 1}
        metadata: dict[str, object] = {}  # what a gateway without `opa` could not find out
        if self.missing_data:
            metadata[NEEDS_DATA] = [each.reference.path for each in self.missing_data]
        if self.pre_reads_used is not None:
            metadata[PRE_READS_USED] = [asdict(each) for each in self.pre_reads_used]
        about |= {"metadata": metadata} if metadata else {}
        built = {WASM: self.wasm, DATA: self.data, MANIFEST: json.dumps(about).encode()}
        rego = {name: text.encode() for name, text in self.rego.items()}
        return bundle.pack_bundle(rego | built)


@cache
def shipped_pack() -> Compiled:
    """Returns the built-in pack, which ships already compiled and so needs no `opa`."""
    revision = f"sha256:{pack_sources().digest()}"
    return Compiled(COMPILED_PACK.read_bytes(), b"{}", pack_files([]), revision, Sources(PACK, {}))


def compile_pack() -> bytes:
    with workspace(pack_sources()) as space:
        return build_wasm(space, ENTRY_POINT, INVALID_PATTERNS, MEETING)


def compile_custom(sources: Sources) -> Compiled:
    """Checks and compiles custom Rego, or raises `InvalidPolicy`."""
    _check_tests(sources)
    sources = sources.without_tests()
    with workspace(sources) as space:
        files = space.parse()
        rules = rules_of(files)
        pack = pack_files(rules)
        space.add(pack)
        _check_rules(sources, files)
        wasm = build_wasm(space, ENTRY_POINT)
        if not _define(rules, "effectgate.decision"):
            _check_extension(sources, files)
        absent = _check_references(space, files)
        found, guards = PreReadRules(decision_files(files)), {}
        if found.may_read and found.hooks:  # built twice, so that errors are about what was written
            space.add(guards := guarded(space, found, _GUARDS))
            wasm = build_wasm(space, ENTRY_POINT)
    revision = digest((pack_sources().digest() + sources.digest()).encode())
    rego, read = sources.rego() | guards | pack, arguments_read(decision_files(files))
    used = found.uses() if found.may_read else None
    return Compiled(wasm, space.data, rego, f"sha256:{revision}", sources, absent, read, used)


def open_bundle(path: Path) -> Compiled:
    """Reads a bundle, compiles it if it has no WebAssembly, and checks it if `opa` is there."""
    files = bundle.read_bundle(path)
    label = bundle.bundle_revision(path, files)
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
    needed = (Reference(each, str(path), is_optional=False) for each in bundle.needed_data(files))
    absent = tuple(filter(None, (names.missing(each, json.loads(encoded)) for each in needed)))
    written = Sources(path, texts | {DATA: data})
    compiled = Compiled(files[WASM], encoded, texts, revision, written, absent)
    used = bundle.pre_reads_used(path, files)
    # Nothing is known of the rules in a bundle that another tool built.
    compiled = replace(compiled, pre_reads_used=used if compiled.has_pack else used or ())
    return _check_built(path, compiled) if shutil.which("opa") else compiled


def _check_built(origin: Path, compiled: Compiled) -> Compiled:
    """Checks the Rego that a bundle was built from. Needs `opa`. Raises `InvalidPolicy`."""
    own = {name: text for name, text in compiled.rego.items() if not _is_of_pack(name)}
    with workspace(sources := Sources(origin, own | {DATA: compiled.data.decode()})) as space:
        _check_rules(sources, files := space.parse())
        # A bundle without the pack was built by another tool, and may not hold all of its Rego.
        absent = _check_references(space, files) if compiled.has_pack else compiled.missing_data
    read = arguments_read(decision_files(files))
    return replace(compiled, missing_data=absent, arguments_read=read)


def _check_rules(sources: Sources, files: Sequence[RegoFile]) -> None:
    rules = rules_of(files)
    uses_pack = not _define(rules, "effectgate.decision") or any(
        "effectgate.builtin" in text for text in sources.files.values()
    )
    if problems := [
        *inputs.input_problems(files),
        *outputs.output_problems(rules, pack_reads_hooks=uses_pack),
        *operands.operand_problems(decision_files(files)),
    ]:
        raise InvalidPolicy("\n".join(problems))


def _check_references(space: Workspace, files: Sequence[RegoFile]) -> tuple[names.Missing, ...]:
    """Refuses misspelt references, and returns the other data that rules need but lack."""
    sources, parsed = space.sources, {file.path for file in files}
    unparsed = [
        package
        for name, text in sources.files.items()
        if sources.origin / name not in parsed
        for package in _PACKAGE.findall(text)
    ]
    found = list(names.missing_references(files, unparsed, json.loads(space.data)))
    needed = [each for each in found if each.is_misspelt or not each.reference.is_optional]
    for each in found:
        if each not in needed:
            logger.warning("%s", each.message)
    if any(each.is_misspelt for each in needed):
        raise InvalidPolicy("\n".join(dict.fromkeys(each.message for each in needed)))
    return tuple(needed)


def _check_tests(sources: Sources) -> None:
    """Refuses a `deny` in a test file: its tests would pass, but it would not be enforced."""
    for name in sorted(sources.files.keys() - sources.without_tests().files.keys()):
        text = sources.files[name]
        if "effectgate.custom" in _PACKAGE.findall(text) and (found := _HOOK_RULE.search(text)):
            line = text.count("\n", 0, found.start()) + 1
            raise InvalidPolicy(
                f"{sources.origin / name}:{line}: a file whose name ends in _test.rego is not "
                f"enforced; move `{found[1]}` to another file, or rename this one"
            )


def _is_of_pack(name: str) -> bool:
    return name.startswith(f"{_PACK_FOLDER}/")


def lacks_conditions(compiled: Compiled) -> bool:
    """Whether it holds a built-in pack that does not read `input.conditional_grants`."""
    return compiled.has_pack and f"{_PACK_FOLDER}/{_PACK_CONDITIONS}" not in compiled.rego


def pack_files(rules: Sequence[Rule]) -> dict[str, str]:
    """Returns the files of the built-in pack, except those that the given rules replace."""
    files = dict(pack_sources().files)
    if _define(rules, "effectgate.decision"):
        del files[_PACK_ENTRY]
        if _define(rules, "effectgate.builtin"):
            files.clear()
    return {f"{_PACK_FOLDER}/{name}": text for name, text in files.items()}


def _define(rules: Sequence[Rule], path: str) -> bool:
    return any(rule.is_under(path) for rule in rules)


def build_wasm(space: Workspace, *entry_points: str) -> bytes:
    """Runs `opa build` and returns the module, or raises `InvalidPolicy`."""
    output = space.root / "bundle.tar.gz"
    flags = [f"--entrypoint={name}" for name in entry_points]
    finished = space.run("build", "--target=wasm", *flags, f"--output={output}", "--bundle", ".")
    if finished.returncode:
        raise space.failure(finished)
    return bundle.read_bundle(output)[WASM]


def _check_extension(sources: Sources, files: Sequence[RegoFile]) -> None:
    rules = rules_of(files)
    for rule in rules:
        if rule.is_under("effectgate.builtin"):
            raise InvalidPolicy(
                f"{rule.where}: effectgate.builtin belongs to the built-in pack; add rules in "
                "package effectgate.custom, or replace the pack by defining effectgate.decision"
            )
    if unread := next(names.unread_rules(files, rules), None):
        raise InvalidPolicy(unread)
    if not any(_define(rules, f"{CUSTOM}.{hook}") for hook in HOOKS):
        raise InvalidPolicy(
            f"{sources.origin}: no rule here has any effect; define `deny` or `approvals_required` "
            "in package effectgate.custom, or `decision` in package effectgate"
        )
