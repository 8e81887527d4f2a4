"""Lists take different routes through the indexes, and all must give what a plain filter would."""

import sys
from itertools import combinations

from tests.support.configs import APPROVED_LIMIT, FREE_LIMIT, base_config, refund, resource_tool

SHORT_STRIDE = (
    "from effectgate_journal import reads; reads.TENANT_STRIDE = reads.queries.TENANT_STRIDE = 5;"
    "from effectgate.cli import main; main()"
)


def test_every_combination_of_filters_pages_through_exactly_its_operations(gateways, journal):
    gateway = gateways(base_config(journal=journal, tools={"put": resource_tool()}))
    for number, subject in enumerate(("agent", "agent-2", "globex-agent") * 2):
        agent = gateway.caller(subject)
        agent.propose("put", {"name": f"n{number}", "value": "v"})
        for step, amount in enumerate((1, FREE_LIMIT + 1, APPROVED_LIMIT + 1)):
            agent.propose("refund", refund(number * 3 + step, amount))
    viewer = gateway.fleet_operator
    everything = viewer.operations()
    assert len(everything) == 24
    filters = [
        *(("subject", "agent"), ("tool", "refund"), ("tenant", "acme")),
        *(("state", "outcome_verified"), ("state", "awaiting_approval")),
        *(("unresolved", True), ("unresolved", False)),
    ]
    for size in (1, 2, 3):
        for wanted in map(dict, combinations(filters, size)):
            expected = [
                each["id"]
                for each in everything
                if wanted.items() <= {**each, "unresolved": not each["terminal"]}.items()
            ]
            assert [each["id"] for each in viewer.operations(**wanted, limit=5)] == expected, wanted


def test_tenants_feed_crosses_long_runs_of_other_tenants_events(gateways):
    gateway = gateways(command=(sys.executable, "-c", SHORT_STRIDE))
    for number, subject in enumerate(("agent", "globex-agent", "globex-agent", "agent")):
        gateway.caller(subject).propose("refund", refund(number))
    pages, cursor = [], "0"
    while (page := gateway.auditor.read("/v1/events", cursor=cursor))["next_cursor"] != cursor:
        pages.append([each["seq"] for each in page["items"]])
        cursor = page["next_cursor"]

    everything = gateway.fleet_operator.read("/v1/events")["items"]
    assert [] in pages
    assert [seq for page in pages for seq in page] == [
        each["seq"] for each in everything if each["tenant"] == "acme"
    ]
