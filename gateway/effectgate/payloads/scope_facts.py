"""What a policy is told of a scope, and which values a tool's answer vouches for. No I/O.

A decision is journaled without the scope's values, since one may be a redacted argument. The
scope's version and the positions of the call's trusted values are enough to bring them back.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import cast

from effectgate.config import Config, Tool
from effectgate_journal.model.operation import Json, Moment
from effectgate_journal.model.scopes import EVERY_LABEL, Label, Scope, Trusted
from effectgate_policies.policy_input import ScopeFacts


def scope_facts(
    config: Config,
    scope: Scope,
    arguments: Json,
    now: Moment,
    *,
    whole: bool,
    in_task: Callable[[Trusted], bool] | None = None,
    kept_labels: Iterable[str] = (),
) -> ScopeFacts:
    """`input.scope` for one call. Unless `whole`, only the call's own values are listed.

    `in_task` says whether the task's text trusts a value. `kept_labels` are those that the scope
    had when the call was proposed.
    """
    vouched = set(scope.trusted)
    own = []
    if vouched or in_task:
        own = [
            each for each in values_in(arguments) if each in vouched or (in_task and in_task(each))
        ]
    return {
        "kind": scope.key.kind,
        "id": scope.key.id,
        "version": scope.version,
        "labels": sorted({*labels_in_force(config, scope, now), *kept_labels}),
        "trusted": list(dict.fromkeys((*scope.trusted, *own))) if whole else own,
    }


def labels_in_force(config: Config, scope: Scope, now: Moment) -> list[str]:
    """A scope that has overflowed, or may have lost labels in a restore, has all the labels."""
    labels = set(scope.labels_at(now))
    if loss := scope.loss:
        lifetime_ms = config.label_lifetime_ms if scope.key.kind == "subject" else None
        expires_ms = None if lifetime_ms is None else loss.at_ms + lifetime_ms
        if Label(EVERY_LABEL, expires_ms, loss.skew).lasts_until(now):
            labels.add(EVERY_LABEL)
    return sorted((labels - {EVERY_LABEL}) | config.labels if EVERY_LABEL in labels else labels)


def vouched_by(tool: Tool, response: Json) -> list[Trusted]:
    """The strings and numbers that its `vouches` lists. Raises `ExpressionError`."""
    if tool.vouches is None:
        return []
    listed = tool.vouches.value({"response": response})
    if not isinstance(listed, list):
        raise tool.vouches.error("it must give a list")
    return list(dict.fromkeys(_leaves(listed, in_objects=False)))


def values_in(arguments: Json) -> list[Trusted]:
    """The distinct strings and numbers in a call's arguments, whatever the order of their keys."""
    return sorted(set(_leaves(arguments, in_objects=True)), key=lambda v: (isinstance(v, str), v))


def _leaves(value: Json, *, in_objects: bool) -> Iterator[Trusted]:
    waiting = [value]
    while waiting:
        value = waiting.pop()
        if isinstance(value, list):
            waiting += reversed(value)
        elif in_objects and isinstance(value, dict):
            waiting += value.values()
        elif isinstance(value, str | int | float) and not isinstance(value, bool):
            yield value


def without_values(facts: ScopeFacts, arguments: Json) -> tuple[dict[str, Json], tuple[int, ...]]:
    """The facts as they are journaled, and the positions in `values_in` of those it trusts."""
    trusted = set(facts["trusted"])
    own = values_in(arguments) if trusted else []
    positions = tuple(index for index, each in enumerate(own) if each in trusted)
    return {name: value for name, value in facts.items() if name != "trusted"}, positions


def with_values_again(
    recorded: Mapping[str, Json], positions: Iterable[int], arguments: Json, scope: Scope | None
) -> ScopeFacts:
    """The reverse of `without_values`. `scope` is None if that version has been pruned."""
    wanted = set(positions)
    own = [each for index, each in enumerate(values_in(arguments)) if index in wanted]
    trusted = dict.fromkeys((*(scope.trusted if scope else ()), *own))
    return cast(ScopeFacts, {**recorded, "trusted": list(trusted)})
