"""Moves that a whole gateway reaches only by a rare coincidence."""

import json

from msgspec.structs import replace

from effectgate.config import load_config
from effectgate.engine.next_action import Circumstances, Do, next_action
from effectgate.identity import Principal
from effectgate.payloads.manifests import draft_operation
from effectgate_journal.model.operation import Reason, Wait
from tests.support.configs import base_config, refund


def test_lookup_before_a_first_send_does_not_ask_a_target_that_has_moved(tmp_path):
    targets = {"http": {"url": "http://127.0.0.1/", "headers": None}}
    path = tmp_path / "effectgate.yaml"
    names = ("payments", "payments-readonly")
    path.write_text(json.dumps(base_config(targets=dict.fromkeys(names, targets))))
    tool = load_config(path).tools["refund"]
    agent = Principal("agent", "acme", frozenset({"agent"}))
    draft = draft_operation("op_1", tool, refund(), agent, "acme")
    waiting = replace(draft, wait=Wait("lookup", (Reason("lookup_first", "restored"),)))

    assert next_action(waiting, tool.plan, Circumstances(1)) is Do.LOOK_UP
    # The tool has changed with its target, so dispatch denies it.
    moved = Circumstances(1, moved_target="payments-readonly")
    assert next_action(waiting, tool.plan, moved) is Do.DISPATCH
