"""The filter that picks operations, for a list and for the preview of a bulk action.

The journal matches the fields that have columns. The others are matched here, so a page that they
narrow may be short, or empty, before the end.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

from effectgate.engine import access
from effectgate.identity import Principal
from effectgate.identity.principal import EVERY_TENANT
from effectgate.runtime.runtime import Runtime
from effectgate.views.summary import reasons
from effectgate_journal import reads
from effectgate_journal.model.operation import Operation

_MOST_EXAMINED = 500


@dataclass(frozen=True, slots=True)
class Filter(reads.Filter):
    handed_off: bool | None = None
    accepted_by: str | None = None
    reason_code: str | None = None

    @property
    def is_empty(self) -> bool:
        return self in (Filter(), Filter(tenant=EVERY_TENANT))

    @property
    def is_indexed(self) -> bool:
        """Whether the journal can match all of it."""
        return (self.handed_off, self.accepted_by, self.reason_code) == (None, None, None)

    def matches_the_rest(self, operation: Operation) -> bool:
        code = self.reason_code
        return (
            self.handed_off in (None, operation.handoff is not None)
            and self.accepted_by in (None, operation.accepted_by)
            and (code is None or any(each.code == code for each in reasons(operation)))
        )


async def matching(
    runtime: Runtime,
    caller: Principal,
    wanted: Filter,
    cursor: int | None,
    limit: int,
    keeps: Callable[[Operation], bool] | None = None,
) -> tuple[list[Operation], str | None]:
    """A page of the matches that the caller may see, newest first, and the next page's cursor.

    `keeps` narrows the page further. It is asked once about each match that the page covers.
    """
    wanted = replace(wanted, tenant=access.tenant_meant(caller, wanted.tenant))
    if not access.oversees(caller):
        task_id = caller.task_id or wanted.task_id
        if wanted.subject not in (None, caller.subject) or wanted.task_id not in (None, task_id):
            return [], None
        wanted = replace(wanted, tenant=caller.tenant, subject=caller.subject, task_id=task_id)
    if wanted.unresolved is None and (wanted.handed_off or wanted.accepted_by is not None):
        wanted = replace(wanted, unresolved=True)  # only those have handoffs, and they are few
    examined = limit if wanted.is_indexed and not keeps else _MOST_EXAMINED
    page = await runtime.journal.read.operations(wanted, cursor, examined)
    found, last = list[Operation](), None
    for each in page.items:
        if len(found) == limit:
            return found, last
        if wanted.matches_the_rest(each) and (keeps is None or keeps(each)):
            found.append(each)
        last = str(each.number)
    return found, last if page.has_more else None
