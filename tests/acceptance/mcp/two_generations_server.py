"""A server on the official library, which speaks both generations. Its tools ask in every way.

It adds a line to the file that it is given when it starts and for each call. The line says
whether it is the only such process.
"""

import fcntl
import sys
from pathlib import Path
from typing import Annotated

from mcp import types
from mcp.server.mcpserver import Context, Elicit, MCPServer, Resolve
from pydantic import BaseModel, RootModel

server = MCPServer("both", log_level="CRITICAL")
READ = types.ToolAnnotations(read_only_hint=True)


class Who(BaseModel):
    name: str


def note(line):
    print(line, file=ledger, flush=True)


@server.tool()
async def in_the_middle(ctx: Context) -> str:
    note("in_the_middle")
    return (await ctx.elicit("Who?", Who)).data.name


@server.tool(annotations=READ)
async def reading(ctx: Context) -> str:
    return (await ctx.elicit("Who?", Who)).data.name


def who() -> Elicit[Who]:
    return Elicit("Who?", Who)


@server.tool()
def resolved(person: Annotated[Who, Resolve(who)]) -> str:
    note("resolved")
    return person.name


@server.tool()
def by_hand() -> types.InputRequiredResult:
    note("by_hand")
    form = types.ElicitRequestFormParams(message="Who?", requested_schema=Who.model_json_schema())
    return types.InputRequiredResult(input_requests={"who": types.ElicitRequest(params=form)})


@server.tool(annotations=READ)
def people(ctx: Context) -> RootModel[list[Who]]:
    """The library describes and returns this differently in each generation."""
    return RootModel[list[Who]]([Who(name=ctx.protocol_version)])


if __name__ == "__main__":
    with Path(sys.argv[1]).open("a") as ledger:
        try:
            fcntl.flock(ledger, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            note("another")
        else:
            note("alone")
        server.run()
