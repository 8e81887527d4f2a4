"""A target fails for minutes while 200 calls arrive, and few of them, or none, need a person."""

from unittest.mock import patch

import pytest

from tests.simulation.outages import Outage
from tests.simulation.real_times import ride_out

ALL_VERIFIED = {"outcome_verified": 200}
REFUNDS = {"max_concurrent": 8, "retry_budget": {"ratio": 0.1, "minimum": 10, "per": "1m"}}


def two_minutes(kind="503", scope="everything"):
    return Outage(kind, scope, 1, 121)


@pytest.mark.parametrize(
    ("tool", "outage", "settings"),
    [
        pytest.param("refund", two_minutes(), {}, id="defaults"),
        pytest.param("refund", two_minutes(), REFUNDS | {"kill_at_s": 60}, id="a replica dies"),
        pytest.param("refund", two_minutes(scope="writes"), REFUNDS, id="reads still work"),
        pytest.param("refund", two_minutes("refused connections"), {"replicas": 1}, id="refused"),
        pytest.param("no_resend", two_minutes(), {"replicas": 1}, id="no resend"),
        pytest.param("retry_when", two_minutes("maintenance"), {"replicas": 1}, id="retry_when"),
        pytest.param(
            "no_resend", Outage("503", "everything", 1, 1801), {"replicas": 1}, id="half an hour"
        ),
    ],
)
def test_every_call_is_verified_with_no_person(tool, outage, settings):
    ride = ride_out(tool, outage, **settings)
    assert ride.ends == ALL_VERIFIED
    assert {len(each.effects) for each in ride.story.lives.values()} == {1}
    assert ride.moves_after_s < 30
    assert len(ride.story.of("outage_began")) == len(ride.story.of("outage_ended")) == 1
    # Past their deadline, those that cannot be looked up are handed off, and then taken back.
    assert ride.handoffs == len(ride.story.of("reached_again"))
    assert ride.handoffs == 0 or outage.until_s > 600


@pytest.mark.parametrize("scope", ["everything", "writes"])
def test_few_calls_of_a_tool_with_no_lookup_go_to_a_person(scope):
    ride = ride_out("no_lookup", two_minutes(scope=scope), replicas=1)
    assert ride.handoffs <= 15
    assert ride.ends == {"outcome_verified": 200 - ride.handoffs, "outcome_unknown": ride.handoffs}
    assert ride.moves_after_s < 30


def test_three_replicas_keep_one_pace_when_the_target_comes_back():
    ride = ride_out("refund", two_minutes(), pace={"count": 10, "per": "1s"})
    assert ride.ends == ALL_VERIFIED
    assert len({each.gateway for each in ride.story.requests}) == 3
    assert ride.most_sends_in_a_second() <= 10
    assert ride.settles_after_s < 30 + 200 / 10


def test_backlog_of_a_service_with_no_pace_is_let_out_gradually():
    ride = ride_out("refund", two_minutes("hangs"), replicas=1)
    assert ride.ends == ALL_VERIFIED
    assert ride.most_sends_in_a_second(first_s=1) <= 15


def test_few_calls_of_a_burst_with_no_lookup_go_to_a_person():
    ride = ride_out("no_lookup", two_minutes(scope="writes"), over_s=0)
    assert ride.handoffs <= 15
    assert ride.ends == {"outcome_verified": 200 - ride.handoffs, "outcome_unknown": ride.handoffs}


def test_burst_to_a_healthy_target_waits_only_for_the_first_answer():
    ride = ride_out("no_lookup", Outage("503", "writes", 0, 0), over_s=0, calls=50)
    assert ride.ends == {"outcome_verified": 50}
    assert ride.story.of("waiting")
    assert ride.story.requests[-1].at_ms - ride.story.requests[0].at_ms < 1000


def test_burst_to_a_silent_target_is_not_held_for_good():
    ride = ride_out("no_lookup", Outage("hangs", "writes", 1, 10), over_s=0, calls=20)
    first, *_, last = ride.story.requests
    assert 2000 <= last.at_ms - first.at_ms < 3000


def test_handoff_that_takes_the_last_slot_is_not_left_to_the_outage():
    with patch("tests.simulation.real_times._PATIENCE_S", 5):
        ride = ride_out("no_lookup", two_minutes(scope="writes"), calls=20, max_concurrent=8)
    *earlier, last = (each.data for each in ride.story.of("handed_off")[:8])
    assert all(each["outage"] for each in earlier)
    assert "outage" not in last
    assert "took every slot" in last["reason"]["message"]
