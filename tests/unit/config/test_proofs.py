"""Slips in what a step takes as proof that nothing was applied, and in a service's numbers."""

import pytest

from effectgate.config import ConfigError
from tests.unit.config.conftest import with_tool


@pytest.mark.parametrize(
    "source",
    ["response.status != 503", "response.status < 500", "response.status >= 200 || response.body"],
)
def test_retrying_a_success_is_refused(load, source):
    with pytest.raises(ConfigError, match="would repeat a call that worked"):
        load(with_tool(retry_when=source))


@pytest.mark.parametrize(
    ("key", "source", "said"),
    [
        ("retry_when", "response.status >= 500", "holds for any 502"),
        ("retry_when", "response.status == '503'", "holds for no HTTP status"),
        ("rejected_when", "response.status != 409", "holds for a plain success"),
        ("retry_when", "response.status == 503", None),
        ("retry_when", "response.status == 200 && response.body.error == 'busy'", None),
        ("retry_when", "!has(response.body.id) && response.status >= 500", None),
        ("rejected_when", "response.status == 200", None),
    ],
)
def test_doubtful_proof_gets_a_warning(load, key, source, said):
    causes = [each.cause for each in load(with_tool(**{key: source})).warnings]
    assert [said in each for each in causes] == [True] * bool(said), causes


@pytest.mark.parametrize(
    ("service", "said"),
    [
        ({"retry_budget": {"ratio": 0, "minimum": 0}}, "allows no retry"),
        ({"retry_budget": {"ratio": 20}}, "for 20%, write 0.2"),
        ({"halt_after": {"validation_failures": 3, "per": "10ms"}}, "for minutes, write `m`"),
    ],
)
def test_unlikely_number_gets_a_warning(load, service, said):
    warnings = load(with_tool({"services": {"s": service}}, service="s")).warnings
    assert any(said in each.cause for each in warnings)


def test_value_in_place_of_a_mapping_is_answered_with_its_keys(load):
    with pytest.raises(ConfigError, match="Its keys include count, per"):
        load(with_tool({"services": {"s": {"pace": "10/s"}}}, service="s"))
