"""What format 1 did not record is worked out, so the rules hold for its operations too."""

import sqlite3
from contextlib import closing

from tests.acceptance.operations.flags import flag, set_tool, undoable_tools, values
from tests.support.configs import base_config


def without(gateway, statement, *parameters):
    gateway.stop()
    with closing(sqlite3.connect(gateway.folder / "effectgate.db")) as journal, journal:
        assert journal.execute(statement, parameters).rowcount
    gateway.start()


def test_compensation_undoes_no_later_work(gateways, target):
    gateway = gateways(base_config(tools=undoable_tools()))
    gateway.agent.propose("put", flag("v0"))
    first = gateway.agent.propose("set", flag("v1"))
    last = gateway.caller("agent-2").propose("set", flag("v2"))
    without(gateway, "DELETE FROM claims WHERE holder_id = ?", last.json()["id"])
    assert gateway.agent.act(first, "compensate").status_code == 409
    assert gateway.caller("agent-2").act(last, "compensate").status_code == 200
    assert values(target) == ["v0", "v1", "v2", "v1"]


def test_what_was_undone_without_probes_is_no_success(gateways, target):
    undo = {"tool": "loose", "arguments": {"name": "${args.name}", "value": "free"}}
    book = set_tool(effect_key="${args.name}", compensate=undo)
    gateway = gateways(base_config(tools={"book": book, "loose": set_tool(validation="none")}))
    booked = gateway.agent.propose("book", flag("taken"))
    assert gateway.agent.act(booked, "compensate").status_code == 200
    without(gateway, "UPDATE operations SET document = json_remove(document, '$.undone_by')")
    assert gateway.agent.propose("book", flag("taken"), key="new").status_code == 409


def test_tenant_lifts_its_own_halt_and_not_the_fleets(gateways):
    gateway = gateways()
    own, fleets = gateway.operator.halt(), gateway.fleet_operator.halt("arrears", tenant="acme")
    without(gateway, "UPDATE halts SET document = json_remove(document, '$.by_fleet')")
    assert [gateway.operator.unhalt(each).status_code for each in (own, fleets)] == [200, 403]
