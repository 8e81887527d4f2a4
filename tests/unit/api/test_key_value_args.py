"""`name=value` words become the values that a tool's schema wants."""

import pytest

from effectgate.key_value_args import InvalidPair, read_pairs

TEXT = {"type": "string"}
ID, BIG = {"type": ["integer", "string"]}, 2**53 + 1


@pytest.mark.parametrize(
    ("wanted", "text", "value"),
    [
        (TEXT, "10", "10"),
        (TEXT, '"a"', '"a"'),
        (TEXT, "", ""),
        (TEXT, "a=b", "a=b"),
        (TEXT, '{"a": 1, "a": 2}', '{"a": 1, "a": 2}'),
        ({"type": "integer"}, "10", 10),
        ({"type": "integer"}, "ten", "ten"),
        ({"type": "boolean"}, "false", False),
        ({"type": "array"}, '[1, "a"]', [1, "a"]),
        ({"type": ["string", "null"]}, "10", "10"),
        ({"type": ["string", "null"]}, "null", None),
        ({"type": ["string", "number"]}, "10", 10),
        ({"anyOf": [TEXT, {"type": "null"}]}, "true", "true"),
        ({"enum": ["1", "2"]}, "1", "1"),
        ({"const": "1"}, "1", "1"),
        ({"$ref": "#/$defs/text"}, "10", "10"),
        ({"$ref": "#/$defs/loop"}, "10", "10"),
        (ID, str(BIG), str(BIG)),
        (ID, str(2**53 - 1), 2**53 - 1),
        ({"properties": {"b": {"items": ID}}}, f'{{"b": [1, {BIG}]}}', {"b": [1, str(BIG)]}),
        ({"type": "integer"}, str(BIG), BIG),
        (True, str(BIG), BIG),
        (True, "10", 10),
        (True, "NaN", "NaN"),
    ],
)
def test_a_value_is_read_as_the_schema_wants(wanted, text, value):
    loop = {"oneOf": [TEXT, {"$ref": "#/$defs/loop"}]}
    schema = {"allOf": [{"properties": {"a": wanted}}], "$defs": {"text": TEXT, "loop": loop}}
    read = read_pairs([f"a={text}"], schema)["a"]
    assert (read, type(read)) == (value, type(value))


@pytest.mark.parametrize("pairs", [["a"], ["=1"], ["a=1", "a=2"], ['a=[{"b": 1, "b": 2}]']])
def test_what_is_ambiguous_is_refused(pairs):
    with pytest.raises(InvalidPair):
        read_pairs(pairs)
