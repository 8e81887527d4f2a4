"""`effectgate demo`: six scenes against a real gateway, checked by the target's ledger."""

import signal
import sys

import typer

from effectgate.client import GatewayError
from effectgate.demo.narration import title
from effectgate.demo.scenes import REFUNDED, SCENES
from effectgate.demo.stage import DemoFailed, open_stage
from effectgate.lab.processes import NotReady

_OPENING = """\
A support agent may refund up to $100, or up to $5,000 with an approval.
The payments service makes any refund it is asked for, and keeps a ledger.
Starting that service, with a real gateway in front of it..."""


def run() -> int:
    """Play the scenes, and return the exit status."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        # By default these would end the demo without ending its gateway.
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    typer.echo(_OPENING)
    try:
        with open_stage() as stage:
            for place, (heading, scene) in enumerate(SCENES.items(), start=1):
                title(f"{place}. {heading}")
                scene(stage)
            refunds = [each["charge"] for each in stage.payments.refunds]
            if refunds != REFUNDED:
                raise DemoFailed(f"the ledger ends with refunds of {', '.join(refunds)}")
    except (DemoFailed, GatewayError, NotReady) as error:
        typer.secho(f"\nThe demo failed: {error}", fg="red", err=True)
        return 1
    title(f"The ledger ends with {len(refunds)} refunds: one each for {', '.join(refunds)}.")
    typer.echo("To guard your own tools, start with: effectgate init")
    return 0
