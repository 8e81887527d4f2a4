"""`effectgate call`, which exits 0 only if the operation succeeds."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from effectgate.cli.operation_text import outcome
from effectgate.cli.options import AsJson, WaitSeconds, argument, option
from effectgate.cli.remote import gateway, progress
from effectgate.cli.terminal import show
from effectgate.key_value_args import read_pairs


def call(
    tool: Annotated[str, argument("The tool to call.", "TOOL")],
    arguments: Annotated[
        list[str] | None,
        argument("The arguments. The tool's schema gives their types.", "[NAME=VALUE]..."),
    ] = None,
    from_file: Annotated[
        list[str] | None,
        option("NAME=FILE", "Read a value from a file, or with `-` from standard input."),
    ] = None,
    key: Annotated[str | None, option("KEY", "An idempotency key.", "--key")] = None,
    repeat_of: Annotated[str | None, option("ID", "Deliberately repeat this operation.")] = None,
    task: Annotated[str | None, option("ID", "The task it is part of.")] = None,
    wait_s: WaitSeconds = None,
    as_json: AsJson = False,
) -> None:
    """Propose a tool call, and wait for its outcome."""
    with gateway(as_json) as client, progress() as on_progress:
        pairs = [*(arguments or []), *_read_files(from_file or [])]
        # A tool that is not listed is still proposed, so that the gateway says why it is not.
        schemas = {each["name"]: each["input_schema"] for each in client.tools()}
        operation = client.call(
            tool,
            read_pairs(pairs, schemas.get(tool)),
            # With no key, running the command again picks up a call that has not been answered.
            key=False if key is None else key,
            repeat_of=repeat_of,
            task_id=task,
            wait_s=wait_s,
            on_progress=on_progress,
        )
    show(operation, outcome(operation), as_json)


def _read_files(sources: list[str]) -> Iterator[str]:
    """Turn each `name=file` into `name=text`. Raises `ValueError`."""
    if sum(each.partition("=")[2] == "-" for each in sources) > 1:
        raise ValueError("--from-file can read only one value from standard input")
    for name, _, file in (each.partition("=") for each in sources):
        if not (name and file):
            raise ValueError("write --from-file NAME=FILE, or NAME=- for standard input")
        try:
            content = sys.stdin.buffer.read() if file == "-" else Path(file).read_bytes()
            yield f"{name}={content.decode('utf-8-sig')}"
        except OSError as error:
            raise ValueError(f"cannot read {name} from {file}: {error.strerror}") from None
        except UnicodeDecodeError:
            raise ValueError(f"cannot read {name} from {file}: it is not UTF-8 text") from None
