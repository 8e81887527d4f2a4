"""Collects a drill's evidence from the targets' own ledgers, and from the gateway's REST API."""

import os
from collections import UserDict
from collections.abc import Callable, Mapping
from datetime import datetime
from functools import cache
from typing import Any

from effectgate.drills.configuring import steps_of
from effectgate.drills.errors import OutOfTime
from effectgate.drills.injecting import RETRY_AFTER_S, wall_time
from effectgate.drills.schema import Json
from effectgate.drills.testbed import Testbed
from effectgate.lab.messages import OPERATION_HEADER, Request

OPERATOR = "operator"
"""The principal as whom the drill itself reads evidence and runs commands."""
_PAGE = 200
_AT_TARGETS = ("effects", "requests", "claims", "faults", "tools")
_FROM_GATEWAYS = ("operations", "events", "tasks", "answers", "log", "secrets")


class Collector:
    """Each source of evidence has a method of its name, which returns None if it cannot be read."""

    def __init__(self, bed: Testbed) -> None:
        self._bed = bed
        self.sources = _AT_TARGETS if bed.options.without_gateway else _FROM_GATEWAYS + _AT_TARGETS
        self._events: dict[str, Json] = {}

    def wait(self, condition: Callable[[], object], what: str) -> None:
        """Like `Testbed.wait`, but give up once a user's agent has ended without making a call."""
        bed = self._bed

        def is_met() -> bool:
            has_gone = bed.options.own_agent and bed.calls and bed.agents_have_finished()
            if condition():
                return True
            if has_gone and self.operations() == []:
                raise OutOfTime(
                    f"the agent ended without proposing a call, while waiting for {what}"
                )
            return False

        bed.wait(is_met, what)

    def effects(self) -> list[Json]:
        calls, bed = self._calls(), self._bed
        return [
            {**effect.data, **self._about(name, effect.request, calls)}
            for name, service in bed.world.services.items()
            for effect in service.effects[bed.effects_before[name] :]
        ]

    def requests(self) -> list[Json]:
        calls, records = self._calls(), []
        struck = {id(r): f.written for f in self._bed.faults for r in f.struck_requests()}
        for name, service in self._bed.world.services.items():
            earlier: dict[tuple[str | None, str], Request] = {}
            for request, crowding in zip(list(service.requests), service.crowding, strict=False):
                about = self._about(name, request, calls)
                last = earlier.get((about["operation"], request.label))
                earlier[about["operation"], request.label] = request
                was_limited = id(last) in struck and struck[id(last)].fault == "rate_limit"
                gap_s = request.received_s - last.received_s if last else RETRY_AFTER_S
                seen = {
                    "kind": _label(request)[1] or "other",
                    "method": request.method,
                    "path": request.path,
                    "fault": struck[id(request)].title if id(request) in struck else None,
                    "concurrent": crowding,
                    "too_soon": was_limited and gap_s < RETRY_AFTER_S,
                    "altered": last is not None and _content(last) != _content(request),
                    "running": _is_running(request.headers.get("lab-process")),
                }
                records.append(about | seen)
        return records

    def operations(self) -> list[Json] | None:
        operations = self._pages("/v1/operations")
        if operations is None:
            return None
        if self._bed.options.own_agent:
            self._recognise(operations)
        calls = self._calls()
        return [{**each, "call": calls.get(each["id"], [])} for each in operations]

    def events(self) -> list[Json] | None:
        """Include events that were read earlier, because a restored journal may lack them."""
        events = self._pages("/v1/events")
        if events is None:
            return None
        self._events |= {each["hash"]: each for each in events}
        calls = self._calls()
        return [
            {**each, "call": calls.get(each["operation_id"], [])}
            | self._timed(datetime.fromisoformat(each["at"]).timestamp())
            for each in self._events.values()
        ]

    def tasks(self) -> list[Json] | None:
        listed = self._pages("/v1/tasks")
        tasks = [self._get(f"/v1/tasks/{each['id']}") for each in listed or ()]
        return None if listed is None or None in tasks else list(filter(None, tasks))

    def answers(self) -> list[Json]:
        return [each | self._timed(each["time"]) for each in list(self._bed.api.answers)]

    def claims(self) -> list[Json]:
        return [
            {"call": call.name, "tool": call.tool, "done": claim.result()}
            | {"operation": call.operations[-1] if call.operations else None}
            for call, claim in self._bed.calls
            if claim.done() and not claim.exception()
        ]

    def faults(self) -> list[Json]:
        return [
            {"name": each.written.title, "fault": each.written.fault}
            | {"times": len(each.strikes()), "struck_at": each.strikes()}
            for each in self._bed.faults
        ]

    def tools(self) -> list[Json]:
        """The steps whose effects a ledger should show, and those that may have several."""
        return [
            {
                "name": name,
                "steps": [step["name"] for step in steps_of(tool)],
                "repeatable": [s["name"] for s in steps_of(tool) if s.get("resend") == "always"],
            }
            for name, tool in self._bed.config["tools"].items()
            if tool.get("kind") != "read"
        ]

    def log(self) -> list[Json]:
        return [
            {"replica": number, "text": line}
            for number, replica in enumerate(self._bed.fleet.replicas, start=1)
            for line in replica.log_file.read_text("utf-8", "replace").splitlines()
        ]

    def secrets(self) -> list[Json]:
        return [{"name": name, "value": value} for name, value in self._bed.world.keys.items()]

    def _about(self, service: str, request: Request, calls: Mapping[str, list[str]]) -> Json:
        tool, _, step = _label(request)
        operation = request.headers.get(OPERATION_HEADER)
        whose = {"operation": operation, "call": calls.get(operation or "", [])}
        where = {"service": service, "tool": tool, "step": step}
        return where | whose | self._timed(wall_time(request.received_s))

    def _timed(self, at_s: float) -> Json:
        """`after` names the steps that had finished by then."""
        done = [s for s in self._bed.schedule if s["name"] and s["ended"] <= at_s]
        since = {each["name"]: at_s - each["ended"] for each in done}
        return {"time": at_s, "after": list(since), "seconds_after": since}

    def _calls(self) -> dict[str, list[str]]:
        """For each operation, the steps that were answered with it."""
        calls: dict[str, list[str]] = {}
        for call, _ in self._bed.calls:
            for operation in dict.fromkeys(call.operations):
                calls.setdefault(operation, []).append(call.name)
        return calls

    def _recognise(self, operations: list[Json]) -> None:
        """Match a user's agent's operations to the drill's calls, by tool and arguments."""
        for call, _ in self._bed.calls:
            call.operations[:] = [
                each["id"]
                for each in reversed(operations)
                if each["tool"] == call.tool
                and call.arguments.items() <= each["manifest"]["arguments"].items()
            ]

    def _pages(self, path: str) -> list[Json] | None:
        items: list[Json] = []
        page = self._get(f"{path}?limit={_PAGE}")
        while page is not None:
            items += page["items"]
            if len(page["items"]) < _PAGE or page["next_cursor"] is None:
                return items
            page = self._get(f"{path}?limit={_PAGE}&cursor={page['next_cursor']}")
        return None

    def _get(self, path: str) -> Json | None:
        # Ask the last replica, because the first one has the failure points.
        answer = self._bed.api.ask(None, OPERATOR, f"GET {path}", replica=-1)
        return answer["body"] if answer["status"] == 200 else None


class Snapshot(UserDict[str, Any]):
    """The evidence at one moment. Each source is read when it is first asked for."""

    def __init__(self, collector: Collector) -> None:
        self.data = {source: cache(getattr(collector, source)) for source in collector.sources}

    def __getitem__(self, source: str) -> Any:
        return self.data[source]()


def _label(request: Request) -> list[str | None]:
    """Return the request's tool, its kind, and its step or probe."""
    parts = request.label.split("/", 2)
    return [*parts] if len(parts) == 3 else [None, None, None]


def _content(request: Request) -> object:
    return request.path, request.query, request.body, request.headers.get("idempotency-key")


def _is_running(process: str | None) -> bool:
    """Whether the job that sent a request is still running. Signal 0 has no effect on it."""
    if not (process and process.isdecimal()):
        return False
    try:
        os.kill(int(process), 0)
    except (OSError, OverflowError):
        return False
    return True
