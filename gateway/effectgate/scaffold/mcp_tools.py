"""Makes the targets and tools for MCP servers that have listed their tools.

A tool that a pack covers gets the pack's settings. Of any other, what a server says is only its
word, so none of it lets the gateway send a call twice or report that nothing was applied. Each
choice is marked for review:

- An error closes the call, and the agent is told that the effect may have happened. Held for an
  operator, "nothing is staged" would block the repository.
- A tool that is said to be read-only is a hinted read: answered afresh, but halted and counted.
- A tool that is said to be idempotent has no repeat window: `git_add` after another edit must run.
- A tool that is said to be destructive needs approval.
- A tool that names a path holds it as its resource, so that calls on one path keep their order.
"""

import glob
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any

from effectgate.config.expressions.templates import literal
from effectgate.config.plans.pinned_schemas import input_schema
from effectgate.config.source.lock_file import hints
from effectgate.config.source.packs import Pack
from effectgate.durations import format_duration
from effectgate.scaffold.asking import Listed
from effectgate.scaffold.draft import CannotGenerate, Draft
from effectgate.scaffold.generating import try_loading
from effectgate.scaffold.imports import Names, pack_imports
from effectgate.scaffold.listing import AT_ONCE
from effectgate.scaffold.offers import Offer, offer_of, with_conditions
from effectgate.scaffold.pack_matching import destroys, fitting, mcp_packs
from effectgate.scaffold.placing import Place
from effectgate.scaffold.server import Server
from effectgate.scaffold.yaml_writing import Comment, review
from effectgate_adapters import Json

_PLACE = re.compile(r"(?:[a-z]+_)?path|repo|repository|file|source")


def servers_draft(name: str, servers: Sequence[tuple[Server, Listed]], place: Place) -> Draft:
    """A server that has nothing usable is left out."""
    packs = mcp_packs() if servers else {}
    fitted = [_with_pack(offer_of(*each), packs, place) for each in servers]
    with ThreadPoolExecutor(AT_ONCE) as pool:
        every = list(pool.map(partial(with_conditions, place=place), fitted))
    offers = [offer for offer in every if not offer.is_empty]
    uses = Counter([*place.destination.tools, *(tool for each in offers for tool in each.tools)])
    left_out = [
        *(
            f"the server `{o.server.name}`: it offers no tool that can be used"
            for o in every
            if o.is_empty
        ),
        *(why for offer in every for why in offer.left_out),
    ]
    return replace(_draft(name, offers, uses, place), left_out=tuple(left_out))


def _with_pack(offer: Offer, packs: dict[str, Pack], place: Place) -> Offer:
    """With the first pack that fits the server and loads with its schemas, if there is one."""
    name = offer.server.name
    for reference, shared in fitting(packs, offer.pinned):
        pack = packs[reference]
        packed = [tool for tool in shared if pack.upstream(tool) in offer.plain]
        covered = {pack.upstream(tool) for tool in packed}
        plain = [tool for tool in offer.plain if tool not in covered and tool not in packed]
        tried = replace(offer, pack=(reference, pack), packed=packed, plain=plain)
        try:
            try_loading(_draft(name, [tried], Counter(), place))
        except CannotGenerate as error:
            note = f"The server `{name}` does not get the `{reference}` pack, as with it {error}"
            offer = replace(offer, notes=(*offer.notes, note))
        else:
            note = f"The server `{name}` gets the `{reference}` pack, version {pack.version}."
            if others := [
                tool for tool in plain if tool in map(pack.upstream, pack.settings.tools)
            ]:
                note += (
                    f" These can do more than the pack knows, so go without: {', '.join(others)}"
                )
            return replace(tried, notes=(note,)) if packed else offer
    return offer


def _draft(name: str, offers: list[Offer], uses: Mapping[str, int], place: Place) -> Draft:
    imports: list[Any] = []
    tools: dict[Any, Any] = {}
    imported: list[str] = []
    held, notes = [], []
    taken = set(uses)
    for offer in offers:
        server = offer.server
        names = Names.choose(server.name, offer.tools, uses, taken)
        taken.update(map(names.of, offer.tools))
        if offer.pack and offer.packed:
            entries, changes = pack_imports(*offer.pack, server.name, offer.packed, names)
            imports += entries
            tools |= changes
        imports += _imports(server, offer.plain, names)
        imports += [_import_of_reads(offer)] if offer.reads else []
        tools |= {names.of(tool): _tool(offer.pinned[tool]) for tool in offer.plain}
        imported += map(names.of, offer.tools)
        held += [names.of(tool) for tool in offer.plain if destroys(offer.pinned[tool])]
        notes += [*offer.notes, *offer.contents(names), *names.notes]
    return Draft(
        name=name,
        targets={offer.server.name: _target(offer, place) for offer in offers},
        tool_sections={"tools_from": imports, "tools": tools},
        pinned={offer.server.name: offer.pinned for offer in offers},
        servers={offer.server.name: offer.pin for offer in offers},
        reads=tuple(read for offer in offers for read in offer.reads),
        packs=dict(offer.pack for offer in offers if offer.pack),
        services=tuple(offer.server.name for offer in offers),
        imported=tuple(imported),
        needs_approval=tuple(held),
        notes=tuple(notes),
    )


def _target(offer: Offer, place: Place) -> dict[Any, Any]:
    server, written = offer.server, offer.server.written
    settings: dict[Any, Any] = {key: value for key, value in written.items() if value}
    if "command" in written:
        settings = {
            "command": [*map(literal, place.command_start(server)), *written["command"]],
            review("besides PATH, the server sees only these. Put its credentials here."): None,
            "env": written["env"],
        }
    if server.settings.sampling:
        advice = (
            "the server may prompt the agent's model, at the agent's cost, and read the answer."
        )
        settings |= {review(advice): None, "sampling": True}
    if server.settings.roots:
        advice = (
            "the server may work in any folder that a client names, so no client's folders "
            "should hold the gateway's files."
        )
        settings |= {review(advice): None, "roots": True}
        note = "Each caller has a session of its own, which `roots` requires."
        settings |= {Comment(note): None, "sessions": "per_caller"}
    elif offer.pack is None:
        note = (
            "Each caller has a session of its own, so none sees another's state, questions or "
            "logs. Use `shared` for a server that must run only once."
        )
        settings |= {Comment(note): None, "sessions": "per_caller"}
    return {
        "mcp": settings,
        review(
            "a tool's error closes the call, and the agent is told that it may have had its "
            "effect. With `hold`, it waits for an operator instead."
        ): None,
        "on_error": "close",
    }


def _imports(server: Server, tools: list[str], names: Names) -> Iterator[dict[Any, Any]]:
    for prefix, group in names.groups(tools):
        yield {
            "target": server.name,
            "service": server.name,
            **prefix,
            review("remove what agents should not have, here and under `tools`."): None,
            "include": [glob.escape(tool) for tool in group],
            "defaults": {
                review(
                    "a call that takes longer has an unknown outcome. The time includes any "
                    "question that the server asks a person."
                ): None,
                "timeout": format_duration(server.timeout_s * 1000),
                review(
                    "nothing is verified, so the server's answer is believed. Give the tools "
                    "that matter `validation` with probes."
                ): None,
                "validation": "none",
            },
        }


def _import_of_reads(offer: Offer) -> dict[Any, Any]:
    server = offer.server
    advice = (
        "whoever is granted these can read all of them. To allow only some, give them a grant "
        "with limits on `arguments`: `uri` for resources, and `name` for prompts."
    )
    return {
        "target": server.name,
        "service": server.name,
        review(advice): None,
        "include": offer.reads,
        "defaults": {"timeout": format_duration(server.timeout_s * 1000)},
    }


def _tool(definition: Json) -> dict[Any, Any]:
    if hints(definition, "readOnlyHint"):
        advice = "the server says that this only reads. If you are sure, use `kind: read`."
        return {review(advice): None, "kind": "hinted_read"}
    tool: dict[Any, Any] = {}
    if not definition.get("annotations"):
        tool[review("the server says nothing of it. If it only reads, use `kind: read`.")] = None
    elif destroys(definition):
        tool[Comment("The server says that it can destroy data. See its grant.")] = None
    tool["kind"] = "mutation"
    if place := _place(input_schema(definition)):
        tool[review("this resource is a guess. Calls on one resource run one at a time.")] = None
        tool["resource"] = f"${{args.{place}}}"
    if hints(definition, "idempotentHint"):
        advice = "the server says that twice is harmless, so a finished call can run again."
        return {**tool, review(advice): None, "repeat_window": "0s"}
    note = "The same call again within this time is refused, unless it is repeated on purpose."
    return {**tool, Comment(note): None, "repeat_window": "5m"}


def _place(schema: Json) -> str | None:
    """The required argument that seems to name what the tool changes."""
    for name in schema.get("required", ()):
        match schema.get("properties", {}).get(name):
            case {"type": "string"} if _PLACE.fullmatch(name):
                return str(name)
    return None
