"""Runs several drills in turn, and writes their evidence and reports."""

import shlex
import shutil
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from effectgate.config.errors import suggestion
from effectgate.drills import loading
from effectgate.drills.errors import CannotRun
from effectgate.drills.own_tool import own_tool
from effectgate.drills.reports import campaign_report, run_report, write_bundle, write_reports
from effectgate.drills.running import run_drill
from effectgate.drills.schema import Drill, Json
from effectgate.drills.servers import Postgres
from effectgate.drills.testbed import RunOptions


@dataclass(frozen=True, slots=True)
class Campaign:
    """The arguments of `effectgate drill run`."""

    names: Sequence[str]
    out: Path
    repeat: int = 1
    agent: str | None = None
    without_gateway: bool = False
    config: Path | None = None
    tool: str | None = None
    arguments: Sequence[str] = ()
    disposable: Sequence[str] = ()

    def command(self, names: Sequence[str], repeat: int = 1) -> str:
        argv = ["effectgate", "drill", "run", *names]
        argv += ["--repeat", str(repeat)] * (repeat > 1)
        argv += ["--agent", self.agent] if self.agent else []
        argv += ["--without-gateway"] * self.without_gateway
        if self.config and self.tool:
            argv += ["--config", str(self.config.absolute()), "--tool", self.tool]
            argv += [word for each in self.arguments for word in ("--argument", each)]
            argv += [word for each in self.disposable for word in ("--disposable", each)]
        return shlex.join(argv)


def run_campaign(campaign: Campaign, announce: Callable[[Json], None]) -> Json:
    """Return the report. Raises `OSError`, or before any drill `ConfigError` or `CannotRun`."""
    with Postgres() as postgres:
        options = RunOptions(postgres.database, _agent(campaign.agent), campaign.without_gateway)
        options, drills = (
            _own_drills(campaign, options) if campaign.config else (options, _drills(campaign))
        )
        campaign.out.mkdir(parents=True, exist_ok=True)
        runs = []
        for source, drill in drills.items():
            for number in range(1, campaign.repeat + 1):
                run = run_drill(drill, options, number)
                runs.append(run_report(run, campaign.command([source])))
                if not run.not_run:
                    write_bundle(run, runs[-1], campaign.out)
                announce(runs[-1])
    report = campaign_report(runs, campaign.command(campaign.names, campaign.repeat))
    write_reports(report, campaign.out)
    return report


def _agent(text: str | None) -> Literal["careful", "careless"] | list[str]:
    if text is None or text == "careful":
        return "careful"
    if text == "careless":
        return "careless"
    try:
        argv = shlex.split(text)
    except ValueError as error:
        raise CannotRun(f"--agent: {error}") from None
    if not argv or shutil.which(argv[0]) is None:
        raise CannotRun("--agent must be careful, careless, or a command that can be run")
    return argv


def _drills(campaign: Campaign) -> dict[str, Drill]:
    """Load the drills, keyed by the name or path that would run each one again."""
    drills = {
        path.stem if path.parent == loading.CATALOGUE else str(path.absolute()): loading.load(path)
        for path in loading.find(campaign.names)
    }
    for name, count in Counter(each.name.lower() for each in drills.values()).items():
        if count > 1:
            raise CannotRun(f"two drills are named {name}. Give one of them another name")
    return drills


def _own_drills(campaign: Campaign, options: RunOptions) -> tuple[RunOptions, dict[str, Drill]]:
    assert campaign.config is not None
    options, own = own_tool(
        options, campaign.config, str(campaign.tool), campaign.arguments, campaign.disposable
    )
    drills = {each.name: each for each in own}
    for name in campaign.names:
        if name not in drills:
            raise CannotRun(f"there is no drill {name} for this tool{suggestion(name, drills)}")
    return options, {name: drills[name] for name in campaign.names or drills}
