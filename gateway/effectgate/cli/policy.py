"""`effectgate policy`: testing, trying, building and replaying policy.

Exit 0 is a clean result, 1 a finding (a failed test, a denial, a changed answer), and 2 means
that nothing could be tried.
"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from effectgate.cli.options import DEFAULT_CONFIG, AsJson, ConfigFile, argument, option
from effectgate.cli.terminal import say, show

if TYPE_CHECKING:
    from collections.abc import Coroutine

    from effectgate.admin.workbench.commands import Report

app = typer.Typer(help="Test, try, build and replay policy.", no_args_is_help=True)

Candidate = Annotated[
    Path | None,
    option("PATH", "A Rego folder or bundle, in place of the configured one.", "--policy"),
]
Since = Annotated[str | None, typer.Option(help="Only this far back, such as 7d.")]


def _finish(command: "Coroutine[Any, Any, Report]", as_json: bool) -> None:
    import asyncio

    from effectgate.admin.workbench.commands import CANNOT_TRY

    try:
        report = asyncio.run(command)
    except CANNOT_TRY as error:
        say(str(error).expandtabs(4).split("\n"), err=True)
        raise typer.Exit(2) from None
    show(report.data, report.lines, as_json)
    raise typer.Exit(0 if report.ok else 1)


@app.command("test")
def run_tests(
    paths: Annotated[
        list[Path] | None, argument("Run only these files or folders of YAML cases.")
    ] = None,
    config: ConfigFile = DEFAULT_CONFIG,
    policy: Candidate = None,
    as_json: AsJson = False,
) -> None:
    """Run the Rego tests, and the *_test.yaml cases beside the configuration or the Rego."""
    from effectgate.admin.workbench.commands import try_tests

    _finish(try_tests(config, policy, paths or []), as_json)


@app.command("eval")
def evaluate(
    tool: Annotated[str, argument("The tool to call.")],
    subject: Annotated[str, typer.Option(help="Who calls.")],
    arguments: Annotated[list[str] | None, argument("Each as name=value.")] = None,
    tenant: Annotated[str | None, typer.Option(help="By default, the subject's.")] = None,
    role: Annotated[list[str] | None, typer.Option(help="By default, the subject's.")] = None,
    issuer: Annotated[str | None, typer.Option(help="The issuer of an OIDC caller.")] = None,
    claim: Annotated[list[str] | None, typer.Option(help="A claim, as name=value.")] = None,
    phase: Annotated[str | None, typer.Option(help="By default, propose or read.")] = None,
    proposer: Annotated[str | None, typer.Option(help="Whose call the subject acts on.")] = None,
    task: Annotated[str | None, typer.Option(help="The kind of task it is part of.")] = None,
    label: Annotated[list[str] | None, typer.Option(help="A label that its scope has.")] = None,
    trusted: Annotated[list[str] | None, typer.Option(help="Text that its scope trusts.")] = None,
    at: Annotated[str | None, typer.Option(help="When, such as 2027-01-04T09:30:00Z.")] = None,
    config: ConfigFile = DEFAULT_CONFIG,
    policy: Candidate = None,
    as_json: AsJson = False,
) -> None:
    """Show the decision one call would get, and why. Nothing is sent or recorded."""
    from effectgate.admin.workbench.commands import try_call

    who = {"subject": subject, "tenant": tenant, "roles": role or None, "issuer": issuer}
    what = {"tool": tool, "phase": phase, "proposer": proposer, "task": task, "at": at}
    scope = {"labels": label or [], "trusted": trusted or []}
    _finish(try_call(config, policy, who | what | scope, arguments or [], claim or []), as_json)


@app.command()
def replay(
    since: Since = None,
    limit: Annotated[int, typer.Option(min=0, help="How many changes to list.")] = 50,
    config: ConfigFile = DEFAULT_CONFIG,
    policy: Candidate = None,
    as_json: AsJson = False,
) -> None:
    """Decide the journal's recorded requests again, and show which decisions would change."""
    from effectgate.admin.workbench.commands import try_journal

    _finish(try_journal(config, policy, since, limit), as_json)


@app.command()
def shadow(
    since: Since = None,
    limit: Annotated[int, typer.Option(min=0, help="How many kinds to list.")] = 50,
    config: ConfigFile = DEFAULT_CONFIG,
    as_json: AsJson = False,
) -> None:
    """Sum up where the shadow policy has disagreed with the live one."""
    from effectgate.admin.workbench.commands import sum_up_shadow

    _finish(sum_up_shadow(config, since, limit), as_json)


@app.command()
def suggest(
    since: Since = None, config: ConfigFile = DEFAULT_CONFIG, as_json: AsJson = False
) -> None:
    """Print the grants narrowed to the calls in the journal, and list those that nothing used."""
    from effectgate.admin.workbench.commands import suggest_grants
    from effectgate.scaffold.yaml_writing import yaml_text

    _finish(suggest_grants(config, since, yaml_text), as_json)


@app.command()
def build(
    out: Annotated[Path, option("FILE", "Where to write it.")] = Path("policy.tar.gz"),
    revision: Annotated[
        str | None, typer.Option(help="Its name in decisions. By default, a digest of its sources.")
    ] = None,
    config: ConfigFile = DEFAULT_CONFIG,
    policy: Annotated[
        Path | None, option("DIR", "A Rego folder, in place of the configured one.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Bundle the built-in policy and your Rego, for `policy.bundle` or an OPA server."""
    from effectgate.admin.workbench.commands import build

    # The owner of an OPA server may have no gateway configuration at all.
    unconfigured = config == DEFAULT_CONFIG and not config.exists()
    _finish(build(None if unconfigured else config, policy, out, revision), as_json)
