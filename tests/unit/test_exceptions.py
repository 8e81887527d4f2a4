"""Each package's exceptions descend from one root, so that a caller can catch them together."""

import importlib
import pkgutil

import pytest

from effectgate.errors import EffectgateError
from effectgate.lab.processes import NotReady
from effectgate_adapters.contract import AdapterError
from effectgate_journal.errors import JournalError
from effectgate_policies.errors import PolicyError

ROOTS = {
    # The lab shares no code with the gateway, so it cannot use the gateway's root.
    "effectgate": (EffectgateError, NotReady),
    "effectgate_adapters": AdapterError,
    "effectgate_journal": JournalError,
    "effectgate_policies": PolicyError,
}
RUN_ON_IMPORT = (".__main__", ".migrations.env")


def descendants(base):
    return {each for child in base.__subclasses__() for each in (child, *descendants(child))}


@pytest.mark.parametrize("package", ROOTS)
def test_every_exception_descends_from_its_packages_root(package):
    for module in pkgutil.walk_packages(importlib.import_module(package).__path__, f"{package}."):
        if not module.name.endswith(RUN_ON_IMPORT):
            importlib.import_module(module.name)

    own = [each for each in descendants(BaseException) if each.__module__.split(".")[0] == package]

    assert own
    assert [each for each in own if not issubclass(each, ROOTS[package])] == []
