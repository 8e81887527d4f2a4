"""The gateway's routes, each written once for both clients."""

import uuid
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, Literal

from effectgate import wire
from effectgate.actions import ACTIONS
from effectgate.client import bulk
from effectgate.client.binding import planned
from effectgate.client.exchange import Plan, Request, every_item, exchange, pages
from effectgate.client.settling import Progress, look_at, path_of, settle

_SLOW_ANSWER_S = 900


class Routes:
    @planned
    def call(
        self,
        tool: str,
        arguments: Mapping[str, Any],
        *,
        key: str | Literal[False] | None = None,
        task_id: str | None = None,
        repeat_of: str | None = None,
        manifest_digest: str | None = None,
        wait_s: float | None = None,
        on_progress: Progress | None = None,
    ) -> Plan[wire.Operation]:
        """Propose a call, and return its operation only if that is a success.

        Without a `key` it makes one, and keeps it across its own retries; False sends none.
        It waits up to 25 seconds, or until a person is needed. With `wait_s` it waits that
        long, even for a person.
        """
        optional = _given(task_id=task_id, repeat_of=repeat_of, manifest_digest=manifest_digest)
        body = _given(tool=tool, arguments=dict(arguments)) | optional
        request = Request("POST", "/v1/operations", body, key=_key(key))
        return settle(request, wait_s, on_progress)

    @planned
    def repeat(
        self,
        operation_id: str,
        *,
        key: str | Literal[False] | None = None,
        wait_s: float | None = None,
        on_progress: Progress | None = None,
    ) -> Plan[wire.Operation]:
        """Make one of this caller's calls again, on purpose. Returns and raises as `call` does."""
        request = Request("POST", f"{path_of('operations', operation_id)}/repeat", key=_key(key))
        return settle(request, wait_s, on_progress)

    @planned
    def wait(
        self, operation_id: str, *, wait_s: float | None = None, on_progress: Progress | None = None
    ) -> Plan[wire.Operation]:
        """Keep waiting for an operation. Returns and raises as `call` does."""
        return settle(look_at(operation_id), wait_s, on_progress)

    @planned
    def dry_run(self, tool: str, arguments: Mapping[str, Any]) -> Plan[wire.DryRun]:
        """The manifest and the decision that a call would get. Nothing is sent or held."""
        body = {"tool": tool, "arguments": dict(arguments)}
        return exchange(Request("POST", "/v1/decisions", body, changes_nothing=True))

    @planned
    def tools(self) -> Plan[list[wire.Tool]]:
        """The tools that this caller may use."""
        return every_item("/v1/tools")

    @planned
    def operation(self, operation_id: str) -> Plan[wire.Operation]:
        """An operation as it is now, in whatever state."""
        return exchange(look_at(operation_id))

    @planned
    def operations(
        self,
        *,
        state: str | None = None,
        tool: str | None = None,
        service: str | None = None,
        task_id: str | None = None,
        subject: str | None = None,
        tenant: str | None = None,
        unresolved: bool = False,
        handed_off: bool | None = None,
        accepted_by: str | None = None,
        reason_code: str | None = None,
        cursor: str | None = None,
        limit: int = 100,
    ) -> Plan[wire.Page[wire.Operation]]:
        """Up to `limit` operations."""
        whose = {"task_id": task_id, "subject": subject, "tenant": tenant}
        why = {"handed_off": handed_off, "accepted_by": accepted_by, "reason_code": reason_code}
        filters = _filters(unresolved, state=state, tool=tool, service=service, **whose, **why)
        return pages("/v1/operations", filters, cursor, limit)

    @planned
    def events(self, operation_id: str) -> Plan[list[wire.Event]]:
        """An operation's whole history, oldest first."""
        return every_item(f"{path_of('operations', operation_id)}/events")

    @planned
    def feed(self, *, cursor: str | None = None, limit: int = 100) -> Plan[wire.Page[wire.Event]]:
        """Up to `limit` events of any kind, from after `cursor`."""
        return pages("/v1/events", {}, cursor, limit)

    @planned
    def perform(
        self,
        action: str,
        operation_id: str,
        fields: Mapping[str, Any] | None = None,
        *,
        wait_s: float | None = None,
        on_progress: Progress | None = None,
    ) -> Plan[wire.Operation]:
        """Take an operator action by its command's name. `fields` are its REST body."""
        request = _action(action, operation_id, **fields or {})
        return exchange(request) if ACTIONS[action].done else settle(request, wait_s, on_progress)

    @planned
    def preview_bulk(
        self,
        /,
        action: str,
        *,
        cursor: str | None = None,
        limit: int = bulk.MOST_PREVIEWED,
        **filters: Any,
    ) -> Plan[wire.Preview]:
        """Up to `limit` operations that an action would touch. Nothing is changed.

        It takes the filters of `operations`, and needs at least one. `resolve` needs `finding` too.
        """
        return bulk.preview(action, _filters(**filters), cursor, limit)

    @planned
    def perform_bulk(
        self,
        action: str,
        operations: Iterable[wire.Previewed],
        fields: Mapping[str, Any] | None = None,
        *,
        on_progress: bulk.BulkProgress | None = None,
    ) -> Plan[wire.BulkResults]:
        """Take an action on these items of a preview. It waits for no outcome.

        An operation's refusal is not raised, so read each `result`. `on_progress` is given the
        results as they come, except those that are `not_tried`.
        """
        return bulk.perform(action, operations, _given(**fields or {}), on_progress)

    @planned
    def approve(
        self,
        operation_id: str,
        manifest_digest: str,
        *,
        expires_in: str | None = None,
        comment: str | None = None,
    ) -> Plan[wire.Operation]:
        """Approve the manifest with this digest. `expires_in` is a duration, such as `30m`."""
        given = {"manifest_digest": manifest_digest, "expires_in": expires_in, "comment": comment}
        return exchange(_action("approve", operation_id, **given))

    @planned
    def reject(
        self, operation_id: str, manifest_digest: str, *, comment: str | None = None
    ) -> Plan[wire.Operation]:
        """Reject the manifest with this digest."""
        given = {"manifest_digest": manifest_digest, "comment": comment}
        return exchange(_action("reject", operation_id, **given))

    @planned
    def withdraw(self, operation_id: str) -> Plan[wire.Operation]:
        """Take back this caller's approval."""
        return exchange(_action("withdraw", operation_id))

    @planned
    def resume(
        self,
        operation_id: str,
        *,
        reason: str | None = None,
        wait_s: float | None = None,
        on_progress: Progress | None = None,
    ) -> Plan[wire.Operation]:
        """Have the gateway check an operation again. Returns and raises as `call` does."""
        return settle(_action("resume", operation_id, reason=reason), wait_s, on_progress)

    @planned
    def compensate(
        self,
        operation_id: str,
        *,
        reason: str | None = None,
        force: bool = False,
        wait_s: float | None = None,
        on_progress: Progress | None = None,
    ) -> Plan[wire.Operation]:
        """Propose the call that undoes this one. Returns and raises as `call` does for that."""
        request = _action("compensate", operation_id, reason=reason, force=force)
        return settle(request, wait_s, on_progress)

    @planned
    def cancel(self, operation_id: str, *, reason: str | None = None) -> Plan[wire.Operation]:
        """Stop further sends. Nothing is undone."""
        return exchange(_action("cancel", operation_id, reason=reason))

    @planned
    def revalidate(self, operation_id: str, *, reason: str | None = None) -> Plan[wire.Operation]:
        """Start the probes again."""
        return exchange(_action("revalidate", operation_id, reason=reason))

    @planned
    def accept(self, operation_id: str, *, reason: str | None = None) -> Plan[wire.Operation]:
        """Record that this caller is dealing with a handoff."""
        return exchange(_action("accept", operation_id, reason=reason))

    @planned
    def resolve(
        self,
        operation_id: str,
        finding: Literal["applied", "not_applied", "close"],
        evidence: str,
        *,
        result: Any = None,
        attempt_id: str | None = None,
        force: bool = False,
    ) -> Plan[wire.Operation]:
        """Record what an operator found out about the open step.

        With `attempt_id`, the last one they saw, it is refused if the step has been sent since.
        """
        given = {"evidence": evidence, "result": result, "attempt_id": attempt_id}
        return exchange(_action("resolve", operation_id, finding=finding, force=force, **given))

    @planned
    def halt(
        self,
        reason: str,
        *,
        tenant: str | None = None,
        service: str | None = None,
        tool: str | None = None,
        subject: str | None = None,
        expires_in: str | None = None,
    ) -> Plan[wire.NewHalt]:
        """Stop mutations. Each name that is given narrows the halt.

        With `expires_in`, a duration such as `30m`, the halt lifts itself after that long.
        """
        scope = {"tenant": tenant, "service": service, "tool": tool, "subject": subject}
        body = _given(reason=reason, expires_in=expires_in, **scope)
        return exchange(Request("POST", "/v1/halts", body))

    @planned
    def unhalt(self, halt_id: str) -> Plan[wire.Halt]:
        """Lift a halt."""
        return exchange(Request("DELETE", path_of("halts", halt_id)))

    @planned
    def halts(self) -> Plan[list[wire.Halt]]:
        """The halts in force."""
        return every_item("/v1/halts")

    @planned
    def services(self) -> Plan[list[wire.Service]]:
        """Each service's limits and their use, and the state of its circuit breaker."""
        return every_item("/v1/services")

    @planned
    def apply_limits(self) -> Plan[wire.LimitsApplied]:
        """Make the limits in this gateway's file the fleet's, even where they are looser."""
        return exchange(Request("POST", "/v1/limits/apply"))

    @planned
    def open_task(
        self,
        kind: str | None = None,
        input: Mapping[str, Any] | None = None,
        *,
        objective: str | None = None,
        budget: Mapping[str, Any] | None = None,
        questions: list[str] | None = None,
        agents: list[str] | None = None,
        key: str | None = None,
    ) -> Plan[wire.Task]:
        """The same `key` gives the same task again, with what is left of its budget."""
        given = {"objective": objective, "questions": questions, "agents": agents}
        body = _given(kind=kind, input=input and dict(input), budget=budget and dict(budget))
        return exchange(Request("POST", "/v1/tasks", body | _given(**given), key=_key(key)))

    @planned
    def task(self, task_id: str) -> Plan[wire.Task]:
        """A task as it is now."""
        return exchange(Request("GET", path_of("tasks", task_id), changes_nothing=True))

    @planned
    def tasks(
        self, *, state: str | None = None, cursor: str | None = None, limit: int = 100
    ) -> Plan[wire.Page[wire.Task]]:
        """Up to `limit` tasks."""
        return pages("/v1/tasks", _given(state=state), cursor, limit)

    @planned
    def task_token(
        self, task_id: str, subject: str, *, expires_in: str | None = None
    ) -> Plan[wire.TaskToken]:
        """Make a token for an agent, whose every call belongs to this task."""
        return exchange(_of_task(task_id, "tokens", subject=subject, expires_in=expires_in))

    @planned
    def scopes(
        self, *, tenant: str | None = None, cursor: str | None = None, limit: int = 100
    ) -> Plan[wire.Page[wire.Scope]]:
        """Up to `limit` scopes of subjects and of open tasks."""
        return pages("/v1/scopes", _given(tenant=tenant), cursor, limit)

    @planned
    def scope(
        self, *, subject: str | None = None, task_id: str | None = None, tenant: str | None = None
    ) -> Plan[wire.Scope]:
        """The scope of a subject or of a task."""
        if (subject is None) == (task_id is None):
            raise ValueError("name either a subject or a task")
        named = _given(subject=subject, task_id=task_id, tenant=tenant)
        found: wire.Page[wire.Scope] = yield from pages("/v1/scopes", named, None, 1)
        return found["items"][0]

    @planned
    def clear_scope(
        self,
        *,
        subject: str | None = None,
        task_id: str | None = None,
        tenant: str | None = None,
        reason: str | None = None,
    ) -> Plan[wire.Scope]:
        """Forget the labels and trusted values of a subject or of a task."""
        body = _given(subject=subject, task_id=task_id, tenant=tenant, reason=reason)
        return exchange(Request("POST", "/v1/scopes/clear", body))

    @planned
    def report_usage(
        self, task_id: str, *, tokens: int = 0, spend: float = 0, id: str | None = None
    ) -> Plan[wire.Task]:
        """Add what the model has used. The same `id` counts once."""
        return exchange(_of_task(task_id, "usage", tokens=tokens, spend=spend, id=id))

    @planned
    def observe(
        self,
        task_id: str,
        statement: str,
        *,
        id: str | None = None,
        source: str | None = None,
        observed_at: str | None = None,
        supports: list[str] | None = None,
        contradicts: list[str] | None = None,
        derived_from: list[str] | None = None,
        material: bool = False,
    ) -> Plan[wire.NewObservation]:
        """Add evidence. What contradicts or is material holds earlier proposals for review."""
        said = {"id": id, "statement": statement, "source": source, "observed_at": observed_at}
        bearing = {"supports": supports, "contradicts": contradicts, "derived_from": derived_from}
        return exchange(_of_task(task_id, "observations", **said, **bearing, material=material))

    @planned
    def answer(self, task_id: str, question: str, answer: str) -> Plan[wire.Task]:
        """Answer one of a task's questions."""
        return exchange(_of_task(task_id, "answers", question=question, answer=answer))

    @planned
    def claim(self, task_id: str, statement: str | None = None) -> Plan[wire.Claim]:
        """Claim that a task is done. The claim holds only if the answer is `supported`."""
        request = _of_task(task_id, "claims", statement=statement)
        return exchange(replace(request, wait_s=_SLOW_ANSWER_S))

    @planned
    def cancel_task(self, task_id: str, *, reason: str | None = None) -> Plan[wire.Task]:
        """Cancel a task and its unsettled operations. Nothing is undone."""
        return exchange(_of_task(task_id, "cancel", reason=reason))

    @planned
    def review(
        self, operation_id: str, evidence_revision: int, *, comment: str | None = None
    ) -> Plan[wire.Operation]:
        """Let a call continue, having read its task's evidence at this revision."""
        given = {"evidence_revision": evidence_revision, "comment": comment}
        return exchange(_action("review", operation_id, **given))

    @planned
    def receipt(self, operation_id: str) -> Plan[wire.Receipt]:
        """The signed record of a settled operation."""
        path = f"{path_of('operations', operation_id)}/receipt"
        return exchange(Request("GET", path, changes_nothing=True))

    @planned
    def report(
        self,
        *,
        since: str | None = None,
        until: str | None = None,
        service: str | None = None,
        tenant: str | None = None,
    ) -> Plan[wire.Report]:
        """Outcome measures. `since` and `until` are times, or durations ago such as `7d`."""
        query = _given(since=since, until=until, service=service, tenant=tenant)
        request = Request("GET", "/v1/report", query=query, changes_nothing=True)
        return exchange(replace(request, wait_s=_SLOW_ANSWER_S))

    @planned
    def journal(self) -> Plan[wire.Journal]:
        """Whether the journal is in quarantine."""
        return exchange(Request("GET", "/v1/journal", changes_nothing=True))

    @planned
    def health(self) -> Plan[wire.Health]:
        """The health of the replica that answers."""
        return exchange(Request("GET", "/healthz", changes_nothing=True))

    @planned
    def release_journal(self, evidence: str, *, caution: str | None = None) -> Plan[wire.Journal]:
        """End the journal's quarantine. `caution` is a duration, such as `24h`."""
        body = _given(evidence=evidence, caution=caution)
        return exchange(Request("POST", "/v1/journal/release", body))

    @planned
    def prune_journal(self, older_than: str) -> Plan[wire.Pruned]:
        """Remove what settled longer ago than a duration, such as `90d`."""
        body = {"older_than": older_than}
        return exchange(Request("POST", "/v1/journal/prune", body, wait_s=_SLOW_ANSWER_S))


def _given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def _filters(unresolved: bool = False, **others: Any) -> dict[str, Any]:
    return _given(**others, unresolved=unresolved or None)


def _key(key: str | Literal[False] | None) -> str | None:
    if key is None:
        return str(uuid.uuid4())
    if key is False:
        return None
    if not (key and key.isascii() and key.isprintable() and key == key.strip()):
        raise ValueError("a key is printable ASCII, not empty, and has no space at either end")
    return key


def _action(name: str, operation_id: str, /, **fields: Any) -> Request:
    if (action := ACTIONS.get(name)) is None:
        raise ValueError(f"`{name}` is not an action; the actions are {', '.join(ACTIONS)}")
    path = f"{path_of('operations', operation_id)}/{action.path}"
    return Request(action.method, path, _given(**fields, **action.fixed) if action.body else None)


def _of_task(task_id: str, action: str, **fields: Any) -> Request:
    return Request("POST", f"{path_of('tasks', task_id)}/{action}", _given(**fields))
