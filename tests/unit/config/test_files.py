"""Files as editors save them read alike, or are refused with the cause."""

import pytest

from effectgate.config import ConfigError
from effectgate.config.source.json_file import read_json
from effectgate.config.source.yaml_file import read_yaml
from tests.unit.config.conftest import ENV, REFUNDS


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + REFUNDS,
        REFUNDS.replace("\n", "\r\n"),
        REFUNDS.rstrip(),
        f"%YAML 1.2\n---\n{REFUNDS}...\n",
        "x-read: &read {target: payments-readonly, method: PUT}\n"
        + REFUNDS.replace("{target: payments-readonly,", "{<<: *read,"),
    ],
    ids=["bom", "crlf", "no last newline", "markers", "anchors"],
)
def test_the_way_a_file_is_saved_changes_nothing(load, saved):
    plain = load(REFUNDS, ENV)
    other = load(saved, ENV)

    assert other.tools["refund"].plan.revision == plain.tools["refund"].plan.revision
    assert (other.services, other.grants) == (plain.services, plain.grants)


def test_only_what_looks_like_a_number_or_a_boolean_is_one(tmp_path):
    path = tmp_path / "a.yaml"
    path.write_text("no: [no, on, 2027-01-02, 12:30, 1_000, 1e3, true, ~]\n200: '1'")

    texts = ["no", "on", "2027-01-02", "12:30", "1_000"]
    assert read_yaml(path).data == {"no": [*texts, 1000.0, True, None], "200": "1"}


@pytest.mark.parametrize(
    ("saved", "said"),
    [
        ("", "the file is empty"),
        ("- a", "is not a mapping"),
        ("version: 1".encode("utf-16"), "save it as UTF-8"),
        ("# caf\u00e9\n".encode("cp1252"), "save it as UTF-8"),
        ("a: \x01", "control character"),
        ("version: 1\n---\nversion: 1", "a second document"),
        ("x-a: !!python/name:os.getcwd ''", "tags are not supported"),
        ("x-a: &a [*a]", "no anchor of this name ends above"),
        ("x-a: .nan", "not finite"),
        ('x-a: "\\ud800"', "lone surrogate"),
        ("x-a: " + "[" * 200 + "]" * 200, "nested more than"),
        ("version:\u00a01\ndeployment: a", "no-break space"),
        ("```yaml\nversion: 1\n```", "code fence"),
        ("version: 2", "must be 1"),
    ],
    ids=lambda value: ascii(value)[:24],
)
def test_a_file_that_cannot_be_read_says_why(load, saved, said):
    assert said in load.problem(saved).cause


def test_an_alias_bomb_is_refused_before_it_is_expanded(load):
    levels = [f"x-{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 10)}]" for n in range(1, 20)]

    problem = load.problem("\n".join(["x-0: &a0 lol", *levels]))

    assert (problem.line, problem.cause) == (7, "over 1,000,000 values once aliases are expanded")


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('{\n"a": 1,\n<<<<<<< HEAD', ":3: not valid JSON"),
        ('{"a": 1, "a": 2}', "duplicate key `a`"),
        ("[NaN]", "not finite"),
        ("[1e999]", "not finite"),
        ('"\\ud800"', "lone surrogate"),
        ("[" * 200 + "]" * 200, "nested more than"),
        ("[" * 200_000, "nested more than"),
    ],
    ids=lambda value: ascii(value)[:24],
)
def test_json_that_cannot_be_read_says_why(tmp_path, text, said):
    (tmp_path / "a.json").write_text(text)

    with pytest.raises(ConfigError, match=said):
        read_json(tmp_path / "a.json")


@pytest.mark.parametrize(
    ("text", "line", "said"),
    [
        ("\n", 2, "the file is empty"),
        ("```json\n{}\n```", 1, "code fence"),
        ('{\n// mine\n"a": 1}', 2, "a comment"),
        ('{"a": [1],\n}', "[12]", "comma before"),
        ('{"NaN": "\\"Infinity",\n"b": -Infinity}', 2, "not finite"),
    ],
)
def test_a_mistake_in_a_json_file_is_named_with_its_line(tmp_path, text, line, said):
    (tmp_path / "api.json").write_text(text)
    with pytest.raises(ConfigError, match=rf"api\.json:{line}: .*{said}"):
        read_json(tmp_path / "api.json")
