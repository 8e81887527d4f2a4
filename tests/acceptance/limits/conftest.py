"""Gateways that the kernel holds to a memory cap, and that must still serve after each test."""

import itertools
import resource
import sys

import pytest

from tests.acceptance.limits.measuring import memory_mib
from tests.acceptance.operations.replies import VERIFIED, gist
from tests.support.configs import refund
from tests.support.gateway import EFFECTGATE

_HEADROOM_MIB = 256
_numbers = itertools.count(10**6)


@pytest.fixture
def capped(gateways):
    """Like `gateways`. `before` is Python that runs in the process ahead of the command."""
    if sys.platform != "linux":
        pytest.skip("setting another process's limits needs Linux")
    started = []

    def start(config=None, *, before="", **options):
        program = f"{before}\nfrom effectgate.cli import main\nmain()"
        command = (sys.executable, "-c", program) if before else EFFECTGATE
        gateway = gateways(config, command=command, **options)
        _serves(gateway)
        # The policy engine reserves gigabytes that it never writes, so not RLIMIT_AS.
        cap = (memory_mib(gateway, "VmData") + _HEADROOM_MIB) * 2**20
        resource.prlimit(gateway.pid, resource.RLIMIT_DATA, (cap, cap))
        started.append(gateway)
        return gateway

    yield start
    for gateway in started:
        _serves(gateway)
        assert "traceback" not in gateway.log, gateway.log


def _serves(gateway):
    assert (
        gist(gateway.caller("globex-agent").propose("refund", refund(next(_numbers)))) == VERIFIED
    )
