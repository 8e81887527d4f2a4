"""Warns of values in targets and tools that load, but are probably not what was meant.

Other tools write a placeholder as `{id}`, `:id`, `{{id}}` or `$KEY`. Here that is plain text, and
would be sent as it is.
"""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

from effectgate.config.compile.imports import Entry
from effectgate.config.errors import Location, Problem, nearest
from effectgate.config.expressions.cel import Expression, compile_expression, follow
from effectgate.config.expressions.syntax import tokens
from effectgate.config.expressions.templates import leaves, split_template
from effectgate.config.plans.schema_keywords import subschemas
from effectgate.config.schema.tools import ReconcileSettings, StepKeys
from effectgate.config.source.environment import shown_name
from effectgate.config.source.location import SourceLocation
from effectgate_adapters import Json

_METHODS = """GET HEAD POST PUT PATCH DELETE OPTIONS QUERY PURGE BAN LINK UNLINK LIST MERGE
PROPFIND PROPPATCH MKCOL MKCALENDAR COPY MOVE LOCK UNLOCK REPORT SEARCH ACL"""
_WITH_VARIABLES = ("targets", "journal", "policy", "listen", "notify")
_KEYS = ("resource", "effect_key")

_REFERENCE = r"(?:args|operation|step|steps|before|task)(?:\.\w+)+"
_ANYWHERE = re.compile(
    rf"\$\(?({_REFERENCE})|\{{ *({_REFERENCE}) *\}}|^({_REFERENCE})$"
    r"|\{\{ *([\w-]+) *\}\}|^\{([\w-]+)\}$|^\$(\w+)$"
)
_IN_A_NAME = re.compile(
    rf"\$\(?({_REFERENCE})|\{{ *([\w.-]+) *\}}|<([\w.-]+)>|(?:^|/):([A-Za-z_][\w.]*)"
)
_BARE_ARGUMENT = re.compile(r"\$([A-Za-z_]\w*)")
_VARIABLE = re.compile(
    r"(?:^|(?<=[\s=:/@]))(?:\$\(?|\{\{? *|%(?=[A-Z_]{3}\w*%))(?:env[.:](\w+)|([A-Z][A-Z0-9_]+)\b)"
    r"|(?:^|(?<= ))env\.([A-Z][A-Z0-9_]*)$"
)
_CUT = re.compile(r"\bint\((?:(args\.[\w.]+)\*10+\.0+|10+\.0+\*(args\.[\w.]+))\)")
_DIVIDED = re.compile(r"(?<![\w.*])(args\.[\w.]+)(?:\*\d+)*/(\d+)(?![\w.])")
_AS_A_LIST = re.compile(
    r"size\((response\.body[\w.]*)\)|(response\.body[\w.]*?)(?:\[\d|\.(?:exists|exists_one|all"
    r"|filter|map|size)\()"
)


def unfilled_variables(root: SourceLocation, variables: Collection[str]) -> Iterator[Problem]:
    for section in _WITH_VARIABLES:
        written = list(leaves(root.file.data.get(section), (section,)))
        for location, value in written:
            if not isinstance(value, str) or location[-1] == "rejected_when":
                continue
            is_script = isinstance(location[-1], int) and _follows_dash_c(root, location)
            if not is_script and (cause := _unfilled_variable(value, variables)):
                yield root.at(*location).problem(cause)


def with_likely_variables(root: SourceLocation, variables: Collection[str]) -> list[Problem]:
    """The problems so far. One that comes of a misspelt variable, as in `url: $URL`, says so."""
    mistakes = {each.cause.partition(": ")[0]: each for each in unfilled_variables(root, variables)}
    return [
        replace(each, cause=f"{each.cause}; {mistake.cause.rpartition('; ')[2]}")
        if (mistake := mistakes.get(each.cause.partition(": ")[0]))
        else each
        for each in root.problems
    ]


def _follows_dash_c(root: SourceLocation, location: Location) -> bool:
    before = root.file.value_at((*location[:-1], int(location[-1]) - 1))
    return isinstance(before, str) and bool(re.fullmatch(r"-[a-z]*c", before))


def _unfilled_variable(text: str, variables: Collection[str]) -> str | None:
    found = _VARIABLE.search(re.sub(r"\$\{[^}]*\}", "_", text))
    if found is None:
        return None
    shown = shown_name(found[found.lastindex or 0], variables)
    return f"this is sent as it is written; for a variable, write ${{env.{shown}}}"


def tool_mistakes(entries: Mapping[str, Entry], root: SourceLocation) -> Iterator[Problem]:
    for entry in entries.values():
        if (tool := entry.settings) is None:
            continue
        written = tool.model_dump(exclude_unset=True, exclude={"input_schema"}, warnings=False)
        yield from _in_templates(written, tool.input_schema, entry.where)
        for index, step in enumerate(tool.steps or [tool]):
            where = entry.where.at("steps", index) if tool.steps else entry.where
            if step.reconcile and (cause := _other_shape(step, step.reconcile)):
                yield where.at("reconcile", "result").problem(cause)
    for name, kind in (root.file.data.get("task_kinds") or {}).items():
        written = dict(kind or {})
        schema = written.pop("input_schema", {})
        yield from _in_templates(written, schema, root.at("task_kinds", name))


def _in_templates(written: Json, schema: Json, where: SourceLocation) -> Iterator[Problem]:
    arguments = {name for _, each in subschemas(schema) for name in each.get("properties", ())}
    for location, value in leaves(written):
        start = location.index("call") + 1 if "call" in location else 0
        key = location[start]
        is_template = start or key in _KEYS or location[:2] == ("compensate", "arguments")
        if not (is_template or key == "cost") or not isinstance(value, str) or key == "target":
            continue
        if key == "method" and value.upper() not in _METHODS.split():
            near = nearest(value, _METHODS.split()[:7])
            advice = f" (did you mean `{near}`?)" if near else ""
            yield where.at(*location).problem(f"`{value}` is no usual HTTP method{advice}")
            continue
        text = "\0".join(split_template(value)[::2])
        if meant := _placeholder(text, arguments, is_name=key in ("path", *_KEYS)):
            cause = f"this is used as it is written; did you mean ${{{meant}}}?"
            yield where.at(*location).problem(cause)
        elif lost := _lost_fraction(split_template(value)[1::2], schema):
            yield where.at(*location).problem(lost)
        elif key == "headers" and _VARIABLE.search(text):
            cause = "this is sent as it is written; put ${env.NAME} in the target's `headers`"
            yield where.at(*location).problem(cause)


def _lost_fraction(sources: list[str], schema: Json) -> str | None:
    code = " ".join("".join(tokens(source)) for source in sources)
    if cut := _CUT.search(code):
        places = len(re.findall(r"\b1(0+)\.", cut[0])[0])
        return (
            "`int` drops the fraction, and 19.99 * 100.0 is just under 1999, so it gives 1998; "
            f"write scaled({cut[1] or cut[2]}, {places})"
        )
    for argument, divisor in _DIVIDED.findall(code):
        keys = [part for key in argument.split(".")[1:] for part in ("properties", key)]
        if follow(schema, (*keys, "type")) == "number":
            return f"when `{argument}` is whole, this drops the remainder; write / {divisor}.0"
    return None


def _placeholder(text: str, arguments: Collection[str], *, is_name: bool) -> str | None:
    """What a foreign placeholder stands for. A body may hold scripts, so fewer forms count."""
    for found in (_IN_A_NAME if is_name else _ANYWHERE).finditer(text):
        name = found[found.lastindex or 0]
        if re.fullmatch(_REFERENCE, name):
            return name
        if is_name or name in arguments:
            return f"args.{nearest(name, arguments) or name}"
    bare = _BARE_ARGUMENT.findall(text) if is_name else ()
    return next((f"args.{name}" for name in bare if name in arguments), None)


def _other_shape(step: StepKeys, lookup: ReconcileSettings) -> str | None:
    normal, recovered = (
        compile_expression(each or "response.body") for each in (step.result, lookup.result)
    )
    listed = _AS_A_LIST.search("".join(tokens(lookup.applied_when)))
    if lookup.result is None and listed:
        found = f"the lookup's whole answer, which holds a list (`{listed[1] or listed[2]}`)"
    elif lookup.result is None and not _is_whole(normal):
        found = "the lookup's whole answer"
    elif _differ(normal, recovered):
        found = f"`{recovered.source}`"
    else:
        return None
    unseen = ", and an agent is shown none of it" if lookup.result is None else ""
    return (
        "after a lost reply, the result would have another shape. Normally it is "
        f"`{normal.source}` of the step's reply. Once recovered, it is {found}{unseen}. "
        "Give the lookup a `result` that matches"
    )


def _is_whole(result: Expression) -> bool:
    return result.syntax.path == ("response", "body")


def _differ(one: Expression, other: Expression) -> bool:
    """Whether two results have different shapes, as far as their expressions show."""
    if "DYN" not in (one.type_name, other.type_name):
        kinds = {each.type_name.partition("<")[0] for each in (one, other)}
        keys = [_written_keys(each) for each in (one, other)]
        return len(kinds) > 1 or (all(keys) and keys[0] != keys[1])
    ids = [bool(re.fullmatch(r"(\w+_)?id|\w+Id", tokens(each.source)[-1])) for each in (one, other)]
    objects = [
        _is_whole(each) or each.source.startswith("{") or each.source.endswith("[0]")
        for each in (one, other)
    ]
    return (ids[0] and objects[1]) or (ids[1] and objects[0])


def _written_keys(result: Expression) -> set[str]:
    code = tokens(result.source)
    triples = zip(code, code[1:], code[2:], strict=False)
    return {key.strip("'\"") for before, key, after in triples if before in "{," and after == ":"}
