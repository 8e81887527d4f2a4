"""Gathering evidence: the targets' ledgers first-hand, and the gateway's account over REST."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime

from effectgate.drills.checker.findings import Record
from effectgate.drills.configuring import steps_of
from effectgate.drills.errors import OutOfTime
from effectgate.drills.form import Json
from effectgate.drills.injecting import RETRY_AFTER_S, wall_time
from effectgate.drills.stage import Stage
from effectgate.lab.messages import OPERATION_HEADER, Request

OPERATOR = "operator"
"""The lab's principal under which the drill itself looks and acts."""
_PAGE = 200
_AT_TARGETS = ("effects", "requests", "claims", "faults", "tools")
_FROM_GATEWAYS = ("operations", "events", "tasks", "answers", "log", "secrets")


class Witness:
    """It has a method for each source."""

    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self._events: dict[str, Json] = {}

    def wait(self, condition: Callable[[], object], what: str) -> None:
        """As `Stage.wait`, but not for a user's agent that has gone without proposing anything."""
        stage = self._stage

        def has_come() -> bool:
            has_gone = stage.means.own_agent and stage.errands and stage.agents_have_finished()
            if condition():
                return True
            if has_gone and self.operations() == []:
                raise OutOfTime(f"the agent proposed nothing; still waiting for {what}")
            return False

        stage.wait(has_come, what)

    def effects(self) -> list[Json]:
        calls, stage = self._calls(), self._stage
        return [
            {**effect.data, **self._about(name, effect.request, calls)}
            for name, service in stage.world.services.items()
            for effect in service.effects[stage.effects_before[name] :]
        ]

    def requests(self) -> list[Json]:
        calls, records = self._calls(), []
        struck = {id(r): f.written for f in self._stage.faults for r in f.struck_requests()}
        for name, service in self._stage.world.services.items():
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
        if self._stage.means.own_agent:
            self._recognise(operations)
        calls = self._calls()
        return [{**each, "call": calls.get(each["id"], [])} for each in operations]

    def events(self) -> list[Json] | None:
        """With those read earlier, since a restored journal has forgotten some."""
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
        return [each | self._timed(each["time"]) for each in list(self._stage.door.answers)]

    def claims(self) -> list[Json]:
        return [
            {"call": errand.name, "tool": errand.tool, "done": claim.result()}
            | {"operation": errand.operations[-1] if errand.operations else None}
            for errand, claim in self._stage.errands
            if claim.done() and not claim.exception()
        ]

    def faults(self) -> list[Json]:
        return [
            {"name": each.written.title, "fault": each.written.fault}
            | {"times": len(each.strikes()), "struck_at": each.strikes()}
            for each in self._stage.faults
        ]

    def tools(self) -> list[Json]:
        """The steps whose effects a ledger should show, and those that may have several."""
        return [
            {
                "name": name,
                "steps": [step["name"] for step in steps_of(tool)],
                "repeatable": [s["name"] for s in steps_of(tool) if s.get("resend") == "always"],
            }
            for name, tool in self._stage.config["tools"].items()
            if tool.get("kind") != "read"
        ]

    def log(self) -> list[Json]:
        return [
            {"replica": number, "text": line}
            for number, replica in enumerate(self._stage.fleet.replicas, start=1)
            for line in replica.log_file.read_text("utf-8", "replace").splitlines()
        ]

    def secrets(self) -> list[Json]:
        return [{"name": name, "value": value} for name, value in self._stage.world.keys.items()]

    def _about(self, service: str, request: Request, calls: Mapping[str, list[str]]) -> Json:
        tool, _, step = _label(request)
        operation = request.headers.get(OPERATION_HEADER)
        whose = {"operation": operation, "call": calls.get(operation or "", [])}
        where = {"service": service, "tool": tool, "step": step}
        return where | whose | self._timed(wall_time(request.received_s))

    def _timed(self, at_s: float) -> Json:
        """`after` names the steps that had finished by then."""
        done = [s["name"] for s in self._stage.schedule if s["name"] and s["ended"] <= at_s]
        return {"time": at_s, "after": done}

    def _calls(self) -> dict[str, list[str]]:
        """For each operation, the steps that were answered with it."""
        calls: dict[str, list[str]] = {}
        for errand, _ in self._stage.errands:
            for operation in dict.fromkeys(errand.operations):
                calls.setdefault(operation, []).append(errand.name)
        return calls

    def _recognise(self, operations: list[Json]) -> None:
        """A user's agent does not say which operations are its errand, so go by their content."""
        for errand, _ in self._stage.errands:
            errand.operations[:] = [
                each["id"]
                for each in reversed(operations)
                if each["tool"] == errand.tool
                and errand.arguments.items() <= each["manifest"]["arguments"].items()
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
        # From the last replica, since failure points are planted in the first.
        answer = self._stage.door.ask(None, OPERATOR, f"GET {path}", replica=-1)
        return answer["body"] if answer["status"] == 200 else None


class Testimony(Mapping[str, Sequence[Record] | None]):
    """The evidence at one moment. Each source is read when it is first asked for."""

    def __init__(self, witness: Witness, stage: Stage) -> None:
        self._witness = witness
        self._sources = _AT_TARGETS if stage.means.without_gateway else _FROM_GATEWAYS + _AT_TARGETS
        self._read: dict[str, list[Json] | None] = {}

    def __getitem__(self, source: str) -> list[Json] | None:
        if source not in self._sources:
            raise KeyError(source)
        if source not in self._read:
            self._read[source] = getattr(self._witness, source)()
        return self._read[source]

    def __contains__(self, source: object) -> bool:
        return source in self._sources

    def __iter__(self) -> Iterator[str]:
        return iter(self._sources)

    def __len__(self) -> int:
        return len(self._sources)


def _label(request: Request) -> list[str | None]:
    """Its tool, its kind, and its step or probe."""
    parts = request.label.split("/", 2)
    return [*parts] if len(parts) == 3 else [None, None, None]


def _content(request: Request) -> object:
    return request.path, request.query, request.body, request.headers.get("idempotency-key")


def _is_running(process: str | None) -> bool:
    """Whether the job that sent a request still lives. Signal 0 only asks."""
    if not (process and process.isdecimal()):
        return False
    try:
        os.kill(int(process), 0)
    except (OSError, OverflowError):
        return False
    return True
