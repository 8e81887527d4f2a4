"""Connects a command to the gateway at EFFECTGATE_URL, and turns errors into exit statuses."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NoReturn

import typer

from effectgate.cli.operation_text import outcome
from effectgate.cli.terminal import Line, Styled, json_lines, say, show
from effectgate.printable import printable
from effectgate.wire import Operation, Problem

if TYPE_CHECKING:
    from effectgate.client import Client
    from effectgate.client.settling import Progress

REFUSED, MISUSED, UNSETTLED = 1, 2, 3
"""Exit statuses. The last means that the effect may have happened, or may yet."""


@contextmanager
def gateway(as_json: bool) -> Iterator["Client"]:
    from effectgate.client import Client, NoAnswer, OperationError, Refused, Unsettled

    try:
        with Client() as client:
            yield client
    except OperationError as error:
        show(error.operation, outcome(error.operation), as_json)
        raise typer.Exit(UNSETTLED if isinstance(error, Unsettled) else REFUSED) from None
    except Refused as error:
        if error.code == "possible_duplicate":
            show(error.problem, _earlier_call(error.problem), as_json)
            earlier = error.problem["operation_id"]
            fail(
                f"possible_duplicate: this call was not sent, because it is the same as {earlier}. "
                f"Only if it is meant to happen again, add --repeat-of {earlier}",
                REFUSED,
            )
        show(error.problem, [], as_json)
        fail(error, REFUSED)
    except NoAnswer as error:
        if error.may_have_arrived:
            advice = "repeat it only with the same --key" if error.key else "check before repeating"
            fail(f"{error}, so {advice}", UNSETTLED)
        fail(error, REFUSED)
    except ValueError as error:
        fail(error, MISUSED)


@contextmanager
def progress() -> Iterator["Progress"]:
    """A line on standard error for each change, and on a terminal a spinner in between."""
    from rich.console import Console
    from rich.text import Text

    last = None
    spinner = Console(stderr=True).status("waiting")

    def report(operation: Operation) -> None:
        nonlocal last
        why = "".join(f": {reason['message']}" for reason in operation["reasons"][:1])
        line = f"{operation['id']} is {operation['state']}{why}"
        if line != last:
            last = line
            spinner.console.print(Text(printable(line)), soft_wrap=True)
        if sys.stderr.isatty():
            spinner.start()

    try:
        yield report
    except KeyboardInterrupt:
        spinner.console.print(Text("Stopped waiting. That cancels nothing: see `effectgate ops`."))
        raise
    finally:
        spinner.stop()


def _earlier_call(problem: Problem) -> Iterator[Line]:
    if "summary" in problem:
        yield Styled("This call was not sent. The earlier call's summary:", "yellow")
        yield problem["summary"]
    if problem.get("result") is not None:
        yield from ("", Styled("Its result"))
        yield from json_lines(problem["result"])
    if problem.get("resource_changed"):
        yield from ("", Styled("A later call may have changed the same resource.", "yellow"))


def fail(message: object, status: int) -> NoReturn:
    say([f"effectgate: {message}"], err=True)
    raise typer.Exit(status) from None
