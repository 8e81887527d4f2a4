"""A duration has one meaning, or is refused."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from effectgate.durations import SCHEMA_PATTERN, format_duration, parse_duration_ms


@pytest.mark.parametrize(
    ("text", "ms"),
    [
        *[("200ms", 200), ("0s", 0), ("1.5s", 1500), ("30d", 2_592_000_000), ("5 s", 5000)],
        *[(text, 300_000) for text in ("5 min", "5mins", "5 Minutes", "5\u00a0min")],
        *[(text, 5_400_000) for text in ("1h30m", "1h 30m", "1 hour, 30 minutes", "1.5H")],
        *[(text, 604_800_000) for text in ("1w", "1 week", "6 days and 24 hrs")],
    ],
)
def test_a_duration_is_read_exactly(text, ms):
    assert parse_duration_ms(text) == ms
    assert re.search(SCHEMA_PATTERN, text)


@given(st.from_regex(r"([0-9]{1,3}(\.[0-9])?(s|m|h|d)|[0-9]{1,9}ms){1,3}", fullmatch=True))
def test_every_released_spelling_is_still_read(text):
    unit_ms = {"ms": 1, "s": 1000, "m": 60_000, "h": 3_600_000, "d": 86_400_000}
    parts = re.findall(r"([0-9.]+)([a-z]+)", text)

    assert parse_duration_ms(text) == sum(round(float(n) * unit_ms[unit]) for n, unit in parts)
    assert re.search(SCHEMA_PATTERN, text)


@pytest.mark.parametrize(
    "text",
    [
        5,
        "5",
        "",
        "-1s",
        "1 month",
        "1y",
        "1h 30",
        "1 000ms",
        "1M",
        "1,5s",
        "0.5ms",
        "5s\n",
        "\u0665s",
        "99999d",
    ],
)
def test_a_doubtful_duration_is_refused(text):
    with pytest.raises(ValueError, match="a duration"):
        parse_duration_ms(text)


@given(st.integers(0, 10**12))
def test_a_written_duration_reads_back(ms):
    assert parse_duration_ms(format_duration(ms)) == ms
