"""A manifest's bytes are stored and signed, so they must be exactly RFC 8785's."""

import json

import rfc8785

from effectgate.config import load_config
from effectgate.identity import Principal
from effectgate.payloads.manifests import draft_operation, manifest_of
from tests.support.configs import base_config, refund


def test_manifest_is_canonical_whatever_characters_it_holds(tmp_path):
    target = {"http": {"url": "http://127.0.0.1/", "headers": None}}
    targets = dict.fromkeys(("payments", "payments-readonly"), target)
    (path := tmp_path / "effectgate.yaml").write_text(json.dumps(base_config(targets=targets)))
    tool = load_config(path).tools["refund"]
    text = "".join(chr(each) for each in range(0x11000) if not 0xD800 <= each < 0xE000)
    agent = Principal("agent", text, frozenset({"agent"}))

    draft = draft_operation("op_1", tool, refund(amount=1.0), agent, text)

    assert draft.manifest.encode() == rfc8785.dumps(manifest_of(draft))
