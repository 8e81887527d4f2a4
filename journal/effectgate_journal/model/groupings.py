"""Groupings: how a limit with `by` sorts a service's operations into one window for each value.

The gateway evaluates `by`, and an operation carries only a digest of each value. A grouping that
is new knows nothing of earlier operations, so it begins with a recount: a gateway reads those that
are unsettled or still inside the window, in order, and says which value each has. The service
admits no mutation until that is done. An earlier operation for which `by` gives no value could be
anyone's, so it counts against every value of its tenant.
"""

from hashlib import sha256

from msgspec.json import encode

from effectgate_journal.model import dedup_keys
from effectgate_journal.model.encryption import DataKey
from effectgate_journal.model.operation import Operation, Value

GROUPINGS_SETTING = "limit_groupings"


class Grouping(Value, frozen=True):
    """What the journal knows about one `by` of one service. All windows with that `by` share it."""

    number: int
    """The `seq` of the event that began it. Later operations are admitted with their value."""
    by: str
    key_id: str | None
    """The data key that its digests are made with, if the journal holds redacted values."""
    span_ms: int
    """The length of its longest window."""
    has_resources: bool
    from_ms: int
    """Operations that had settled by this time are not counted."""
    recounted: int = 0
    """The operations up to this number have been recounted."""
    pruned_ms: int = 0
    """Operations that had settled by this time may have been pruned before the recount."""
    has_valueless: bool = False
    """The recount has met an operation that has no value, and that counts."""
    valueless_ms: int = 0
    """When an operation that has no value last settled with an effect."""

    @property
    def name(self) -> str:
        """The key of its digest in `Operation.by_values`."""
        return dedup_keys.digest("grouping", self.by, self.key_id or "")[:12]

    @property
    def is_recounting(self) -> bool:
        return self.recounted < self.number

    def awaits_recount(self, operation: Operation) -> bool:
        return self.recounted < operation.number <= self.number

    def digest(self, tenant: str, value: str, key: DataKey) -> str:
        """`key` must be the one that `key_id` names, if it names one."""
        text = encode(("value", self.name, tenant, value))
        return (key.digest(text) if self.key_id else sha256(text).hexdigest())[:32]

    def valueless(self, tenant: str) -> str:
        """What stands for the digest of a value where an earlier operation has none."""
        return dedup_keys.digest("no value", self.name, tenant)[:32]


class Spending(Value, frozen=True):
    """What one operation that settled with an effect takes from its value's windows."""

    at_ms: int
    cost_micros: int
    resources: tuple[str, ...]
