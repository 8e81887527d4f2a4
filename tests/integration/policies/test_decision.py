"""Answers that no real OPA gives, from something standing in its place."""

import pytest

from effectgate_policies import PolicyUnavailable
from effectgate_policies.decision import MAX_REASONS, read_decision

FINE = {"code": "granted", "message": "fine"}


@pytest.mark.parametrize(
    ("reasons", "revision", "fault"),
    [
        ([{**FINE, "message": "\ud800"}], "r1", "not a decision"),
        ([FINE], "\ud800", "not a decision"),
        ([*[FINE] * MAX_REASONS, {"code": "policy_fault", "message": "late"}], "r1", "faulty"),
    ],
    ids=["half a character", "the same in the revision", "a fault past the reasons kept"],
)
def test_a_flawed_allow_is_no_allow(reasons, revision, fault):
    with pytest.raises(PolicyUnavailable, match=fault) as refusal:
        read_decision({"result": {"allow": True, "reasons": reasons}}, revision)
    assert str(refusal.value).isascii()
