"""A limit's `by` is checked at load against every tool that it would count."""

import pytest

from effectgate.config import ConfigError
from tests.unit.config.conftest import CALL, ENV, REFUNDS, TARGETS


def with_by(by, text=REFUNDS):
    return text.replace("count: 1000", f'by: "{by}", count: 1000')


@pytest.mark.parametrize(
    ("by", "said"),
    [
        ("args.charge", "write ${args.NAME}"),
        ("", "write ${args.NAME}"),
        ("${args.charge", "never closed"),
        ("${args.chrage}", "every call of refund would be refused.*did you mean `charge`"),
        ("${operation.id}", "is not known here"),
        ("${args.charge + string(now)}", "cannot be used here"),
        ("${response.body}", "cannot be used here"),
    ],
)
def test_a_by_that_cannot_work_is_refused(load, by, said):
    with pytest.raises(ConfigError, match=said.replace("$", r"\$")):
        load(with_by(by), ENV)


def test_a_by_that_may_not_work_is_warned_of(load):
    def warnings(by, text=REFUNDS):
        return [each.cause for each in load(with_by(by, text), ENV).warnings]

    optional = REFUNDS.replace("required: [charge, ", "required: [")
    assert warnings("${operation.subject}/${args.charge}") == []
    assert warnings("${args.?charge.orValue('none')}", optional) == []
    assert any("is not required by refund" in e for e in warnings("${args.charge}", optional))
    [misspelt] = warnings("${args.?chrage.orValue('none')}")
    assert "did you mean `charge`" in misspelt


def test_a_limit_that_counts_nothing_is_warned_of(load):
    def warnings(**keys):
        limit = {"cost": 500, "per": "24h", "by": "${operation.subject}"}
        tools = {"pay": {"call": CALL, "validation": "none", **keys}}
        config = {"targets": TARGETS, "services": {"bank": {"limits": [limit]}}, "tools": tools}
        return " ".join(e.cause for e in load(config).warnings if "stops no call" in e.cause)

    assert "no mutation has `service: bank`" in warnings(cost=1)
    assert "no tool of this service has a `cost`" in warnings(service="bank")
    assert not warnings(service="bank", cost="${args.amount}")
