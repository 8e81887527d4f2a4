"""Carrying out a drill's steps. Each waits for a sign that it is done, and never for a time."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

from effectgate.config import load_config
from effectgate.drills import agents, direct
from effectgate.drills.configuring import patched
from effectgate.drills.errors import CannotStage
from effectgate.drills.form import Json, Step
from effectgate.drills.gateway_api import is_served, said
from effectgate.drills.loading import REFERENCE
from effectgate.drills.stage import JOURNAL_FILE, Stage
from effectgate.drills.witness import OPERATOR, Testimony, Witness

_WITHOUT_A_GATEWAY = ("call", "until", "inject", "release", "change")


class Player:
    """It has a method for each action. They raise `OutOfTime` and `CannotStage`."""

    def __init__(self, stage: Stage, witness: Witness) -> None:
        self._stage, self._witness = stage, witness
        self._place = 0

    def play(self) -> None:
        stage = self._stage
        for self._place, step in enumerate(stage.drill.steps, start=1):
            if stage.means.without_gateway and step.action not in _WITHOUT_A_GATEWAY:
                continue
            began_s = time.time()
            getattr(self, f"_{step.action}")(step)
            written = step.model_dump(by_alias=True, exclude_unset=True)
            times = {"began": began_s, "ended": time.time()}
            stage.schedule.append({"name": step.name, "step": written, **times})

    def _name(self, step: Step) -> str:
        return step.name or f"step-{self._place}"

    def _wait(self, condition: Callable[[], object], what: str) -> None:
        self._witness.wait(condition, f"{what}, in step {self._place}")

    def _call(self, step: Step) -> None:
        stage = self._stage
        if stage.means.own_agent and step.objective is None:
            return
        callers, claims = step.callers or [stage.drill.principal.subject], []
        for number in range(step.times):
            errand = agents.Errand(
                self._name(step),
                number,
                callers[number % len(callers)],
                str(step.call),
                arguments=self._filled(step.arguments, number),
                key=self._filled(step.key, number),
                task=self._filled(step.task, number),
                replica=step.replica - 1 if step.replica else number,
            )
            claims.append(stage.agents.submit(self._agent(step, errand)))
            stage.errands.append((errand, claims[-1]))
        if step.wait:
            self._wait(lambda: all(each.done() for each in claims), "the agent to finish")

    def _agent(self, step: Step, errand: agents.Errand) -> Callable[[], bool]:
        stage = self._stage
        if stage.means.without_gateway:
            config = load_config(stage.fleet.replicas[0].config_file, stage.env)
            return partial(direct.unguarded, config, errand)
        if argv := stage.means.own_agent:
            env = stage.gateway_env(errand.subject) | {"EFFECTGATE_OBJECTIVE": str(step.objective)}
            env |= {"EFFECTGATE_TASK": errand.task} if errand.task else {}
            return partial(agents.own_agent, stage.door, argv, env, stage.folder / "agent.log")
        is_careless = (stage.drill.agent or stage.means.agent) == "careless"
        return partial(agents.careless if is_careless else agents.careful, stage.door, errand)

    def _request(self, step: Step) -> None:
        callers = step.callers or [self._stage.drill.principal.subject]
        for number in range(step.times):
            self._request_once(step, callers[number % len(callers)], number)

    def _request_once(self, step: Step, subject: str, number: int) -> None:
        route, body = self._filled([step.request, step.body], number)
        ask = partial(self._stage.door.ask, self._name(step), subject, route, body=body)
        ask = partial(ask, headers={"Prefer": "wait=0"}, replica=(step.replica or 1) - 1)
        self._wait(lambda: is_served(ask()) or step.once, "an answer")

    def _until(self, step: Step) -> None:
        assert step.until is not None
        count, stage = step.until.counted(), self._stage

        def has_come() -> bool:
            testimony = Testimony(self._witness, stage)
            if stage.means.without_gateway and stage.agents_have_finished():
                return True  # nothing else is left to bring it about
            return count.source in testimony and count.holds(testimony)

        self._wait(has_come, f"{count.source} like {count.pattern}")

    def _inject(self, step: Step) -> None:
        assert step.inject is not None
        self._stage.inject(step.inject)

    def _release(self, step: Step) -> None:
        for each in self._stage.faults:
            if each.written.title == step.release:
                each.release()

    def _change(self, step: Step) -> None:
        self._stage.world.change(**dict(step.change or ()))

    def _configure(self, step: Step) -> None:
        stage, former = self._stage, self._stage.config
        stage.config = patched(former, step.configure)
        taken, log = stage.fleet.configure(stage.as_served())
        if not taken and step.name is None:
            raise CannotStage(f"step {self._place}: {log.strip()}")
        self._keep(step, "configure", 0 if taken else 1, log)
        if not taken:
            stage.config = former
            stage.fleet.configure(stage.as_served())

    def _command(self, step: Step) -> None:
        argv = self._filled(step.command)
        status, output = self._stage.fleet.command(argv, self._stage.gateway_env(OPERATOR))
        if status != 0 and step.name is None:
            raise CannotStage(f"step {self._place} exited with {status}: {output.strip()}")
        self._keep(step, " ".join(["effectgate", *argv]), status, output)

    def _keep(self, step: Step, request: str, status: int | None, text: str) -> None:
        answer = {"status": status, "body": None, "text": text}
        self._stage.door.keep(self._name(step), OPERATOR, request, answer)

    def _stop(self, step: Step) -> None:
        stage = self._stage
        match step.stop:
            case "gateway":
                self._witness.events()
                stage.fleet.kill()
            case "journal":
                self._move_journal(JOURNAL_FILE, "away.db")
            case "opa" if stage.opa:
                stage.opa.stop()
            case service:
                stage.world.services[str(service)].stop()

    def _start(self, step: Step) -> None:
        stage = self._stage
        match step.start:
            case "gateway":
                stage.fleet.start()
            case "journal":
                self._move_journal("away.db", JOURNAL_FILE)
            case "opa" if stage.opa:
                stage.opa.start()
            case service:
                stage.world.services[str(service)].start()

    def _move_journal(self, name: str, new_name: str) -> None:
        try:
            (self._stage.folder / name).rename(self._stage.folder / new_name)
        except FileNotFoundError:
            raise CannotStage(f"step {self._place}: the journal is that way already") from None

    def _filled(self, value: Any, number: int = 0) -> Any:
        """A value that is one whole reference keeps its type."""
        if isinstance(value, dict):
            return {key: self._filled(each, number) for key, each in value.items()}
        if isinstance(value, list):
            return [self._filled(each, number) for each in value]
        if not isinstance(value, str):
            return value
        if whole := REFERENCE.fullmatch(value):
            return self._referred(whole[1], whole[2], number)
        return REFERENCE.sub(lambda each: str(self._referred(each[1], each[2], number)), value)

    def _referred(self, name: str, path: str, number: int) -> Any:
        if name in ("n", "run"):
            return number + 1 if name == "n" else self._stage.run_id
        if self._stage.means.without_gateway:
            return None
        self._wait(lambda: self._answer_to(name), f"an answer to `{name}`")
        value: Any = self._answer_to(name)
        for key in path.split(".")[1:]:
            if not isinstance(value, dict) or key not in value:
                raise CannotStage(f"step {self._place}: the answer to `{name}` has no `{key}`")
            value = value[key]
        return value

    def _answer_to(self, name: str) -> Json | None:
        """The latest about the first thing it made: a careless agent's retries get other ids."""
        answers = [a for a in list(self._stage.door.answers) if a["name"] == name and is_served(a)]
        if not answers and self._stage.means.own_agent:
            return next((o for o in self._witness.operations() or () if name in o["call"]), None)
        first_id = next(filter(None, (said(each, "id") for each in answers)), None)
        answers = [each for each in answers if said(each, "id") == first_id]
        return answers[-1]["body"] if answers else None
