"""Fetches one server's resources, templates or prompts, and judges which a caller may see.

A resource is shown if the policy would allow reading it. A template, or a prompt with arguments,
stands for many reads. It is shown if the policy would allow one of a few samples, which are made
from the limits of the caller's grants. So a sample can only reveal what the caller could read.
"""

import asyncio
import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from mcp import types
from mcp.shared.uri_template import InvalidUriTemplate, UriTemplate
from pydantic import BaseModel, ValidationError

from effectgate.config.plans.compiled import Offering
from effectgate.interface.mcp_servers import ServerUnavailable, Source
from effectgate.runtime.known_names import Known
from effectgate_journal.model.operation import Json
from effectgate_policies.grants import Constraint, argument_path

log = logging.getLogger(__name__)

ALONE_S, AMONG_OTHERS_S = 30.0, 10.0
"""How long a server may take to list. It has less time when it would hold up others' lists."""
_FRESH_S = 5.0
_FRESH_AFTER_FAILURE_S = 30.0
_FILLERS = ("x", "1")
_MOST_SAMPLES = 64


@dataclass(frozen=True, slots=True)
class Kind:
    """One of the three lists."""

    offering: Offering
    method: str
    key: str
    """Holds the items in a result."""
    field: str
    """Holds an item's name, by which is meant its URI, its template or its name."""
    model: type[BaseModel]


RESOURCES = Kind("resources", "resources/list", "resources", "uri", types.Resource)
TEMPLATES = Kind(
    "resources",
    "resources/templates/list",
    "resourceTemplates",
    "uriTemplate",
    types.ResourceTemplate,
)
PROMPTS = Kind("prompts", "prompts/list", "prompts", "name", types.Prompt)
KINDS: Mapping[Offering, tuple[Kind, ...]] = {
    "resources": (RESOURCES, TEMPLATES),
    "prompts": (PROMPTS,),
}


async def fetch(source: Source, kind: Kind, timeout_s: float) -> list[Json]:
    """Ask for the whole list, and remember its names. Raises `ServerUnavailable`."""
    time = asyncio.get_running_loop().time
    try:
        listed = await source.list_all(kind.method, timeout_s)
    except ServerUnavailable as error:
        log.warning("%s: %s", kind.method, error)
        last = source.known(kind.method)
        source.remember(kind.method, replace(last, fresh_until_s=time() + _FRESH_AFTER_FAILURE_S))
        raise
    items = [each for each in listed if _is_valid(kind, each)]
    if len(items) < len(listed):
        log.warning("%s: invalid items of `%s` are left out", kind.method, source.target)
    names = frozenset(each[kind.field] for each in items)
    source.remember(kind.method, Known(names, time() + _FRESH_S, is_complete=True))
    return items


async def visible(source: Source, kind: Kind, timeout_s: float) -> list[Json]:
    """The items that the caller may see. Raises `ServerUnavailable`."""
    items = await fetch(source, kind, timeout_s)
    return [each for each in items if await may_see(source, kind, each[kind.field])]


async def may_see(
    source: Source,
    kind: Kind,
    name: str,
    values: Mapping[str, str] | None = None,
    *,
    at_once: bool = False,
) -> bool:
    """Whether the caller could read this item, with these values for some of its variables."""
    if source.is_unlimited:
        return True
    if kind is RESOURCES:
        return await source.allows({"uri": name}, at_once=at_once)
    make = _template_samples if kind is TEMPLATES else _prompt_samples
    for _, arguments in zip(range(_MOST_SAMPLES), make(source, name, values or {}), strict=False):
        if await source.allows(arguments, at_once=at_once):
            return True
    return False


def parsed(template: str) -> UriTemplate | None:
    try:
        return UriTemplate.parse(template)
    except InvalidUriTemplate:
        return None


def _template_samples(source: Source, text: str, values: Mapping[str, str]) -> Iterator[Json]:
    template = parsed(text)
    if template is None or not template.variables:
        if not values:
            yield {"uri": text}
        return
    if not values.keys() <= {*template.variable_names}:
        return  # such a value would be in no URI for the policy to judge
    for filler in _FILLERS:
        yield {"uri": template.expand({**dict.fromkeys(template.variable_names, filler), **values})}
    for limits in source.limits():
        for uri in _examples(limits["uri"]) if "uri" in limits else ():
            if (matched := template.match(uri)) is not None:
                yield {"uri": template.expand({**matched, **values}) if values else uri}


def _prompt_samples(source: Source, name: str, values: Mapping[str, str]) -> Iterator[Json]:
    yield {"name": name, **({"arguments": dict(values)} if values else {})}
    for limits in source.limits():
        examples = {
            path[1]: example
            for text, limit in limits.items()
            if len(path := argument_path(text)) == 2 and path[0] == "arguments"
            for example in _examples(limit)[:1]
        }
        if examples:
            yield {"name": name, "arguments": {**examples, **values}}


def _examples(limit: Constraint) -> list[str]:
    if limit.one_of:
        return [each for each in limit.one_of if isinstance(each, str)]
    return [(limit.prefix or "") + filler for filler in _FILLERS]


def _is_valid(kind: Kind, item: Json) -> bool:
    """A client would refuse the whole list for one invalid item."""
    try:
        kind.model.model_validate(item, by_name=False)
    except ValidationError:
        return False
    return True
