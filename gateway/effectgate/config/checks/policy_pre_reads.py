"""Refuses custom Rego that reads a pre-read which no tool makes. A `deny` over one never holds."""

from collections.abc import Iterable, Mapping

from effectgate.config.errors import suggestion
from effectgate.config.plans.compiled import Tool
from effectgate_adapters import adapter_kind
from effectgate_policies import InvalidPolicy, PreReadUse


def require_known_pre_reads(uses: Iterable[PreReadUse], tools: Mapping[str, Tool]) -> None:
    """Raises `InvalidPolicy`."""
    faults: dict[tuple[str, str], str] = {}
    for use in uses:
        if fault := _fault(use, tools):
            faults.setdefault((use.where, use.path[0]), f"{use.where}: {fault}")
    if faults:
        raise InvalidPolicy("\n".join(faults.values()))


def _fault(use: PreReadUse, tools: Mapping[str, Tool]) -> str | None:
    name, *keys = use.path
    named = [each for each in use.tools if each in tools]
    made = [read for each in named or tools for read in tools[each].plan.before]
    own = [each for each in made if each.name == name]
    if not own:
        lacks = f"{' or '.join(named)} has no" if named else "no tool has a"
        return f"{lacks} pre-read named `{name}`{suggestion(name, [each.name for each in made])}"
    known = [adapter_kind(each.call.adapter).response_keys for each in own]
    if keys and all(each is not None and keys[0] not in each for each in known):
        listed = ", ".join(sorted({key for each in known for key in each or ()}))
        return f"the response of pre-read {name} has no `{keys[0]}`; it has {listed}"
    if keys[:1] == ["headers"] and keys[1:] and keys[1] != keys[1].lower():
        return f"a reply's header names are in lower case: write `{keys[1].lower()}`"
    return None
