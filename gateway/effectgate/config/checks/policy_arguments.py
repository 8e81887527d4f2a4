"""Finds arguments that custom Rego reads and no tool has. A `deny` over one never holds."""

from collections.abc import Collection, Iterable, Iterator

from effectgate.config.errors import suggestion
from effectgate.config.plans.compiled import Tool
from effectgate.config.plans.schema_keywords import subschemas
from effectgate_policies import ArgumentUse


def unknown_arguments(uses: Iterable[ArgumentUse], tools: Collection[Tool]) -> Iterator[str]:
    """A tool that accepts any argument is not taken to have every one."""
    declared = [
        {name for _, each in subschemas(tool.input_schema) for name in each.get("properties", ())}
        for tool in tools
    ]
    for use in uses:
        faults = [tool.argument_schema.undeclared(use.path) for tool in tools]
        own = [fault for fault, names in zip(faults, declared, strict=True) if use.path[0] in names]
        if all(own) and any(faults):
            near = f": {own[0]}" if own else suggestion(use.path[0], set().union(*declared))
            yield (
                f"{use.where}: no tool has the argument `{'.'.join(use.path)}`{near}; "
                "a rule that needs it never holds"
            )
