"""Warns about a grant whose conditions never apply, because a wider grant allows the same calls.

Of the grants that match a call, the least demanding one decides, so a strict grant beside a wide
one restricts nothing. This is only a warning, since it is normal while one replaces the other.
"""

from collections.abc import Iterator, Mapping, Sequence

from effectgate_policies.engines.grant_index import glob_expression, grant_facts
from effectgate_policies.grants import After, Constraint, Grant, is_glob

_MAX_PAIRS = 250_000


def overlap_warnings(grants: Sequence[Grant]) -> Iterator[str]:
    """Conditional grants are left to the configuration's checks, which can name their lines."""
    demanding = [
        (at, e) for at, e in enumerate(grants) if any(_demands(e)) and not e.is_conditional
    ]
    for at, grant in demanding[: _MAX_PAIRS // max(len(grants), 1)]:
        for other_at, other in enumerate(grants):
            if makes_pointless(other, grant):
                strict, wide = grant_facts(at, grant), grant_facts(other_at, other)
                yield (
                    f"{strict['label']} restricts nothing: {wide['label']} allows all of its calls "
                    f"with fewer conditions; narrow {wide['label']} or remove it"
                )
                break


def makes_pointless(wide: Grant, narrow: Grant) -> bool:
    """Whether one grant allows all the calls of another, and asks less."""
    return _covers(wide, narrow) and _demands(wide) != _demands(narrow)


def _demands(grant: Grant) -> tuple[object, ...]:
    of_scope = set(grant.unless_labels or ()), set(grant.vouched or ())
    return grant.approvals, grant.require_task, grant.arguments, *of_scope, grant.after


def _covers(wide: Grant, narrow: Grant) -> bool:
    return (
        wide.approvals <= narrow.approvals
        and wide.tenant in (narrow.tenant, "*")
        and wide.require_task <= narrow.require_task
        and _names_cover(wide.tools, narrow.tools)
        and _names_cover(wide.subjects, narrow.subjects)
        and _all_admit(wide.arguments, narrow.arguments)
        and set(wide.unless_labels or ()) <= set(narrow.unless_labels or ())
        and set(wide.vouched or ()) <= set(narrow.vouched or ())
        and _after_covers(wide.after, narrow.after)
    )


def _after_covers(wide: After | None, narrow: After | None) -> bool:
    if wide is None or narrow is None:
        return wide is None
    return (
        wide.tool == narrow.tool
        and wide.within >= narrow.within
        and set(wide.same) <= set(narrow.same)
        and _all_admit(wide.arguments, narrow.arguments)
    )


def _all_admit(wide: Mapping[str, Constraint], narrow: Mapping[str, Constraint]) -> bool:
    return all(path in narrow and _admits(each, narrow[path]) for path, each in wide.items())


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
