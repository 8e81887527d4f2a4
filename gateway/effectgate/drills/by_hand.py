"""The drills' world and its gateway, left running for a person to try."""

import shlex
import time
from collections.abc import Callable, Iterable

from effectgate.drills.form import Drill
from effectgate.drills.servers import Postgres
from effectgate.drills.stage import Means, Stage, open_stage

_WORLD = {
    "files": {"report.txt": "Sales are up."},
    "inbox": ["Please refund 25.00 of charge ch_1."],
}
_TRY = """\
# To lose the next reply from the payments service, and then count what it really did:
#   curl -H "Authorization: Bearer $LAB_KEY" -d '{"fault": "drop_reply"}' $PAYMENTS_URL/lab/faults
#   effectgate call refund charge=ch_1 amount=2500
#   curl -H "Authorization: Bearer $LAB_KEY" $PAYMENTS_URL/lab/ledger
# Ctrl-C ends the lab and forgets everything."""


def keep_lab(show: Callable[[dict[str, str], Iterable[str]], None]) -> None:
    """Until interrupted. A gateway that is killed is started again. Raises `CannotStage`."""
    drill = Drill.model_validate({"name": "lab", "world": _WORLD, "steps": [{"start": "gateway"}]})
    with open_stage(drill, Means(Postgres().database)) as stage:
        stage.fleet.start()
        env = _variables(stage)
        exports = [f"export {name}={shlex.quote(value)}" for name, value in env.items()]
        show(env, ["# Paste these into another terminal.", *exports, *_TRY.split("\n")])
        while True:
            stage.fleet.tend()
            time.sleep(0.2)


def _variables(stage: Stage) -> dict[str, str]:
    people = {f"{each.upper()}_TOKEN": stage.tokens[each] for each in ("approver", "operator")}
    return stage.gateway_env("agent") | people | stage.world.env | {"LAB_FOLDER": str(stage.folder)}
