import json

import jsonschema_rs
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.fit.talk import chat, fitted, tool, user
from toolmend.fit.fitted import Unfittable
from toolmend.fit.rewrites.schemas import DEEPEST, MOST_GROWTH

STRING = {"type": "string"}


def taking(parameter, **more):
    return {"type": "object", "properties": {"p": parameter}} | more


def rewritten(schema, rewrite):
    return fitted(chat(user("Hi"), tools=[tool(parameters=schema)]), rewrite)["tools"][0][
        "function"
    ]


def parameter(given, rewrite, **more):
    return rewritten(taking(given, **more), rewrite)["parameters"]["properties"]["p"]


@pytest.mark.parametrize(
    "keyword",
    [{"pattern": "[a-z]+"}, {"pattern": r"^(?!a)\w$"}, {"pattern": "^a$|^b$"}, {"maxLength": 9999}],
)
def test_what_no_grammar_can_hold_moves_into_the_description(keyword):
    described = {"description": json.dumps(keyword)}
    assert parameter(STRING | keyword, "schema-keywords") == STRING | described


@pytest.mark.parametrize("keyword", [{"pattern": "^[^a-z]+$"}, {"maxLength": 80}, {"format": "x"}])
def test_other_keywords_stay(keyword):
    assert parameter(STRING | keyword, "schema-keywords") == STRING | keyword


def test_a_property_named_like_a_keyword_is_left_alone():
    schema = {"type": "object", "properties": {"pattern": STRING, "$ref": STRING, "items": STRING}}
    basic = rewritten(schema, "basic-schemas")["parameters"]["properties"]
    assert basic == dict.fromkeys(schema["properties"], STRING | {"description": ""})


def test_true_allows_anything_still():
    assert parameter(True, "schema-keywords") == {"description": "Any JSON value."}


def test_a_recursive_reference_is_inlined_once():
    node = {"type": "object", "properties": {"next": {"$ref": "#/$defs/Node"}}}
    reference = {"$ref": "#/$defs/Node", "description": "Root"}
    inner = {"type": "object", "description": "(In the form of Node.)"}
    assert parameter(reference, "schema-references", **{"$defs": {"Node": node}}) == {
        "type": "object",
        "description": "Root",
        "properties": {"next": inner},
    }


@pytest.mark.parametrize("pointer", ["#", "#/nowhere", "https://example.invalid/s.json", 3])
def test_a_reference_that_cannot_be_inlined_goes(pointer):
    assert "$ref" not in parameter({"$ref": pointer}, "schema-references")


def test_references_that_double_at_each_level_grow_within_the_limit():
    levels = {
        f"L{level}": {"properties": {k: {"$ref": f"#/$defs/L{level + 1}"} for k in "ab"}}
        for level in range(40)
    }
    schema = taking({"$ref": "#/$defs/L0"}, **{"$defs": levels})
    written = json.dumps(rewritten(schema, "schema-references"))
    assert "$ref" not in written and len(written) < MOST_GROWTH * len(json.dumps(schema))


def test_a_schema_past_the_depth_limit_is_not_fitted():
    schema = STRING
    for _ in range(DEEPEST + 1):
        schema = taking(schema)
    with pytest.raises(Unfittable, match="too-deep"):
        rewritten(schema, "basic-schemas")


def tagged(tag, name):
    properties = {"kind": {"const": tag}, name: STRING}
    return {"type": "object", "properties": properties, "required": ["kind", name]}


@pytest.mark.parametrize(
    ("given", "still_valid"),
    [
        ({"type": ["null", "integer"], "default": None}, [3]),
        ({"anyOf": [{"type": "null"}, {"type": "integer"}]}, [3]),
        ({"anyOf": [{"const": "a"}, {"type": "string", "enum": ["b"]}]}, ["a", "b"]),
        ({"allOf": [taking(STRING), {"required": ["p"]}]}, [{"p": "x"}]),
        (
            {"oneOf": [tagged("a", "x"), tagged("b", "y")]},
            [{"kind": "a", "x": ""}, {"kind": "b", "y": ""}],
        ),
        ({"type": "array"}, [["x", 1, {}]]),
        ({"enum": [1, 2.5]}, [1, 2.5]),
        ({"type": "array", "prefixItems": [STRING], "items": {"type": "integer"}}, [["x", 1]]),
        ({"enum": [None, 1]}, [1]),
    ],
)
def test_basic_schemas_have_one_type_and_take_the_usual_values(given, still_valid):
    basic = parameter(given, "basic-schemas")
    assert isinstance(basic["type"], str) and (basic["type"] == "array") == ("items" in basic)
    assert basic.keys() <= {"type", "description", "properties", "required", "items", "enum"}
    assert all(map(jsonschema_rs.validator_for(basic).is_valid, still_valid))


@pytest.mark.parametrize(
    ("schema", "described"),
    [
        ({}, "Any JSON value."),
        ({"description": "It"}, "It"),
        ({"type": ["string", "integer"]}, '["string", "integer"]'),
        ({"type": ["string", "null"]}, '["string", "null"]'),
        ({"anyOf": [STRING, taking(STRING)]}, json.dumps(taking(STRING))),
    ],
)
def test_a_value_of_several_types_gets_none(schema, described):
    basic = parameter(schema, "basic-schemas", required=["p"])
    assert list(basic) == ["description"] and described in basic["description"]


def test_null_stays_possible_where_leaving_the_key_out_means_something_else():
    assert "type" not in parameter({"type": ["integer", "null"], "default": 5}, "basic-schemas")


def test_only_a_key_that_every_form_requires_stays_required():
    forms = {"oneOf": [tagged("a", "x"), tagged("b", "y")]}
    assert parameter(forms, "basic-schemas")["required"] == ["kind"]
    assert rewritten(forms, "basic-schemas")["parameters"]["required"] == ["kind"]
    either = taking(STRING, anyOf=[{"required": ["p", "q"]}, {"required": ["p", "r"]}])
    assert rewritten(either, "basic-schemas")["parameters"]["required"] == ["p"]


SCALARS = [None, True, 1, 2.5, "a", "3.10"]
VALUES = [*SCALARS, *([v] for v in SCALARS), *({"p": v} for v in SCALARS), [], ["a", 1], {}]
TYPE_NAMES = st.sampled_from(["null", "boolean", "integer", "number", "string", "array", "object"])
schemas = st.recursive(
    st.just({})
    | st.fixed_dictionaries({"type": TYPE_NAMES | st.lists(TYPE_NAMES, min_size=1, unique=True)})
    | st.fixed_dictionaries({"const": st.sampled_from(SCALARS)})
    | st.fixed_dictionaries({"enum": st.lists(st.sampled_from(SCALARS), min_size=1)}),
    lambda inner: (
        inner.map(lambda child: {"type": "array", "items": child})
        | inner.map(lambda child: taking(child, required=["p"], additionalProperties=False))
        | st.dictionaries(
            st.sampled_from(["anyOf", "oneOf", "allOf"]),
            st.lists(inner, min_size=1, max_size=3),
            min_size=1,
        )
    ),
    max_leaves=8,
)


@given(schemas)
def test_a_basic_schema_allows_whatever_the_original_does(schema):
    basic = parameter(schema, "basic-schemas", required=["p"])
    was_valid, is_valid = (jsonschema_rs.validator_for(each).is_valid for each in (schema, basic))
    assert [value for value in VALUES if was_valid(value) and not is_valid(value)] == []
    assert isinstance(basic.get("type", ""), str)


def test_flat_parameters_say_their_schema_in_words():
    flat = parameter({"type": "array", "items": taking(STRING)}, "flat-schemas")
    assert list(flat) == ["description"] and '"properties": {"p"' in flat["description"]


def test_only_schemas_that_templates_cut_short_are_repeated_in_the_description():
    nested = taking(taking(STRING))
    assert json.dumps(nested) in rewritten(nested, "describe-schemas")["description"]
    named = {"type": "object", "properties": {"description": STRING}}
    assert json.dumps(named) in rewritten(named, "describe-schemas")["description"]
    assert rewritten(taking(STRING), "describe-schemas")["description"] == "Forecast"
