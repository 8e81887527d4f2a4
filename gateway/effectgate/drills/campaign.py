"""Running several drills in turn, and keeping what each one showed."""

import shlex
import shutil
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from effectgate.config.errors import suggestion
from effectgate.drills import loading
from effectgate.drills.bundle import account, write_bundle
from effectgate.drills.errors import CannotStage
from effectgate.drills.form import Drill, Json
from effectgate.drills.own_tool import own_tool
from effectgate.drills.reports import campaign_report, write_reports
from effectgate.drills.running import run_drill
from effectgate.drills.servers import Postgres
from effectgate.drills.stage import Means


@dataclass(frozen=True, slots=True)
class Order:
    """What `effectgate drill run` was asked for."""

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


def run_campaign(order: Order, announce: Callable[[Json], None]) -> Json:
    """The report. Raises `ConfigError` or `CannotStage` before anything runs, and `OSError`."""
    with Postgres() as postgres:
        means = Means(postgres.database, _agent(order.agent), order.without_gateway)
        means, drills = _own_drills(order, means) if order.config else (means, _drills(order))
        order.out.mkdir(parents=True, exist_ok=True)
        runs = []
        for source, drill in drills.items():
            for number in range(1, order.repeat + 1):
                run = run_drill(drill, means, number)
                runs.append(account(run, order.command([source])))
                if not run.not_run:
                    write_bundle(run, runs[-1], order.out)
                announce(runs[-1])
    report = campaign_report(runs, order.command(order.names, order.repeat))
    write_reports(report, order.out)
    return report


def _agent(text: str | None) -> Literal["careful", "careless"] | list[str]:
    if text is None or text == "careful":
        return "careful"
    if text == "careless":
        return "careless"
    try:
        argv = shlex.split(text)
    except ValueError as error:
        raise CannotStage(f"--agent: {error}") from None
    if not argv or shutil.which(argv[0]) is None:
        raise CannotStage("--agent takes careful, careless, or a command that can be run")
    return argv


def _drills(order: Order) -> dict[str, Drill]:
    """Each under the word that runs it again."""
    drills = {
        path.stem if path.parent == loading.CATALOGUE else str(path.absolute()): loading.load(path)
        for path in loading.find(order.names)
    }
    for name, count in Counter(each.name.lower() for each in drills.values()).items():
        if count > 1:
            raise CannotStage(f"two drills are named {name}, and would share a folder of evidence")
    return drills


def _own_drills(order: Order, means: Means) -> tuple[Means, dict[str, Drill]]:
    assert order.config is not None
    own = own_tool(order.config, str(order.tool), order.arguments, order.disposable)
    drills = {each.name: each for each in own.drills}
    for name in order.names:
        if name not in drills:
            raise CannotStage(f"there is no drill {name} for this tool{suggestion(name, drills)}")
    chosen = {name: drills[name] for name in order.names or drills}
    return replace(means, world=own.world, config=own.config), chosen
