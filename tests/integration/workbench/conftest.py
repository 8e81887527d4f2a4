import pytest

from tests.integration.workbench.desk import Desk


@pytest.fixture
def tiers(tmp_path, monkeypatch):
    """A recipe made of grants alone."""
    return Desk(tmp_path, monkeypatch, "amount-tiers")


@pytest.fixture
def freeze(tmp_path, monkeypatch):
    """A recipe with Rego, data and Rego tests."""
    return Desk(tmp_path, monkeypatch, "change-freeze")
