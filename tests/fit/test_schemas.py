import json

import jsonschema_rs
import pytest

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
        ({"type": "array"}, [["x"]]),
        ({"enum": [None, 1]}, [1]),
    ],
)
def test_basic_schemas_have_one_type_and_take_the_usual_values(given, still_valid):
    basic = parameter(given, "basic-schemas")
    assert isinstance(basic["type"], str) and (basic["type"] == "array") == ("items" in basic)
    assert basic.keys() <= {"type", "description", "properties", "required", "items", "enum"}
    assert all(map(jsonschema_rs.validator_for(basic).is_valid, still_valid))


def test_flat_parameters_say_their_schema_in_words():
    flat = parameter({"type": "array", "items": taking(STRING)}, "flat-schemas")
    assert list(flat) == ["description"] and '"properties": {"p"' in flat["description"]


def test_only_schemas_that_templates_cut_short_are_repeated_in_the_description():
    nested = taking(taking(STRING))
    assert json.dumps(nested) in rewritten(nested, "describe-schemas")["description"]
    named = {"type": "object", "properties": {"description": STRING}}
    assert json.dumps(named) in rewritten(named, "describe-schemas")["description"]
    assert rewritten(taking(STRING), "describe-schemas")["description"] == "Forecast"
