import json

import jsonschema_rs
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.samples import canonical
from toolmend.repair.arguments.schema import Schema
from toolmend.repair.arguments.values import Flag, Raw, conform
from toolmend.repair.reading.errors import LimitReached, Malformed, NonFinite
from toolmend.repair.reading.literals import dump_json, parse_literal

INT, TEXT = {"type": "integer"}, {"type": "string"}
json_values = st.recursive(
    st.text()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.booleans()
    | st.none(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=8,
)


def typed(value, schema):
    return dump_json(conform(value, Schema(schema), 200))


@pytest.mark.parametrize(
    ("text", "schema", "expected"),
    [
        ("007", INT, '"007"'),
        ("3.5", INT, '"3.5"'),
        ("3.0", INT, "3.0"),
        (" 3\n", INT, "3"),
        ("1_000", INT, '"1_000"'),
        ('"3"', INT, '"\\"3\\""'),
        ("1", {"type": "number"}, "1"),
        ("1e2", {"type": "number"}, "100.0"),
        (str(10**30), INT, str(10**30)),
        ("0.12345678901234567890123", {"type": "number"}, "0.12345678901234567890123"),
        ("12345678901234567890123e0", {"type": "number"}, "12345678901234567890123.0"),
        ("9" * 5000, INT, '"' + "9" * 5000 + '"'),
        ("yes", {"type": "boolean"}, '"yes"'),
        ("1", {"type": "boolean"}, '"1"'),
        ("12", {"type": ["integer", "string"]}, "12"),
        (" 12", {"type": ["integer", "string"]}, '" 12"'),
        ("1.10", {"type": ["number", "string"]}, '"1.10"'),
        ("nan", {"type": ["number", "string"]}, '"nan"'),
        ("None", {"type": "string", "nullable": True}, "null"),
        ("[1, 2]", {"oneOf": [TEXT, {"type": "array"}]}, "[1,2]"),
        (" red\n", {"enum": ["red"]}, '"red"'),
        (" red", {"enum": ["red", " red"]}, '" red"'),
        ("2", {"enum": [1, 2]}, "2"),
        ("2", {"const": "2"}, '"2"'),
        ("2", {"allOf": [{"minimum": 1}, {"$ref": "#/$defs/a~1b"}], "$defs": {"a/b": INT}}, "2"),
        ("2", {"$ref": "#/x/0", "x": [INT]}, "2"),
        ("2", {"$ref": "#"}, '"2"'),
        ("2", {"$ref": "#/missing"}, '"2"'),
        ("2", {"$ref": "file:///etc/hostname"}, '"2"'),
        ("2", {"type": "whole number"}, '"2"'),
        ("2", {"type": "Optional[int]"}, "2"),
        ("2.5", {"type": "float64 | None"}, "2.5"),
        ("['1']", {"type": "List[str]"}, '["1"]'),
        ("True", {"type": "bool"}, "true"),
        ("{a: 1}", {"type": "dict"}, '{"a":1}'),
        ("{a: 1}", {"type": ["object", "string"]}, '"{a: 1}"'),
        ("(1, 2)", {"type": ["array", "string"]}, '"(1, 2)"'),
        ("inf", {}, '"inf"'),
        ("(1, 2)", {}, '"(1, 2)"'),
        ('{"a": "1"}', {"type": "object", "additionalProperties": INT}, '{"a":1}'),
        ('["1", "2"]', {"type": "array", "prefixItems": [TEXT], "items": INT}, '["1",2]'),
        ("[open(1)]", {"type": "array"}, '"[open(1)]"'),
    ],
    ids=lambda value: str(value)[:30],
)
def test_raw_text_takes_the_schemas_type(text, schema, expected):
    assert typed(Raw(text), schema) == expected


@pytest.mark.parametrize(
    ("raw", "schema", "expected"),
    [
        (Raw("5", Flag.LITERAL), {}, "5"),
        (Raw('"a"', Flag.LITERAL), {}, '"a"'),
        (Raw("[1]", Flag.STRING), {}, '"[1]"'),
        (Raw("5", Flag.STRING), INT, "5"),
        (Raw("5", Flag.LITERAL), TEXT, '"5"'),
        (Raw("5", Flag.STRING), {"type": ["integer", "string"]}, '"5"'),
        ("5", {"type": ["integer", "string"]}, '"5"'),
        ("5", INT, "5"),
        ("NaN", INT, '"NaN"'),
        (" red", {"enum": ["red"]}, '"red"'),
        (5, TEXT, "5"),
    ],
)
def test_the_schema_outranks_the_formats_own_type(raw, schema, expected):
    assert typed(raw, schema) == expected


@pytest.mark.parametrize("text", ["NaN", "-Infinity", "1e999"])
def test_non_finite_numbers_are_refused(text):
    with pytest.raises(NonFinite):
        typed(Raw(text), {"type": "number"})


def test_a_schema_that_doubles_at_every_reference_is_read_once():
    names = {f"n{i}": {"anyOf": [{"$ref": f"#/$defs/n{i + 1}"}] * 2} for i in range(18)}
    assert typed(Raw("2"), {"$ref": "#/$defs/n0", "$defs": names | {"n18": INT}}) == "2"


@given(json_values)
def test_json_and_python_spellings_read_back(value):
    for text in (
        json.dumps(value),
        json.dumps(value, indent=1, ensure_ascii=False),
        dump_json(value),
    ):
        assert canonical(parse_literal(text, 200)) == canonical(value)
    assert canonical(parse_literal(repr(value), 200)) == canonical(value)


@pytest.mark.parametrize("text", ["", "[1 2]", "{1: 2}", '{"a" 1}', '"open', "1 1", "[,]", "{'a'}"])
def test_broken_literals(text):
    with pytest.raises(Malformed):
        parse_literal(text, 200)


def test_parentheses_and_depth():
    assert parse_literal("[(1), (1,), ()]", 2) == [1, [1], []]
    with pytest.raises(LimitReached):
        parse_literal("[[[]]]", 2)
    with pytest.raises(LimitReached):
        conform([[[]]], Schema(), 2)


@pytest.mark.parametrize("unit", ['a"\\\n\x00é🌊', "\ud83c\udf0a\ud83c"], ids=["escapes", "halves"])
def test_a_long_string_is_written_as_a_short_one_is(unit):
    text = unit * 200_000
    is_same = dump_json(text) == json.dumps(text, ensure_ascii=False)
    assert is_same  # pytest would take minutes to show the difference


def holding(**members):
    return {"type": "object", "properties": members}


LIST_OF = {name: {"type": "array", "items": {"type": name}} for name in ("number", "string")}
ZIP = {"zip": "90210"}


@pytest.mark.parametrize(
    ("value", "schema"),
    [
        (["3.10"], {"anyOf": [LIST_OF["number"], {"type": "array"}]}),
        (ZIP, {"oneOf": [holding(zip=INT), {"type": "object"}]}),
        (ZIP, {"anyOf": [holding(zip=INT), holding(zip={"description": "Any."})]}),
        (ZIP, {"patternProperties": {"^z": TEXT}, "additionalProperties": INT}),
        ("red\n", {"anyOf": [{"enum": ["red"]}, TEXT]}),
    ],
)
def test_a_valid_value_is_never_retyped(value, schema):
    assert typed(value, schema) == dump_json(value)
    beside_a_slip = typed({"v": value, "n": "5"}, holding(v=schema, n=INT))
    assert beside_a_slip == dump_json({"v": value, "n": 5})


def test_a_value_that_no_branch_allows_is_retyped():
    union = {"anyOf": [holding(kind={"const": "a"}, n=INT), holding(kind={"const": "b"})]}
    assert typed({"kind": "a", "n": "5"}, union) == '{"kind":"a","n":5}'
    assert typed({"kind": "b", "n": "5"}, union) == '{"kind":"b","n":"5"}'
    described = {"allOf": [holding(n={"description": "Days."}), holding(n=INT)]}
    assert typed({"n": "5"}, described) == '{"n":5}'


SCHEMAS = st.recursive(
    st.sampled_from([{}, INT, TEXT, {"enum": ["a", 1]}, {"type": "array"}, {"type": "object"}]),
    lambda inner: st.one_of(
        st.builds(lambda items: {"type": "array", "items": items}, inner),
        st.builds(holding, a=inner),
        st.builds(lambda *options: {"anyOf": list(options)}, inner, inner),
    ),
    max_leaves=6,
)
TEMPTING = st.recursive(
    st.sampled_from(["1", "3.10", "a\n", "[1]", '{"a": 1}', 1]),
    lambda inner: st.lists(inner, max_size=2) | st.fixed_dictionaries({"a": inner}),
    max_leaves=3,
)


@given(st.lists(TEMPTING, min_size=8, max_size=8), SCHEMAS)
def test_what_a_validator_accepts_comes_back_equal(values, schema):
    for value in values:
        assert typed(value, schema) == dump_json(value) or not jsonschema_rs.is_valid(schema, value)
