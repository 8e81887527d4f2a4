"""Stored plan documents keep loading, and no revision moves.

Each folder of `plans/` holds documents of one plan format, with the digests that they had. Those
with a name were compiled from the configuration beside them. The others were written by a release,
for its examples and drills. Never edit them.
"""

import json
from pathlib import Path

import pytest

from effectgate.config import Plan, load_config

STORED = sorted(Path(__file__).with_name("plans").iterdir())
DIGESTS = ("revision", "calls_digest", "shape_digest")

pytestmark = pytest.mark.parametrize("folder", STORED, ids=lambda each: each.name)


def stored_plans(folder):
    return [json.loads(line) for line in (folder / "plans.jsonl").read_text().splitlines()]


def test_a_stored_document_keeps_its_digests(folder):
    stored = stored_plans(folder)

    plans = [Plan.from_document(each["document"]) for each in stored]

    assert [[getattr(plan, key) for key in DIGESTS] for plan in plans] == [
        [each[key] for key in DIGESTS] for each in stored
    ]


def test_an_unchanged_configuration_keeps_its_revisions(folder):
    config = load_config(folder / "effectgate.yaml", {})

    revisions = {
        f"{section}.{name}": each.plan.revision
        for section in ("tools", "task_kinds")
        for name, each in getattr(config, section).items()
    }

    assert revisions == {e["name"]: e["revision"] for e in stored_plans(folder) if e["name"]}
