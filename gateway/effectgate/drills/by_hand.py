"""`effectgate lab`: keeps the drills' services and a gateway running, to try by hand."""

import shlex
import time
from collections.abc import Callable, Iterable

from effectgate.drills.schema import Drill
from effectgate.drills.servers import Postgres
from effectgate.drills.testbed import RunOptions, open_testbed

_WORLD = {
    "files": {"report.txt": "Sales are up."},
    "inbox": ["Please refund 25.00 of charge ch_1."],
}
_TRY = """\
# To lose the next reply from the payments service, and then count what it really did:
#   curl -H "Authorization: Bearer $LAB_KEY" -d '{"fault": "drop_reply"}' $PAYMENTS_URL/lab/faults
#   effectgate call refund charge=ch_1 amount=2500
#   curl -H "Authorization: Bearer $LAB_KEY" $PAYMENTS_URL/lab/ledger
# Ctrl-C ends the lab and deletes its data."""


def keep_lab(show: Callable[[dict[str, str], Iterable[str]], None]) -> None:
    """Run until interrupted, and restart the gateway if it is killed. Raises `NotReady`."""
    drill = Drill.model_validate({"name": "lab", "world": _WORLD, "steps": [{"start": "gateway"}]})
    with open_testbed(drill, RunOptions(Postgres().database)) as bed:
        bed.fleet.start()
        env = bed.gateway_env("agent")
        env |= {f"{each.upper()}_TOKEN": bed.tokens[each] for each in ("approver", "operator")}
        env |= bed.world.env | {"LAB_FOLDER": str(bed.folder)}
        exports = [f"export {name}={shlex.quote(value)}" for name, value in env.items()]
        show(env, ["# Paste these into another terminal.", *exports, *_TRY.split("\n")])
        while True:
            bed.fleet.restart_killed()
            time.sleep(0.2)
