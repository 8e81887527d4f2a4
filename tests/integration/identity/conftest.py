import pytest

from effectgate.identity import Directory
from tests.integration.identity.issuer import jwk, jwks, settings


@pytest.fixture
def jwks_file(tmp_path):
    (tmp_path / "jwks.json").write_text(jwks(jwk()))
    return tmp_path / "jwks.json"


@pytest.fixture
def trusting(jwks_file):
    """Makes a directory of one issuer with these settings, and of any `others`."""

    def trusting(*others, principals=(), **overrides):
        issuers = [settings(**overrides), *others]
        return Directory(principals, issuers, env={}, folder=jwks_file.parent)

    return trusting
