import jsonschema_rs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from toolmend.reply import validation
from toolmend.reply.validation import schema_problem

DRAFT_7 = {"$schema": "http://json-schema.org/draft-07/schema#"}
DEFAULTED = {"properties": {"n": {"type": "integer", "default": 1}}}


def problem(value, schema, **root):
    return schema_problem({"x": value}, {"properties": {"x": schema}} | root)


def test_the_work_is_linear_under_a_recursive_any_of(monkeypatch):
    def node(operator):
        members = {"type": "array", "items": {"$ref": "#/$defs/rule"}}
        return {"type": "object", "properties": {"of": members, "is": {"const": operator}}}

    rule = {"anyOf": [*map(node, ("and", "or", "not")), {"type": "integer"}]}
    value = "leaf"
    for _ in range(40):
        value = {"of": [value], "is": "or"}
    monkeypatch.setattr(validation, "_MOST_STEPS", 40 * 20)
    found = problem(value, {"$ref": "#/$defs/rule"}, **{"$defs": {"rule": rule}})
    assert found.startswith("at x" + "/of/0" * 40 + ', "leaf" is not of type')


def test_past_the_limits_the_arguments_count_as_valid(monkeypatch):
    deep = []
    for _ in range(5000):
        deep = [deep]
    assert problem(deep, {"minItems": 1, "items": {"$ref": "#/properties/x"}}) == ""
    monkeypatch.setattr(validation, "_MOST_STEPS", 10)
    assert problem([*range(50), "x"], {"items": {"type": "integer"}}) == ""


@pytest.mark.parametrize(
    ("value", "schema", "root"),
    [
        ("soon", {"type": "string", "format": "date-time"}, DRAFT_7),
        (None, {"type": "string", "enum": ["a"], "nullable": True}, {}),
        ("x", {"$ref": "#/properties/x"}, {}),
        ("\ud83d", {"minLength": 1, "enum": ["\ud83d"]}, {}),
        ({"a1": 1}, {"patternProperties": {"^a": {}}, "additionalProperties": False}, {}),
        ({}, DEFAULTED | {"required": ["n"]}, {}),
        ({}, DEFAULTED | {"allOf": [{"required": ["n"]}]}, {}),
        ({}, {"properties": {"n": {"$ref": "#/n"}}, "required": ["n"]}, {"n": {"default": 1}}),
        (None, {"type": "string", "default": None}, {}),
        ("", {"enum": ["a"], "default": ""}, {}),
        ({}, DEFAULTED | {"if": {"required": ["n"]}, "then": False}, {}),
    ],
)
def test_what_is_not_held_against_the_model(value, schema, root):
    assert problem(value, schema, **root) == ""


@pytest.mark.parametrize(
    "odd",
    [
        {"pattern": "[^]"},
        {"pattern": r"[\w-.]"},
        {"exclusiveMinimum": True},
        {"items": [{}]},
        {"maxLength": "x"},
    ],
)
def test_a_keyword_that_cannot_be_compiled_leaves_the_others_on(odd):
    assert "is not of type" in problem(5, {"type": "string"} | odd)
    assert problem("a", {"type": "string"} | odd) == ""


@pytest.mark.parametrize(
    "condition",
    [
        {"not": {"const": "a"}},
        {"allOf": [{"format": "date"}]},
        {"oneOf": [{}, {}]},
        {"pattern": "[^]"},
        {"$ref": "elsewhere.json"},
    ],
)
def test_after_a_condition_that_cannot_be_checked_either_branch_will_do(condition):
    long, number = {"minLength": 5}, {"type": "number"}
    assert problem("a", {"if": condition, "then": long}) == ""
    assert problem("a", {"if": condition, "else": long}) == ""
    assert problem("a", {"allOf": [condition], "if": condition, "then": long}) == ""
    assert problem("a", {"if": condition, "then": long, "else": number})


def test_a_default_excuses_nothing_else():
    assert '"m" is a required' in problem({}, DEFAULTED | {"required": ["n", "m"]})
    assert problem({"n": None}, DEFAULTED) and problem(False, {"type": "integer", "default": 0})


VALUES = st.recursive(
    st.sampled_from([None, True, 0, 1, 2.5, "", "a", "ab"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("ab"), inner),
    max_leaves=6,
)
LEAVES = st.sampled_from(
    [
        *({"type": kind} for kind in ("string", "integer", "array", "object", ["null", "number"])),
        *({"required": ["a"]}, {"enum": [1, "a", [0]]}, {"minimum": 1}, {"maxLength": 1}),
        *({"minItems": 1}, {"uniqueItems": True}, {"pattern": "b"}, {"const": {"a": 0}}, False),
    ]
)
SCHEMAS = st.recursive(
    LEAVES,
    lambda inner: st.fixed_dictionaries(
        {},
        optional=dict.fromkeys(("items", "additionalProperties", "if", "then", "else"), inner)
        | dict.fromkeys(("anyOf", "allOf", "prefixItems"), st.lists(inner, min_size=1, max_size=2))
        | {"properties": st.fixed_dictionaries({"a": inner})},
    ),
    max_leaves=8,
)


@settings(max_examples=200)
@given(VALUES, SCHEMAS)
def test_it_agrees_with_the_library_on_whole_schemas(value, schema):
    assert (problem(value, schema) == "") == jsonschema_rs.is_valid({"allOf": [schema]}, value)
