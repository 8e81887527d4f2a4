"""Every built-in that the embedded engine supports gives OPA's answer, or fails the decision."""

import re

import pytest

from effectgate_policies.engines.builtins import HOST_BUILTINS, SUPPORTED
from effectgate_policies.engines.builtins.compiled import COMPILED, COMPILED_CORRECTLY
from tests import ROOT
from tests.integration.policies.differential import LANGUAGE, Engines, generated
from tests.integration.policies.operands import OPERANDS

CASES = 200
GUIDE = ROOT / "docs/reference/policy.md"


@pytest.fixture(scope="module")
def engines(tmp_path_factory):
    opened = Engines(tmp_path_factory.mktemp("built-ins"), [*OPERANDS, *LANGUAGE])
    yield opened
    opened.close()


def test_every_supported_built_in_has_generated_operands():
    assert OPERANDS.keys() == SUPPORTED


def test_every_compiled_built_in_is_either_kept_or_supplied():
    assert {name for name, _ in COMPILED.values()} - HOST_BUILTINS.keys() == COMPILED_CORRECTLY


def test_the_embedded_engine_never_differs_from_opa(engines):
    assert engines.program.missing_builtins == []
    tallies = engines.compare({name: generated(name, CASES, 1) for name in engines.names})
    assert [each for tally in tallies.values() for each in tally.differences] == []
    # An engine that failed every decision would never differ.
    assert [name for name, tally in tallies.items() if tally.answered < CASES / 10] == []
    assert [name for name, tally in tallies.items() if tally.closed.total() > CASES / 3] == []
    causes = {cause for tally in tallies.values() for cause in tally.closed}
    causes = {cause for cause in causes if "not in the IANA database" not in cause}
    assert [each for each in causes if "cannot give" not in each or "these operands" in each] == []


def test_a_difference_would_be_noticed(engines, monkeypatch):
    monkeypatch.setitem(HOST_BUILTINS, "upper", lambda text: text.upper())
    tally = engines.compare({"upper": [("straße",), ("street",)]})["upper"]
    assert (len(tally.differences), tally.answered) == (1, 1)


def test_ordinary_operands_get_an_answer(engines):
    cases = {
        "glob.match": [
            ("/etc/**", ("/",), "/etc/a\nb"),
            ("*.example.com", (), "bücher.example.com"),
            ("*.{png,jpg}", ("/",), "日本.png"),
            ("*@*.example.com", (".", "@"), "ann@mail.example.com"),
            ("release-[0-9]?", None, "release-42"),
        ],
        "net.cidr_contains": [("10.0.0.0/8", "::ffff:10.0.0.1"), ("::/0", "10.0.0.1")],
        "regex.match": [(r"(?i)^\pL+@example\.com$", "Åsa@EXAMPLE.com")],
        "semver.compare": [("v1.10.0", "1.9.0-rc.1")],
        "time.parse_ns": [("RFC1123", "Mon, 04 Jan 2027 09:30:00 GMT")],
        "time.parse_duration_ns": [("1h30m",), ("7d",)],
        "to_number": [("08",), ("19.99",)],
    }
    for name, tally in engines.compare(cases).items():
        assert (tally.answered, tally.differences) == (len(cases[name]), []), name


def test_every_letter_changes_case_as_in_opa(engines):
    codes = [code for code in range(0x1F000) if not 0xD800 <= code < 0xE000]
    letters = [chr(code) for code in codes if chr(code).swapcase() != chr(code)]
    cases = [("".join(letters[at : at + 8]),) for at in range(0, len(letters), 8)]
    for tally in engines.compare({"lower": cases, "upper": cases}).values():
        assert tally.differences == []
        assert tally.answered > 0.9 * len(cases)


def test_the_guide_lists_what_is_supported():
    table = GUIDE.read_text().partition("### Built-ins")[2].partition("\n\n|")[2].split("\n\n")[0]
    operators = {"plus", "minus", "mul", "div", "rem", "and", "or"}
    operators |= {"equal", "neq", "lt", "lte", "gt", "gte"}
    named = {name for name in SUPPORTED - operators if not name.startswith("internal.")}
    assert set(re.findall(r"`([a-z][\w.]+)`", table)) == named
