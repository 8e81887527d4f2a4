"""Says whether agents get what `lock` has just pinned, since a pin alone offers nothing."""

from collections.abc import Iterator, Sequence

from effectgate.config import Config
from effectgate.config.checks.idle_grants import fewest_approvals
from effectgate.scaffold.locking import Change, read_names


def next_steps(config: Config, changes: Sequence[Change]) -> Iterator[str]:
    granted = fewest_approvals(config.grants, config.tools)
    imported = {
        (tool.imported_from, tool.definition["name"]): name
        for name, tool in config.tools.items()
        if tool.definition
    }
    added = [each for each in changes if each.change == "added"]
    for target in dict.fromkeys(each.target for each in added):
        own = [each for each in added if each.target == target]
        reads = read_names(target, [each.tool for each in own if each.kind == "capability"])
        names = {e.tool: imported.get((target, e.tool)) for e in own if e.kind == "tool"}
        names |= {read: read if read in config.tools else None for read in reads}
        if absent := [pinned[:80] for pinned, name in names.items() if name is None]:
            yield (
                f"Not imported from `{target}`: {', '.join(absent)}. To offer one, add it to "
                "`include` under `tools_from`, and see that a grant covers it."
            )
        if ungranted := [name for name in names.values() if name and name not in granted]:
            yield f"No grant names: {', '.join(ungranted)}"
        if readable := [read for read in reads if read in granted]:
            yield (
                f"Your grants now cover {' and '.join(readable)}, so agents can read them. To "
                "prevent that, narrow the grants or the import's `include`."
            )
