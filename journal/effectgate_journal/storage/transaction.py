"""One transaction's view of the journal, as commands use it.

Commands read and record here, each seeing the ones before it. Nothing reaches the database until
the whole batch is flushed, in one statement per table, so state and events commit together.
"""

from collections.abc import Callable, Iterable, Mapping
from hashlib import sha256
from typing import Any, TypeAlias, TypeVar

from msgspec.json import Encoder
from msgspec.structs import replace
from sqlalchemy import Connection, Table, delete, select, tuple_

from effectgate_journal.errors import IllegalTransition, Refused
from effectgate_journal.model import dedup_keys, encryption, events, reducer, scopes, task_events
from effectgate_journal.model.groupings import GROUPINGS_SETTING, Grouping, Spending
from effectgate_journal.model.halts import Halt
from effectgate_journal.model.holds import ActiveOperation, as_active, locks_of, resource_keys
from effectgate_journal.model.limits import Limits, RetryBudget, Window, micros
from effectgate_journal.model.numbers import OperationNumber, ReplicaNumber, TaskNumber, first_seq
from effectgate_journal.model.operation import Operation
from effectgate_journal.model.quarantine import QUARANTINE_SETTING
from effectgate_journal.model.states import State
from effectgate_journal.model.tasks import Task, Use
from effectgate_journal.model.traffic import CALM, TRAFFIC_SETTING, Traffic
from effectgate_journal.rules.view import JournalView
from effectgate_journal.storage import queries, records, schema
from effectgate_journal.storage import scopes as stored_scopes
from effectgate_journal.storage.cache import StateCache
from effectgate_journal.storage.database import Database, Row
from effectgate_journal.storage.pruning import LAST_PRUNING_SETTING, Pruner
from effectgate_journal.storage.rows import operation_row, task_row
from effectgate_journal.storage.tables import Tables
from effectgate_journal.storage.usage import Totals
from effectgate_journal.storage.value_usage import ValueUsage, ValueUsages

_F = TypeVar("_F", bound=events.Event)

_MOST_BYTES = 2 * 2**20
_LARGE_ROW_BYTES = 16 * 2**10

_encode = Encoder().encode
_FETCHED = (events.PreRead, events.LookedUp, events.Probed, events.Rechecked)


Redact: TypeAlias = Callable[[Operation, Any], Any]
"""Returns an event with every echo of its operation's redacted arguments taken out."""


class Transaction(Tables, JournalView):
    cache: StateCache

    def __init__(
        self,
        database: Database,
        connection: Connection,
        cache: StateCache,
        now_ms: int,
        redact: Redact | None = None,
        data_key: encryption.DataKey | None = None,
    ) -> None:
        super().__init__(database, connection)
        self.cache = cache
        self.now_ms = now_ms
        self.changed: dict[str, Operation] = {}
        self.recorded: list[tuple[events.Event, Operation | None]] = []
        self.settled: list[Operation] = []
        self.controls_moved = False
        self._bytes = 0
        self._redact = redact
        self._data_key = data_key
        self._events: list[Row] = []
        self._tasks: dict[str, Task] = {}
        self._changed_tasks: set[str] = set()
        self._scopes: dict[scopes.ScopeKey, scopes.Scope] = {}
        self._changed_scopes: set[scopes.ScopeKey] = set()
        self._keys: dict[str, str | None] = {}
        self._new_keys: dict[str, str] = {}
        self._used_services: set[str] = set()
        self._values = ValueUsages(connection)
        self._traffic_moved = False
        self.stirred_services: set[str] = set()
        """Those whose queues may be able to move."""

    # Reading

    @property
    def is_full(self) -> bool:
        """Whether it has as much to write as one transaction should."""
        return self._bytes >= _MOST_BYTES

    def find(self, operation_id: str) -> Operation | None:
        known = self.changed.get(operation_id) or self.cache.operations.get(operation_id)
        if known:
            return known
        document = self._connection.scalar(queries.OPERATION_BY_ID, {"id": operation_id})
        self._bytes += len(document or "")
        return queries.OPERATION.decode(document) if document else None

    def find_task(self, task_id: str) -> Task | None:
        """Tasks are not cached, so each transaction reads what any replica last wrote."""
        if task_id not in self._tasks and (stored := queries.task(task_id, self._connection)):
            self._tasks[task_id] = stored
        return self._tasks.get(task_id)

    @property
    def tasks_seen(self) -> set[str]:
        """With those whose scopes it has read."""
        return {*self._tasks, *(each.id for each in self._scopes if each.kind == "task")}

    @property
    def scopes_seen(self) -> list[scopes.Scope]:
        return list(self._scopes.values())

    def scope(self, key: scopes.ScopeKey) -> scopes.Scope:
        """Scopes are not cached either."""
        if key not in self._scopes:
            self._scopes[key] = stored_scopes.stored(key, self._connection)
            self._bytes += len(_encode(self._scopes[key].trusted))
        return self._scopes[key]

    def scopes_with_values(self) -> list[scopes.ScopeKey]:
        """As they were stored before this transaction. It reads every scope."""
        return [each.key for each in stored_scopes.every_stored(self._connection) if each.trusted]

    def tasks_with_tokens(self) -> list[str]:
        """As they were stored before this transaction."""
        return queries.tasks_with_tokens(self.now, self._connection)

    def prefetch_keys(self, digests: Iterable[str]) -> None:
        if missing := [each for each in digests if each not in self._keys]:
            self._keys.update(dict.fromkeys(missing))
            self._keys.update(self.stored_keys(missing))

    def key_holder(self, digest: str) -> str | None:
        self.prefetch_keys([digest])
        return self._keys[digest]

    def with_undoing(self, operation: Operation) -> Operation:
        if operation.compensation and not operation.undone:
            undoing = self.find(operation.compensation)
            if undoing and undoing.may_have_effect:
                return self.record(operation, events.Undoing(undoing.id))
        return operation

    def had_ended(self, earlier: Operation, later: Operation) -> bool:
        columns = schema.events.c
        ended = columns.operation_number == earlier.number, columns.state == earlier.state.value
        query = select(columns.seq).where(*ended, columns.seq < first_seq(later.number))
        return self._connection.scalar(query.limit(1)) is not None

    def last_touched_ms(self, service: str, resource: str) -> int | None:
        touches = schema.touches.c
        own = (touches.service == service) & (touches.resource == resource)
        touched_ms: int | None = self._connection.scalar(select(touches.at_ms).where(own))
        return touched_ms

    def plan_document(self, revision: str) -> str | None:
        return queries.revision(revision, self._connection)

    def data_key_id(self) -> str | None:
        return queries.setting(encryption.DATA_KEY_SETTING, self._connection)

    def fits_window(self, window: Window, active: ActiveOperation) -> bool:
        usage, holds = self.cache.usage(active.service), self.cache.holds[active.service]
        return usage.admits(window, holds, active, self.now_ms)

    def window_frees_in_ms(self, service: str, window: Window) -> int | None:
        return self.cache.usage(service).frees_in_ms(window, self.now_ms)

    def spent_on(self, grouping: Grouping, value: str) -> ValueUsage:
        return self._values.of(grouping, value)

    def retries(self, service: str, budget: RetryBudget) -> tuple[int, int]:
        return self.cache.usage(service).retries(budget, self.now_ms)

    def is_member(self, replica: ReplicaNumber) -> bool:
        return replica in self.replicas()

    @property
    def pruner(self) -> Pruner:
        return Pruner(self._connection, self._put)

    def last_pruning(self) -> events.Pruned | None:
        """The latest `pruned` event. Reading the chain keeps pruning from signing another's gap."""
        for event, _ in reversed(self.recorded):
            if isinstance(event, events.Pruned):
                return event
        return self.pruner.pruning_at(self.setting(LAST_PRUNING_SETTING, int) or 0)

    # Recording

    @property
    def _next_seq(self) -> int:
        return self.cache.seq + 1

    def begin(self, draft: Operation) -> Operation:
        """Record a new operation. Raises `Refused` if this gateway lacks a key that it needs."""
        if draft.state not in reducer.INITIAL:
            raise IllegalTransition(f"an operation cannot begin as {draft.state}")
        self._check_key(draft)
        operation = replace(
            draft,
            number=OperationNumber(self._next_seq),
            skew=self.cache.skew,
            created_ms=self.now_ms,
            updated_ms=self.now_ms,
            settled_ms=self.now_ms if draft.ending else None,
        )
        self._append(events.Proposed(operation), operation.tenant, operation)
        self._keep(operation)
        if operation.ending:
            self.settled.append(operation)
        if operation.task_id and not operation.ending:
            self._charge(operation.task_id, operation, Use(1, cost_micros=micros(operation.cost)))
        return operation

    def record(self, operation: Operation, event: events.Change) -> Operation:
        """Change an operation, which must be the latest version of it."""
        event = self._redacted(operation, event)
        encrypted = getattr(event, "encrypted", None)
        if encrypted and not self.takes_key(encryption.key_id_of(encrypted)):
            event = replace(event, encrypted=None)  # what a target said is recorded all the same
        changed = reducer.apply(operation, event, self.now_ms)
        self._append(event, changed.tenant, changed)
        self._keep(changed)
        if changed.ending and not operation.ending:
            self.settled.append(changed)
        if changed.compensates and changed.may_have_effect != operation.may_have_effect:
            self._note_undoing(changed, changed.compensates)
        if isinstance(event, events.Waiting) and event.wait.reasons[0].code == "stale_evidence":
            self.index_objections(changed)
        if changed.task_id and (use := _use(operation, event, changed)):
            self._charge(changed.task_id, changed, use)
        if changed.ending and not operation.ending and changed.may_have_effect:
            self._settled_with_effect(changed)
            if changed.skew != self.cache.skew:
                return self.record(changed, events.SkewNoted(self.cache.skew))
        return changed

    def _redacted(self, operation: Operation, event: _F) -> _F:
        if operation.encrypted_arguments is None or self._redact is None:
            return event
        redacted: _F = self._redact(operation, event)
        return redacted

    def _note_undoing(self, compensation: Operation, original_id: str) -> None:
        if original := self.find(original_id):
            by = compensation.id if compensation.may_have_effect else None
            self.record(original, events.Undoing(by))

    def takes_key(self, key_id: str) -> bool:
        """Whether a value may be stored under this data key. The first to be asked about wins."""
        needed = self.data_key_id()
        if needed is None:
            self.set_setting(encryption.DATA_KEY_SETTING, key_id)
        return needed in (None, key_id)

    def depend_on_key(self, key_id: str, *, in_digests: bool = False) -> None:
        """Raises `Refused` if the journal has another, so call it before anything is recorded."""
        if not self.takes_key(key_id):
            self.refuse_other_key(key_id)
        if in_digests and self.cache.digests_key is None:
            self.set_setting(encryption.DIGESTS_SETTING, key_id)
            self.cache.digests_key = key_id

    def forget_data_key(self) -> None:
        self.delete_settings(encryption.DATA_KEY_SETTING, encryption.DIGESTS_SETTING)

    def refuse_other_key(self, key_id: str) -> None:
        if (needed := self.data_key_id()) not in (None, key_id):
            raise _other_key(needed, key_id)

    def _check_key(self, draft: Operation) -> None:
        needed, own = self.cache.digests_key, self._data_key
        if own and draft.kind == "mutation" and needed not in (None, own.id):
            raise _other_key(needed, own.id)  # it may be a repeat that only that key would show
        if draft.encrypted_arguments:
            names = *draft.resources, draft.effect_key or ""
            in_digests = any(each.startswith(encryption.KEYED) for each in names)
            key_id = encryption.key_id_of(draft.encrypted_arguments)
            self.depend_on_key(key_id, in_digests=in_digests)

    def index_objections(self, operation: Operation) -> None:
        """Let later calls with the same aim find the objections to this operation."""
        for digest in dedup_keys.objections(operation):
            self.set_key(digest, operation.id)

    def begin_task(self, draft: Task) -> Task:
        number, now_ms = TaskNumber(self._next_seq), self.now_ms
        task = replace(draft, number=number, created_ms=now_ms, updated_ms=now_ms)
        return self._keep_task(task, task_events.Opened(task.id, task))

    def record_of_task(self, event: task_events.Change) -> Task:
        task = task_events.apply(self.task(event.task_id), event, self.now_ms)
        return self._keep_task(task, event)

    def record_of_scope(self, event: scopes.Change) -> scopes.Scope:
        key = event.scope
        self._scopes[key] = scopes.apply(self.scope(key), event, self.now_ms)
        self._changed_scopes.add(key)
        self._append(event, key.tenant, None, key.name)
        return self._scopes[key]

    def _charge(self, task_id: str, operation: Operation, use: Use) -> None:
        hidden = bool(operation.redact and use.cost_micros)
        fetched = bool(operation.fetched and use.cost_micros)
        self.record_of_task(task_events.Charged(task_id, operation.id, use, hidden, fetched))

    def _keep_task(self, task: Task, event: task_events.Opened | task_events.Change) -> Task:
        self._append(event, task.tenant, None, task.id)
        self._tasks[task.id] = task
        self._changed_tasks.add(task.id)
        return task

    def note(self, operation: Operation, notes: Iterable[events.Note]) -> None:
        """Add events to an operation's timeline without changing the operation."""
        for each in notes:
            self._append(self._redacted(operation, each), operation.tenant, operation)

    def announce(self, note: events.Note, tenant: str | None = None) -> int:
        """Record something that belongs to no operation. Returns its `seq`."""
        self._append(note, tenant, None)
        return self.cache.seq

    def set_key(self, digest: str, operation_id: str) -> None:
        self._keys[digest] = self._new_keys[digest] = operation_id

    def release_keys(self, held: Mapping[str, str]) -> None:
        """Delete each dedup key that still points to the given operation."""
        pairs = tuple_(*schema.dedup_keys.c).in_(list(held.items()))
        self._connection.execute(delete(schema.dedup_keys).where(pairs))
        for digest, operation_id in held.items():
            if self._keys.get(digest) == operation_id:
                self._keys[digest] = None

    def count(self, service: str, more: Totals) -> None:
        self.cache.usage(service).add(more)
        self._used_services.add(service)

    def set_traffic(self, service: str, traffic: Traffic) -> None:
        if traffic == self.traffic(service):
            return
        self.cache.traffic[service], self._traffic_moved = traffic, True
        if traffic == replace(CALM, skew=traffic.skew):
            del self.cache.traffic[service]

    def set_limits(self, wanted: Mapping[str, Limits], by: str | None) -> list[str]:
        """Returns the services whose limits have changed."""
        known, rows = self.cache.limits, []
        for service, limits in wanted.items():
            version, former = known.get(service, (0, None))
            if limits != former:
                known[service] = (version + 1, limits)
                self.announce(events.LimitsSet(service, version + 1, limits, by))
                self.stirred_services.add(service)
                if former and former.pace != limits.pace:
                    afresh = replace(self.traffic(service), next_turn_ms=0, next_send_ms=0)
                    self.set_traffic(service, afresh)
                rows.append((service, version + 1, _encode(limits).decode()))
        self._put(schema.services, rows)
        return [row[0] for row in rows]

    def set_groupings(self, service: str, groupings: tuple[Grouping, ...]) -> None:
        if groupings != self.cache.groupings.get(service, ()):
            every = self.cache.groupings | {service: groupings}
            self.cache.groupings = {name: each for name, each in every.items() if each}
            self.set_setting(GROUPINGS_SETTING, self.cache.groupings)
            self.announce(events.GroupingsSet(service, groupings))

    def update_grouping(self, service: str, grouping: Grouping) -> None:
        known = self.cache.groupings[service]
        self.set_groupings(service, tuple(grouping if e.by == grouping.by else e for e in known))

    def set_halt(self, halt: Halt) -> None:
        self._put(schema.halts, [(halt.id, _encode(halt).decode())])
        self.cache.halts[halt.id] = halt
        self.announce(events.Halted(halt), halt.tenant)
        self.controls_moved = True

    def lift_halt(self, halt: Halt, by: str, *, expired: bool = False) -> None:
        self._connection.execute(delete(schema.halts).where(schema.halts.c.id == halt.id))
        del self.cache.halts[halt.id]
        self.announce(events.HaltLifted(halt.id, by, expired), halt.tenant)
        self.controls_moved = True

    def set_quarantine(self, event: events.Quarantined | events.QuarantineReleased) -> None:
        self.set_setting(QUARANTINE_SETTING, event.quarantine)
        self.cache.quarantine, self.controls_moved = event.quarantine, True
        self.announce(event)

    def set_renamed(self, tool: str, former: str) -> None:
        """Record it both ways, since a replica with the former name may still be running."""
        others = self.cache.renamed_tools
        others.setdefault(tool, []).append(former)
        others.setdefault(former, []).append(tool)
        self.announce(events.ToolRenamed(tool, former))
        self.set_setting(queries.RENAMES_SETTING, others)

    def add_replica(self, name: str) -> ReplicaNumber:
        return ReplicaNumber(self.announce(events.ReplicaJoined(name)))

    def remove_replica(self, number: ReplicaNumber, *, lease_expired: bool) -> None:
        statement = delete(schema.replicas).where(schema.replicas.c.number == number)
        if self._connection.execute(statement).rowcount:
            self.announce(events.ReplicaLeft(number, lease_expired))

    def _keep(self, operation: Operation) -> None:
        self._bytes += self.cache.large_rows.pop(operation.id, 0)
        self.changed[operation.id] = operation
        active: ActiveOperation | None = None
        if operation.ending:
            self.cache.operations.pop(operation.id, None)
        else:
            self.cache.operations[operation.id] = operation
            active = as_active(operation)
        former = self.cache.set_active(operation.id, active)
        if former and (
            (former.holds_resource and not (active and active.holds_resource))
            or (former.holds_slot and not (active and active.holds_slot))
            or (former.reserves and not (active and active.reserves))
            or former.keeps_looking
        ):
            self.stirred_services.add(former.service)
            self.stirred_services |= self.cache.resources.services_waiting(former)

    def _settled_with_effect(self, operation: Operation) -> None:
        if operation.reopened:
            return
        spent = Totals(self.now_ms, settled=1, cost_micros=micros(operation.cost))
        self.count(operation.service, spent)
        self.cache.usage(operation.service).unwritten_touches.update(resource_keys(operation))
        for grouping in self.cache.groupings.get(operation.service, ()):
            if not grouping.awaits_recount(operation):
                self._charge_value(grouping, operation)
        if not (operation.released or operation.compensated_by):  # else its successor came later
            for lock in locks_of(operation):
                self.set_key(dedup_keys.last_change(*lock), operation.id)
        original = self.find(operation.predecessor) if operation.predecessor else None
        if original is None:
            return
        if operation.compensates and operation.state is State.OUTCOME_VERIFIED:
            self.record(original, events.Compensated(operation.id))
        elif not original.ending:
            self.record(original, events.Released(operation.id))

    def _charge_value(self, grouping: Grouping, operation: Operation) -> None:
        valueless = grouping.valueless(operation.tenant)
        value = operation.by_values.get(grouping.name, valueless)
        spent = Spending(self.now_ms, micros(operation.cost), resource_keys(operation))
        self.spent_on(grouping, value).add(spent)
        if value == valueless and self.now_ms > grouping.valueless_ms:
            self.update_grouping(operation.service, replace(grouping, valueless_ms=self.now_ms))

    def _append(
        self,
        event: events.Event,
        tenant: str | None,
        operation: Operation | None,
        task_id: str | None = None,
    ) -> None:
        cache = self.cache
        cache.seq = self._next_seq
        self.recorded.append((event, operation))
        event_type, data = str(event.__struct_config__.tag), _encode(event)
        if self._data_key and (isinstance(event, _FETCHED) or (operation and operation.fetched)):
            # An agent is shown this event's hash, and not all of its data or the salt.
            salt = self._data_key.digest(cache.hash.encode())[:32]
            data = b'%b,"salt":"%b"}' % (data[:-1], salt.encode())
        self._bytes += len(data)
        number, operation_id, state = (
            (operation.number, operation.id, operation.state.value) if operation else (None,) * 3
        )
        heading = (cache.seq, self.now_ms, event_type, tenant)
        digest = sha256(data).hexdigest()
        cache.hash = records.link(cache.hash, (*heading, operation_id, state), digest)
        about = (number, operation_id, task_id, state)
        self._events.append((*heading, *about, data.decode(), cache.hash))

    def flush(self) -> None:
        if self._traffic_moved:
            self.set_setting(TRAFFIC_SETTING, self.cache.traffic)
        unsettled = self.cache.unsettled
        totals: list[Row] = []
        touches: list[Row] = []
        for service in sorted(self._used_services):
            usage = self.cache.usage(service)
            now = usage.latest()
            cost = str(now.cost_micros)
            totals.append((service, now.at_ms, now.settled, cost, now.first_attempts, now.retries))
            touches += [(service, each, now.at_ms) for each in sorted(usage.unwritten_touches)]
            usage.unwritten_touches.clear()
        operations = [operation_row(op, unsettled.get(op.id)) for op in self.changed.values()]
        tables: dict[Table, list[Row]] = {
            schema.events: self._events,
            schema.operations: operations,
            schema.tasks: [task_row(self._tasks[each]) for each in self._changed_tasks],
            schema.scopes: [stored_scopes.row(self._scopes[each]) for each in self._changed_scopes],
            schema.dedup_keys: list(self._new_keys.items()),
            schema.usage: totals,
            schema.touches: touches,
            **self._values.unwritten_rows(),
        }
        for _, operation_id, *_, active, document in operations:
            if active and len(document) > _LARGE_ROW_BYTES:
                self.cache.large_rows[operation_id] = len(document)
        if written := {table: rows for table, rows in tables.items() if rows}:
            self._database.put_all(self._connection, written)


def _other_key(needed: str | None, own: str) -> Refused:
    return Refused(
        "wrong_state",
        f"the journal needs data key {needed}, and this gateway has {own}: name a copy of the "
        "journal's key in `journal.data_key_file` on every replica, and start this one again",
    )


def _use(before: Operation, event: events.Change, after: Operation) -> Use | None:
    """What a change to an operation takes from its task's budget, or gives back."""
    attempts = int(isinstance(event, events.AttemptStarted))
    if isinstance(event, events.AttemptFinished) and event.withheld:
        attempts = -1
    returned = micros(after.cost) if after.ended_with_nothing and not before.ending else 0
    return Use(attempts=attempts, cost_micros=-returned) if attempts or returned else None
