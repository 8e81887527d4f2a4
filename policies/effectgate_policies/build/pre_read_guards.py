"""Makes a `deny` or `approvals_required` rule over `input.before` safe to write plainly.

As Rego stands, such a rule has two faults. Before the pre-reads are made, one that uses `not` would
deny every call. Afterwards, one whose field is missing is undefined, and would allow the call.

So the build renames each such rule, and adds one file. That file gives the rule its name back once
`input.before_pending` is gone, and denies a call whose pre-reads lack what the rule needs. All of
this is in the bundle, so an OPA server decides as the embedded engine does.
"""

import json
import re
from collections.abc import Iterator, Mapping

from effectgate_policies.build.pre_read_needs import CONVERSIONS, Need, allowing_short_lists
from effectgate_policies.build.pre_read_rules import PreReadRules, ReadRule
from effectgate_policies.build.workspace import Workspace
from effectgate_policies.errors import InvalidPolicy
from effectgate_policies.policy_input import LARGEST_PRE_READ_BYTES, PHASES_WITH_PRE_READS

_RENAMED = "_{}_once_read"

_GUARDS = """\
# Written by effectgate, for the rules that read input.before.
package effectgate.custom

effectgate_fixed_messages := {fixed}

_pre_read_needs := {needs}

deny contains need.message if {{
	not input.before_pending
	input.phase in {phases}
	some need in _pre_read_needs
	input.phase in object.get(need, "phases", [input.phase])
	input.manifest.tool in object.get(need, "tools", [input.manifest.tool])
	_is_unmet(need, object.get(input, "before", {{}}))
}}

_is_unmet(need, before) if {{
	need.kind == "named"
	input.phase != "approve"
	count([name | some name in need.names; name in object.keys(before)]) == 0
}}

_is_unmet(need, before) if {{
	need.kind == "whole"
	some name, response in before
	response == null
	name in object.get(need, "names", [name])
}}

_is_unmet(need, before) if {{
	need.each == null
	is_object(before[need.path[0]])
	_is_amiss(need, before, _pre_read_keys(need.path))
}}

_is_unmet(need, before) if {{
	is_array(need.each)
	some item in object.get(before, _pre_read_keys(need.path), [])
	_is_amiss(need, {{"item": item}}, array.concat(["item"], _pre_read_keys(need.each)))
}}

_is_unmet(need, before) if {{
	is_array(need.each)
	listed := object.get(before, _pre_read_keys(need.path), [])
	type_name(listed) in {{"string", "number", "boolean"}}
}}

_pre_read_keys(path) := [_pre_read_key(step) | some step in path]

_pre_read_key(step) := object.get(input, step, null) if is_array(step)

else := step

_is_amiss(need, within, path) if {{
	need.kind == "present"
	object.get(within, path, 0) != object.get(within, path, 1)
}}

_is_amiss(need, within, path) if {{
	need.kind == "number"
	not is_number(object.get(within, path, 0))
}}

_is_amiss(need, within, path) if {{
	need.kind == "like"
	value := object.get(within, path, 0)
	value == object.get(within, path, 1)
	type_name(value) != type_name(object.get(input, need.like, value))
}}
"""
_CONVERSION = """
_is_amiss(need, within, path) if {{
	need.kind == "{name}"
	value := object.get(within, path, 0)
	value == object.get(within, path, 1)
	[result | result := {name}(value)] == []
}}
"""
_SET_HOOK = """
{hook} contains each if {{
	not input.before_pending
	some each in {renamed}
}}
"""
_WHOLE_HOOK = """
{hook} := {renamed} if not input.before_pending
"""
_WHOLE_DENY = (
    'a policy that reads input.before must write each denial as `deny contains "why" if ...`'
)


def guarded(space: Workspace, found: PreReadRules, file_name: str) -> dict[str, str]:
    """The files to add or replace, with the guards under `file_name`. Raises `InvalidPolicy`."""
    if problems := list(_problems(found)):
        raise InvalidPolicy("\n".join(problems))
    # The rules that together define one value, with any `default`, cannot be taken apart.
    whole = {each.hook for each in found.readers if not each.adds_to_a_set}
    moved = [each for each in found.hooks if each in found.readers or each.hook in whole]
    needs = [need for rule in found.readers for need in _needs(rule, found.readers[rule])]
    fixed = {text for each in found.hooks for text in each.fixed_messages()}
    fixed |= {str(need["message"]) for need in needs}
    text = _GUARDS.format(
        fixed=_rego(sorted(fixed)), needs=_rego(needs), phases=_rego(PHASES_WITH_PRE_READS)
    )
    if not needs:
        text = text.partition("\n_pre_read_needs")[0]
    for name in sorted({str(need["kind"]) for need in needs}.intersection(CONVERSIONS)):
        text += _CONVERSION.format(name=name)
    for hook in sorted({each.hook or "" for each in moved}):
        form = _WHOLE_HOOK if hook in whole else _SET_HOOK
        text += form.format(hook=hook, renamed=_RENAMED.format(hook))
    return _renamed(space, moved) | {file_name: text}


def _problems(found: PreReadRules) -> Iterator[str]:
    for each in found.readers:
        if (phases := each.phases) is not None and not {*phases} & {*PHASES_WITH_PRE_READS}:
            yield (
                f"{each.rule.where}: this rule reads input.before, but no pre-read has been made "
                f"in the phase {' or '.join(phases)}; name `dispatch` too, or no phase"
            )
    for each in found.hooks if found.readers else ():
        if each.hook == "deny" and not each.adds_to_a_set:
            yield f"{each.rule.where}: {_WHOLE_DENY}"


def _needs(hook: ReadRule, through: list[ReadRule]) -> Iterator[Mapping[str, object]]:
    limits = {"tools": hook.tools, "phases": hook.phases}
    when = {key: values for key, values in limits.items() if values is not None}
    needs = allowing_short_lists([need for rule in through for need, _ in rule.needs()])
    names = sorted({each.names[0] for each in needs if each.names})
    message = f"a pre-read is over {LARGEST_PRE_READ_BYTES >> 10} KiB, too large for the policy"
    yield {**when, "kind": "whole", "message": message, **({"names": names} if names else {})}
    required = sorted({each.names[0] for each in needs if each.kind != "optional"})
    if required and hook.tools:
        message = f"the policy reads the pre-read {' or '.join(required)}, which this tool lacks"
        yield {**when, "kind": "named", "names": required, "message": message}
    for each in needs:
        if each.kind != "optional":
            about = {"kind": each.kind, "path": each.path, "like": each.like, "each": each.each}
            yield {**when, **about, "message": _message(each)}


def _message(need: Need) -> str:
    name, *keys = need.path if need.each is None else (*need.path, "*", *need.each)
    field = ".".join(f"[{each[-1]}]" if isinstance(each, tuple) else str(each) for each in keys)
    field = field.replace(".[", "[") or "response"
    if need.kind == "present":
        return f"pre-read {name} has no `{field}`, which the policy needs"
    if need.kind in CONVERSIONS:
        return f"`{need.kind}` cannot take `{field}` of pre-read {name}, which the policy needs"
    wanted = "a number" if need.kind == "number" else f"of the type of `{'.'.join(need.like)}`"
    return f"`{field}` of pre-read {name} is not {wanted}, so the policy cannot compare it"


def _renamed(space: Workspace, rules: list[ReadRule]) -> dict[str, str]:
    """The files that hold these rules, with each rule's name changed and no line moved."""
    sources = space.sources.rego()
    names = {space.original(name): name for name in sources}
    changed: dict[str, list[str]] = {}
    for each in sorted(rules, key=_position, reverse=True):
        name, (row, column) = names[str(each.file.path)], _position(each)
        lines = changed.setdefault(name, sources[name].split("\n"))
        start, rest = lines[row][:column], lines[row][column:]
        rest, count = re.subn(rf"\b{each.hook}\b", _RENAMED.format(each.hook), rest, count=1)
        if not count:
            raise InvalidPolicy(f"{each.rule.where}: write this rule's name as `{each.hook}`")
        lines[row] = start + rest
    return {name: "\n".join(lines) for name, lines in changed.items()}


def _position(rule: ReadRule) -> tuple[int, int]:
    location = rule.rule.node["head"]["location"]
    return location["row"] - 1, location["col"] - 1


def _rego(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
