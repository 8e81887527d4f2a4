"""A payments service that refunds as often as it is asked to, unless told to deduplicate.

    POST   /charges/CHARGE/refunds   {"amount": CENTS, "reference": TEXT}
    GET    /refunds                  filters: reference, charge
    GET    /refunds/ID
    GET    /lab/ledger               every refund made, whatever the replies said
    POST   /lab/faults               {"fault": "drop_reply" | "hold_reply" | "lie", "times": N}
    DELETE /lab/faults               end the faults and send the held replies

Every route takes a bearer token: PAYMENTS_KEY, or for a GET also PAYMENTS_READ_KEY. If those
variables are not set, the keys are lab-mutation-key and lab-read-only-key.
"""

import argparse
import contextlib
import os
import sys
import threading
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import unquote

from effectgate.lab.messages import Effect, Reply, Request, refusal
from effectgate.lab.service import KEY, READ_KEY, Service


class Payments(Service):
    @property
    def refunds(self) -> list[Mapping[str, Any]]:
        return _refunds(self.effects)

    def route(self, request: Request, effects: Sequence[Effect]) -> Reply:
        match request.method, *map(unquote, request.path.split("/")[1:]):
            case "POST", "charges", charge, "refunds" if charge:
                return _refund(f"re_{len(effects) + 1}", charge, request.json)
            case "GET", "refunds":
                if request.query.keys() - {"reference", "charge"}:
                    return refusal(400, "the filters are reference and charge")
                found = [r for r in _refunds(effects) if request.query.items() <= r.items()]
                return Reply(200, {"data": found})
            case "GET", "refunds", refund_id:
                found = [r for r in _refunds(effects) if r["id"] == refund_id]
                return Reply(200, found[0]) if found else refusal(404, "no such refund")
        return refusal(404, "no such route")


def _refunds(effects: Sequence[Effect]) -> list[Mapping[str, Any]]:
    return [each.data for each in effects if each.data["object"] == "refund"]


def _refund(refund_id: str, charge: str, body: Any) -> Reply:
    if not isinstance(body, dict):
        return refusal(400, "the body must be a JSON object")
    amount, reference = body.get("amount"), body.get("reference")
    if type(amount) is not int or amount < 1:
        return refusal(422, "amount must be a positive whole number of cents")
    if not isinstance(reference, str | None):
        return refusal(422, "reference must be a string")
    refund = {
        "object": "refund",
        "id": refund_id,
        "charge": charge,
        "amount": amount,
        "reference": reference,
        "status": "succeeded",
    }
    return Reply(200, refund, effect=refund)


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m effectgate.lab.payments",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--port", type=int, default=0, help="on 127.0.0.1; by default a free one")
    parser.add_argument("--deduplicate", action="store_true", help="honour Idempotency-Key")
    options = parser.parse_args()
    payments = Payments(
        options.port,
        key=os.environ.get("PAYMENTS_KEY") or KEY,
        read_key=os.environ.get("PAYMENTS_READ_KEY") or READ_KEY,
        deduplicate=options.deduplicate,
    )
    try:
        payments.start()
    except (OSError, OverflowError) as error:
        sys.exit(f"cannot listen on port {options.port}: {error}")
    with payments, contextlib.suppress(KeyboardInterrupt):
        print(f"listening on {payments.url}", file=sys.stderr, flush=True)
        threading.Event().wait()


if __name__ == "__main__":
    main()
