"""A policy's files, as people and their editors save them: loaded or refused, never skipped."""

import json

import pytest

from effectgate.config import ConfigError
from effectgate.config.source.yaml_file import read_yaml
from effectgate_policies import InvalidPolicy
from effectgate_policies.build.sources import read_folder
from tests.integration.policies.inputs import policy_input

pytestmark = pytest.mark.anyio

RULE = """# Closed countries.
package effectgate.custom

deny contains "closed" if input.manifest.arguments.to in data.countries
"""
DOUBLING = "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


def data_of(root):
    return json.loads(read_folder(root).data())


@pytest.mark.parametrize(
    "text",
    [
        "countries: [SE, NO, no, y, on, Off, true, False, ~, null]",
        "a: [2027-01-04, 2027-01-04T09:30:00Z, 12:30, 1e3, .5, +1, 0x1F, 0o17, 1.10, '1']",
        "NO: 1\n404: 2\n1.10: 3\ntrue: 4\nnull: 5",
        "base: &b {x: 1, y: 2}\nother: &o {x: 3}\nmore:\n  <<: [*o, *b]\n  y: 4\n  '<<': 5",
        'a: "\\ud83d\\ude00"\nb: !!str 5\nc: |\n  x\n  \ty\n',
        "\ufeff---\r\na: 1\r\nb:\r\n  - x\r\n...\r\n---\r\n",
        "a: Ann\xa0Lee\nb: '\xa0'",
        "a: 1\na: 2",
        "zip: 01234",
        "a: .nan",
        "a: 1e999",
        "a: !!binary aGk=",
        "a: 1\n---\na: 2",
        "%YAML 1.1\n---\na: NO",
        "a: *missing",
        "a: &a [*a]",
        "[a]: 1",
        'a: "\\ud83d"',
        "a: \x01",
        "a: " + "[" * 200 + "]" * 200,
    ],
)
def test_yaml_data_is_read_as_the_configuration_is(folder, text):
    root = folder({"data.yaml": text})
    try:
        expected = read_yaml(root / "data.yaml").data
    except ConfigError as error:
        with pytest.raises(InvalidPolicy, match=rf"data\.yaml:{error.problems[0].line}: "):
            data_of(root)
    else:
        assert data_of(root) == expected


def test_a_tab_may_separate_but_not_indent(folder):
    text = "a:\t1\t# one\nb:\n  -\t'x\ty'\n\t\nc: [1,\t2]\t\n"
    assert data_of(folder({"data.yaml": text})) == {"a": 1, "b": ["x\ty"], "c": [1, 2]}
    with pytest.raises(InvalidPolicy, match=r"data\.yaml:2: .*tab"):
        data_of(folder({"data.yaml": "a:\n\tb: 1"}))


@pytest.mark.parametrize("word", ["no", "YES", "Off", "y", "10_000", "1_000.5", "10,000"])
def test_text_that_a_rule_would_take_for_a_boolean_or_a_number_needs_quotes(folder, word):
    assert data_of(folder({"data.yaml": f"a: NO\nb: '{word}'"})) == {"a": "NO", "b": word}
    with pytest.raises(InvalidPolicy, match=r"data\.yaml:2: .*ambiguous"):
        data_of(folder({"data.yaml": f"a: NO\nb: {word}"}))


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"data.json": '{"a": {"b": 1,\n"\\u0062": 2}}'}, r"data\.json:2: duplicate key 'b'"),
        ({"data.json": '{\n"a": NaN}'}, r"data\.json:2: .*not finite"),
        ({"data.json": ""}, r"data\.json:1: the file is not JSON"),
        ({"data.yaml": " \n"}, r"data\.yaml:1: the file is empty"),
        ({"data.yaml": "```yaml\na: 1\n```"}, r"data\.yaml:1: .*code fence"),
        ({"data.yaml": "a:\xa01\nb: 2"}, "no-break space"),
        ({"data.yaml": "a:\n  most:\xa05"}, r"data\.yaml:2: replace the no-break space"),
        ({"data.yaml": "a:\n\xa0\xa0most: 5"}, r"data\.yaml:2: replace the no-break space"),
        ({"data.yaml": "a:\n  - SE\xa0"}, r"data\.yaml:2: replace the no-break space"),
        ({"data.yaml": "- a"}, r"data\.yaml:1: .*must be a mapping"),
        ({"data.yaml": "a: {b: 1}", "a/data.json": '{"b": 2}'}, r"also sets data\.a\.b"),
        ({"data.yaml": "a: 1".encode("utf-16")}, r"data\.yaml:1: the file is not UTF-8"),
        ({"data.yaml": DOUBLING}, "too large"),
        ({"countries.yaml": "- SE"}, r"countries\.yaml: .*save this as countries/data\.yaml"),
        ({"x/Limits.JSON": "{}"}, r"x/Limits\.JSON: .*save this as Limits/data\.json"),
        ({"data.yaml.txt": "a: 1"}, r"data\.yaml\.txt: .*save this as data\.yaml"),
        ({"data (1).yaml": "a: 1"}, "read only from files named"),
        ({"countries.csv": "SE"}, "read only from files named"),
        ({"data": "a: 1"}, "read only from files named"),
        ({"mail.rego.txt": RULE}, r"mail\.rego\.txt: this looks like Rego"),
        ({"mail.txt": RULE}, r"mail\.txt: this looks like Rego"),
    ],
)
def test_a_file_that_would_be_misread_or_skipped_is_refused(folder, files, message):
    with pytest.raises(InvalidPolicy, match=message):
        data_of(folder(files))


def test_data_files_are_joined_and_other_files_left_alone(folder):
    data = {"data.json": '{"a": {"b": 1}}', "Data.YAML": "c: 2", "a/data.yml": "d: 3"}
    backups = ["a.rego~", "a.rego.bak", "#a.rego#", "data.yaml.orig", ".a.rego.swp", ".git/x.json"]
    others = ["README.md", "notes.txt", "Grants_Test.YAML", "effectgate.yaml", "policy.tar.gz"]
    sources = read_folder(folder(data | dict.fromkeys(backups + others, "{")))
    assert sources.files.keys() == data.keys()
    assert json.loads(sources.data()) == {"a": {"b": 1, "d": 3}, "c": 2}


async def test_rules_and_data_are_enforced_whatever_their_case_and_line_ends(opened, folder):
    files = {"mail.REGO": RULE.replace("\n", "\r"), "Data.YAML": "\ufeffcountries: [SE, NO]\r\n"}
    policy = await opened(rego=folder(files))
    allowed = [(await policy.decide(policy_input({"to": to}))).allow for to in ("NO", "DK", False)]
    assert allowed == [False, True, True]
