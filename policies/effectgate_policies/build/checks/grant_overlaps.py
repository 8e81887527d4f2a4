"""Warns about a grant whose conditions never apply, because a wider grant allows the same calls.

Of the grants that match a call, the least demanding one decides, so a strict grant beside a wide
one restricts nothing. This is only a warning, since it is normal while one replaces the other.
"""

from collections.abc import Iterator, Sequence

from effectgate_policies.engines.grant_index import glob_expression, grant_facts
from effectgate_policies.grants import Constraint, Grant, is_glob

_MAX_PAIRS = 250_000


def overlap_warnings(grants: Sequence[Grant]) -> Iterator[str]:
    demanding = [(at, grant) for at, grant in enumerate(grants) if any(_demands(grant))]
    for at, grant in demanding[: _MAX_PAIRS // max(len(grants), 1)]:
        for other_at, other in enumerate(grants):
            if _demands(other) != _demands(grant) and _covers(other, grant):
                strict, wide = grant_facts(at, grant), grant_facts(other_at, other)
                yield (
                    f"{strict['label']} restricts nothing: {wide['label']} allows all of its calls "
                    f"with fewer conditions; narrow {wide['label']} or remove it"
                )
                break


def _demands(grant: Grant) -> tuple[object, ...]:
    return grant.approvals, grant.require_task, grant.arguments


def _covers(wide: Grant, narrow: Grant) -> bool:
    return (
        wide.approvals <= narrow.approvals
        and wide.tenant in (narrow.tenant, "*")
        and wide.require_task <= narrow.require_task
        and _names_cover(wide.tools, narrow.tools)
        and _names_cover(wide.subjects, narrow.subjects)
        and all(
            path in narrow.arguments and _admits(constraint, narrow.arguments[path])
            for path, constraint in wide.arguments.items()
        )
    )


def _names_cover(wide: Sequence[str], narrow: Sequence[str]) -> bool:
    # Only a `*` is sure to match whatever a wildcard in the other name stands for.
    globs = [each for each in wide if is_glob(each) and "?" not in each]
    return all(
        name in wide or any(glob_expression(each).fullmatch(name) for each in globs)
        for name in narrow
    )


def _admits(wide: Constraint, narrow: Constraint) -> bool:
    return (
        (wide.min is None or (narrow.min is not None and narrow.min >= wide.min))
        and (wide.max is None or (narrow.max is not None and narrow.max <= wide.max))
        and (wide.one_of is None or set(narrow.one_of or [object()]) <= set(wide.one_of))
        and (narrow.prefix or "").startswith(wide.prefix or "")
        and wide.pattern in (None, narrow.pattern)
    )
