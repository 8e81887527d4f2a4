"""The two calls for contenders whose functions are synchronous, on a pool of open connections."""

from typing import Any

import urllib3
from refunds import TARGET, settled

_pool = urllib3.PoolManager(maxsize=64, retries=False)


def create(charge: str, reference: str, amount: int) -> Any:
    body = {"amount": amount, "reference": reference}
    return _pool.request("POST", f"{TARGET}/charges/{charge}/refunds", json=body).json()


def read_back(charge: str, reference: str, amount: int) -> bool:
    found = _pool.request("GET", f"{TARGET}/refunds?reference={reference}").json()
    return settled(found, charge, amount)
