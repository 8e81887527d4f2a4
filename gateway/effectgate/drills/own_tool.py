"""The lost-reply drills, on a tool of the user's own configuration.

Only the tool and its targets are taken from that file. The journal, principals and grants are the
drill's own, so its real journal, policy and webhooks are never touched.
"""

import os
import shlex
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from effectgate.config import Config, InvalidArguments, load_config
from effectgate.config.errors import suggestion
from effectgate.config.source.yaml_file import read_yaml
from effectgate.drills.configuring import calls_of, patched, steps_of, targets_of
from effectgate.drills.errors import CannotStage
from effectgate.drills.form import Drill, Json
from effectgate.drills.proxy import Proxy
from effectgate.key_value_args import InvalidPair, read_pairs
from effectgate.lab.world import World
from effectgate_adapters.kinds.http.settings import HttpSettings

_RECOVERY_DEADLINE = "15s"
_APPLIED_AND_UNVERIFIED = ["validation_failed", "applied_unverified"]
_KILL = {"fault": "kill", "at": "before_record"}
_EXPERIMENTS: dict[str, tuple[str, list[Json]]] = {
    "lost-response": ("is carried out, and its reply is dropped", [{"fault": "lost_response"}]),
    "lost-response-and-crash": (
        "is carried out, its reply is dropped, and the gateway is killed",
        [{"fault": "lost_response"}, _KILL],
    ),
    "lost-request": ("never reaches the target, and gets no reply", [{"fault": "lost_request"}]),
    "crash-before-send": (
        "is journaled, and the gateway is killed before sending it",
        [{**_KILL, "at": "before_send"}],
    ),
}


class ProxiedWorld(World):
    def __init__(self, targets: Mapping[str, HttpSettings], secrets: frozenset[str]) -> None:
        self._proxies = {name: Proxy(settings) for name, settings in targets.items()}
        self.services = dict(self._proxies)
        self.keys = {f"credential {n}": each for n, each in enumerate(sorted(secrets), start=1)}

    @property
    def env(self) -> dict[str, str]:
        return {_variable(n): each.target_url for n, each in enumerate(self._proxies.values())}


@dataclass(frozen=True, slots=True)
class OwnTool:
    config: Json
    drills: list[Drill]
    proxied: Mapping[str, HttpSettings]
    secrets: frozenset[str]

    def world(self) -> World:
        return ProxiedWorld(self.proxied, self.secrets)


def own_tool(path: Path, name: str, pairs: Sequence[str], disposable: Sequence[str]) -> OwnTool:
    """Sends nothing. Raises `ConfigError`, `CannotStage`."""
    loaded, written = load_config(path), read_yaml(path).data
    if name not in loaded.tools:
        raise CannotStage(f"{path} has no tool `{name}`{suggestion(name, loaded.tools)}")
    tool = written.get("tools", {}).get(name, {})
    senders = [t for kind, _, call in calls_of(tool) if kind == "send" for t in targets_of(call)]
    if not senders or any(loaded.targets[each].adapter != "http" for each in senders):
        raise CannotStage(f"the fault proxy needs a mutation of an `http` target; `{name}` is not")
    reached = list(dict.fromkeys(t for *_, call in calls_of(tool) for t in targets_of(call)))
    if unnamed := [each for each in reached if each not in disposable]:
        flags = " ".join(f"--disposable {shlex.quote(each)}" for each in reached)
        raise CannotStage(
            f"these drills really call {', '.join(unnamed)}, and may leave an effect twice or "
            f"half done. If none of it matters there, say so: {flags}"
        )
    proxied = {
        each: _anchored(settings, loaded.folder)
        for each in reached
        if isinstance(settings := loaded.targets[each].settings, HttpSettings)
    }
    # Its handoff would otherwise come after `retry.deadline`, which is pacing and no guarantee.
    quickened = {"service": None, "compensate": None, "retry": {"deadline": _RECOVERY_DEADLINE}}
    config = {
        "grants": [{"subjects": ["agent"], "tenant": "*", "tools": ["*"]}],
        "targets": {each: _target(each, written, loaded, list(proxied)) for each in reached},
        "tools": {name: patched(tool, quickened)},
    }
    validation = loaded.tools[name].plan.validation
    probing_ms = validation.within_ms + validation.hold_for_ms if validation else 0
    drills = [
        each.model_copy(update={"deadline": each.deadline + probing_ms})
        for each in _drills(name, tool, _arguments(loaded, name, pairs), proxied)
    ]
    return OwnTool(config, drills, proxied, loaded.secrets)


def _arguments(loaded: Config, name: str, pairs: Sequence[str]) -> Json:
    tool = loaded.tools[name]
    try:
        tool.check_arguments(
            read_pairs([each.replace("${run}", "0" * 12) for each in pairs], tool.input_schema)
        )
        return read_pairs(pairs, tool.input_schema)
    except (InvalidPair, InvalidArguments) as error:
        raise CannotStage(f"{error}; give each argument as --argument name=value") from None


def _anchored(settings: HttpSettings, folder: Path) -> HttpSettings:
    return settings.model_copy(update={k: folder / v for k, v in settings if isinstance(v, Path)})


def _target(name: str, written: Json, loaded: Config, proxied: list[str]) -> Any:
    """The gateway runs in another folder, so each path is made absolute."""
    target = loaded.targets[name]
    changes: Json = {
        key: os.fspath(loaded.folder / (value or "")).replace("${", "$${")
        for key, value in target.settings
        if isinstance(value, Path) or key == "cwd"
    }
    if name in proxied:
        changes |= dict.fromkeys(("ca_file", "cert_file", "key_file", "server_name"))
        changes["url"] = f"${{env.{_variable(proxied.index(name))}}}"
    return patched(written["targets"][name], {target.adapter: changes})


def _variable(number: int) -> str:
    return f"DRILL_PROXY_{number}"


def _experiments(step: Json, proxied: Collection[str]) -> dict[str, tuple[str, list[Json]]]:
    """A lookup that works would leave the step's `resend` contract untried."""
    lookup = step.get("reconcile", {}).get("call")
    if not (lookup and _may_resend(step) and all(each in proxied for each in targets_of(lookup))):
        return _EXPERIMENTS
    down = {"fault": "unavailable", "step": None, "lookup": step["name"], "times": "always"}
    story = "is carried out, its reply is dropped, and its lookup is down"
    return _EXPERIMENTS | {"lost-response-and-lookup": (story, [{"fault": "lost_response"}, down])}


def _may_resend(step: Json) -> bool:
    return bool(step.get("resend", "never") != "never")


def _drills(name: str, tool: Json, arguments: Json, proxied: Collection[str]) -> Iterator[Drill]:
    steps = steps_of(tool)
    for step in steps:
        for title, (story, faults) in _experiments(step, proxied).items():
            yield Drill.model_validate(
                {
                    "name": f"{title}-{step['name']}"[:80] if len(steps) > 1 else title,
                    "description": f"Step {step['name']} of {name} {story}.",
                    "faults": [{"tool": name, "step": step["name"], **each} for each in faults],
                    "steps": [{"name": "call", "call": name, "arguments": arguments}],
                    "safety": _safety(tool),
                    "progress": {
                        "the probes, if they ran, pass": {
                            "events": {"type": "handed_off", "state": _APPLIED_AND_UNVERIFIED},
                            "count": 0,
                        },
                        "the target does not turn it away": {
                            "events": {"state": "failed"},
                            "count": 0,
                        },
                    },
                }
            )


def _safety(tool: Json) -> Json:
    checks: Json = {
        "a resend is the same request": {"requests": {"kind": "send", "altered": True}, "count": 0}
    }
    for step in steps_of(tool):
        if not (_may_resend(step) or "absent_when" in step.get("reconcile", ())):
            sends = {"requests": {"kind": "send", "step": step["name"]}, "at_most": 1}
            checks[f"step {step['name']} has no contract, and is not sent again"] = sends
    return checks
