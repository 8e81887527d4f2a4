"""`effectgate policy test`."""

import pytest

REFUND = "subject: support-agent, tool: refund, arguments: {customer: c, charge: c, amount: 5}"


def cases(*rows):
    return "cases:\n" + "".join(f"  - {{{row}}}\n" for row in rows)


def test_a_failed_case_says_where_it_is_and_what_was_decided(tiers):
    tiers.write(
        "more_test.yaml",
        cases(
            f"{REFUND}, expect: deny",
            f"{REFUND}, expect: allow, approvals: 1, name: needs one",
            f"{REFUND}, expect: allow, reason: grant large",
            f"{REFUND}, expect: allow, reason: granted",
        ),
    )
    result = tiers.run("test")
    assert result.exit_code == 1
    assert result.stdout.splitlines() == [
        "more_test.yaml:2: support-agent calls refund: expected deny, got allow: "
        "allowed by grant small",
        "more_test.yaml:3: needs one: expected allow with 1 approval, got allow: "
        "allowed by grant small",
        "more_test.yaml:4: support-agent calls refund: expected the reason `grant large`, got: "
        "allowed by grant small",
        "7 passed, 3 failed",
    ]
    assert tiers.run("test", "tiers_test.yaml").stdout == "6 passed\n"


@pytest.mark.parametrize(
    ("right", "wrong", "cause"),
    [
        ("tool: refund", "tool: refnud", "did you mean `refund`"),
        ("subject: support-agent", "subject: suport-agent", "not under `principals`"),
        ("amount: 5", "amount: five", "refused before any policy is asked"),
        ("arguments:", "argumnets:", "did you mean `arguments`"),
        ("expect: deny", "expect: deny, approvals: 1", "a denial takes no approvals"),
        ("expect: deny", "expect: deny, at: 2027-01-04", "a time with its zone"),
        ("expect: deny", "expect: deny, phase: approve", "needs `proposer`"),
    ],
)
def test_a_mistake_in_a_case_never_passes_as_a_denial(tiers, right, wrong, cause):
    tiers.write("slip_test.yaml", cases(f"{REFUND}, expect: deny".replace(right, wrong)))
    message = tiers.refusal("test")
    assert message.startswith("slip_test.yaml:2: ")
    assert cause in message


def test_running_no_tests_is_not_a_pass(tiers):
    (tiers.folder / "tiers_test.yaml").rename(tiers.folder / "tiers.yaml")
    assert "no tests ran" in tiers.refusal("test")
    assert "no file here" in tiers.refusal("test", ".")
    assert "missing_test.yaml" in tiers.refusal("test", "missing_test.yaml")
    for text in ("", "cases: []", "- {}"):
        tiers.write("empty_test.yaml", text)
        assert tiers.refusal("test").startswith("empty_test.yaml")


def test_cases_mean_the_same_however_they_are_saved(freeze):
    expected = freeze.data("test", "freeze_test.yaml")
    assert (expected["passed"], expected["failed"]) == (7, 0)

    file = freeze.folder / "freeze_test.yaml"
    bare_times = file.read_text().replace('"', "")
    file.write_bytes(bare_times.replace("\n", "\r\n").encode("utf-8-sig"))
    assert freeze.data("test", "freeze_test.yaml") == expected


def test_rego_tests_run_with_the_cases(freeze):
    freeze.edit("policy/freeze/data.yaml", "why: year end", "reason: year end")
    report = freeze.data("test")
    results = {each["name"]: each for each in report["tests"]}

    incomplete = results["test_every_period_is_complete"]
    assert (incomplete["result"], incomplete["line"]) == ("failed", 17)
    assert incomplete["file"] == "policy/freeze_test.rego"
    assert results["test_a_freeze_of_one_day_holds"]["result"] == "passed"
    assert results["the first second"]["result"] == "failed"


def test_a_rego_test_must_also_hold_on_the_engine_that_enforces(freeze):
    freeze.write("policy/lands/Data.YML", "closed: [SE, NO]")
    freeze.write(
        "policy/More_Test.REGO",
        """package more_test

test_data if data.lands.closed == ["SE", "NO"]

test_twice if glob.match("/etc/**", ["/"], "/etc/a\\nb")

test_twice if sprintf("%[1]d", [1]) == "1"

test_table[row] if some row in ["a", "b"]

test_table_with_a_gap[row] if {
	some row, number in {"a": 10, "b": 1}
	10.0 == number
}

test_clock if time.date(time.now_ns()) == [1970, 1, 1] with time.now_ns as 0
""",
    )
    tests = [each for each in freeze.data("test")["tests"] if each["file"].endswith("REGO")]
    assert [(each["line"], each["result"]) for each in tests] == [
        *((3, "passed"), (5, "passed"), (7, "failed")),
        *((9, "passed"), (11, "failed"), (16, "passed")),
    ]
    assert "passes `opa test`, but the embedded engine cannot give" in tests[2]["detail"]


@pytest.mark.parametrize(
    ("file", "right", "wrong", "line"),
    [
        ("freeze.rego", "input.time.date >=", "input.time.date >= >=", 9),
        ("freeze.rego", "<= period.last", "<= peroid.last", 10),
        ("freeze.rego", "input.time.date >=", "yaml.marshal(input.time) >=", 9),
        ("freeze.rego", '"propose", ', '"proposal", ', 6),
        ("freeze.rego", "deny contains", "denny contains", 3),
        ("freeze_test.rego", "is_string(", "is_strnig(", 22),
    ],
)
def test_a_mistake_in_rego_is_given_with_its_file_and_line(freeze, file, right, wrong, line):
    freeze.edit(f"policy/{file}", right, wrong)
    assert f"policy/{file}:{line}:" in freeze.refusal("test")


def test_a_name_cannot_drive_the_terminal(tiers):
    tiers.write("x_test.yaml", cases(f'{REFUND}, expect: deny, name: "a\\e]0;b\\a\\n9 passed"'))
    output = tiers.run("test", "x_test.yaml").stdout
    assert len(output.splitlines()) == 2
    assert not set(output) & set("\x1b\x07")
