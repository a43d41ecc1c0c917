"""Simpler forms of a tool's JSON Schema. What a keyword said moves into the description."""

import re
from collections.abc import Callable, Iterator

from toolmend.fit.fitted import Unfittable
from toolmend.repair.schema import TYPES, referenced, type_of
from toolmend.wire.chat.content import function_of, only, with_function, without
from toolmend.wire.jsonio import Object, as_object, as_text, encoded, json_text, objects_in

DEEPEST = 64
MOST_GROWTH = 8  # inlining `$ref` makes a schema at most this many times larger
_LARGEST_COUNT = 1000  # a grammar spells out each repetition that a bound allows

UNIONS = ("anyOf", "oneOf")
_DEFINITIONS = ("$defs", "definitions")
_BY_NAME = frozenset({"properties", "patternProperties", "dependentSchemas", *_DEFINITIONS})
_NESTING = _BY_NAME | {"items", "prefixItems", "additionalProperties", "allOf", *UNIONS}
_COUNTS = ("minLength", "maxLength", "minItems", "maxItems")
_SCALARS = ("string", "integer", "number", "boolean")
_BASIC = ("type", "description", "properties", "required", "items", "enum")
_KEYWORD_NAMES = frozenset({"type", "description", "properties", "required", "nullable"})
_ANNOTATIONS = ("$schema", "$id", "$comment", "title", "additionalProperties")
# Classes, lookarounds and lazy repeats, which servers cannot turn into a grammar.
_BEYOND_GRAMMARS = re.compile(r"\\[A-Za-z0-9/-]|\(\?|[*+?}]\?|.\^(?<!\[\^)|\$.")
_ANY_VALUE = "Any JSON value."


def children(node: Object) -> Iterator[tuple[str, object]]:
    """The schemas directly inside one, each with its keyword."""
    for keyword in _NESTING.intersection(node):
        value = node[keyword]
        if keyword in _BY_NAME:
            value = list(as_object(value).values())
        for child in value if isinstance(value, list) else [value]:
            yield keyword, child


def _with_children(node: Object, change: Callable[[Object], Object]) -> Object:
    def changed(child: object) -> object:
        if child is True or child == {}:
            return change({"description": _ANY_VALUE})
        return change(child) if isinstance(child, dict) else child

    result = dict(node)
    for keyword in node:
        value = node[keyword]
        if keyword not in _NESTING or (keyword == "additionalProperties" and value in (True, {})):
            continue
        if keyword in _BY_NAME:
            result[keyword] = {name: changed(child) for name, child in as_object(value).items()}
        else:
            result[keyword] = (
                list(map(changed, value)) if isinstance(value, list) else changed(value)
            )
    return result


def _everywhere(node: Object, change: Callable[[Object], Object], depth: int = 0) -> Object:
    if depth > DEEPEST:
        raise Unfittable("too-deep")
    return _with_children(change(node), lambda child: _everywhere(child, change, depth + 1))


def _noting(node: Object, note: str) -> Object:
    return node | {"description": f"{as_text(node.get('description'))} {note}".lstrip()}


def _into_description(node: Object, keywords: list[str]) -> Object:
    if not keywords:
        return node
    return _noting(without(node, *keywords), json_text({key: node[key] for key in keywords}))


def on_schemas(change: Callable[[Object], Object]) -> Callable[[Object], Object]:
    """Makes a rewrite of requests from one of schemas."""

    def changed(tool: Object) -> Object:
        schema = function_of(tool).get("parameters")
        return with_function(tool, parameters=change(schema)) if isinstance(schema, dict) else tool

    def rewrite(request: Object) -> Object:
        tools = objects_in(request.get("tools"))
        return request | {"tools": list(map(changed, tools))} if tools else request

    return rewrite


def without_nulls(schema: Object) -> Object:
    def filled(node: Object) -> Object:
        nulls = [key for key, value in node.items() if value is None and key != "const"]
        return without(node, *nulls) if nulls else node

    return _everywhere(schema, filled) if b":null" in encoded(schema) else schema


def is_anchored(pattern: object) -> bool:
    return as_text(pattern).startswith("^") and as_text(pattern).endswith("$")


def beyond_grammars(node: Object) -> list[str]:
    found = [key for key in _COUNTS if type(node.get(key)) is int and node[key] > _LARGEST_COUNT]
    pattern = node.get("pattern", "^$")
    is_plain = is_anchored(pattern) and not _BEYOND_GRAMMARS.search(pattern)
    return found if is_plain else [*found, "pattern"]


def portable_keywords(schema: Object) -> Object:
    def portable(node: Object) -> Object:
        if not isinstance(node.get("required", []), list):
            node = without(node, "required")
        if False in (properties := as_object(node.get("properties"))).values():
            node = node | {"properties": {k: v for k, v in properties.items() if v is not False}}
        return _into_description(node, beyond_grammars(node))

    return _everywhere(schema, portable)


def inline_references(schema: Object) -> Object:
    """A reference to an enclosing schema, or one past the limits, keeps only its type."""
    targets: dict[str, tuple[Object, int]] = {}
    limit = room = (MOST_GROWTH - 1) * len(encoded(schema))

    def inlined(node: Object, enclosing: tuple[str, ...], depth: int) -> Object:
        nonlocal room
        if depth > DEEPEST:
            raise Unfittable("too-deep")
        while "$ref" in node:
            reference, node = only(node, "$ref"), without(node, "$ref")
            pointer = as_text(reference.get("$ref"))
            repeated = pointer in targets
            if not repeated:
                found = referenced(schema, reference) if room > 0 else None
                target = without(as_object(found), *_DEFINITIONS)
                targets[pointer] = target, len(encoded(target))
            target, size = targets[pointer]
            # Half of the room is kept for first uses, so that each definition is seen once.
            crowded = room - size < (limit // 2 if repeated else 0)
            if crowded or pointer in enclosing or depth + len(enclosing) >= DEEPEST // 2:
                name = pointer.rpartition("/")[2].lstrip("#") or "the arguments"
                typed = only(target, "type") if as_text(target.get("type")) in TYPES else {}
                node = _noting(typed | node, f"(In the form of {name}.)")
                room -= size * (not repeated)
            else:
                node, enclosing, room = target | node, (*enclosing, pointer), room - size
        node = without(node, *_DEFINITIONS)
        return _with_children(node, lambda child: inlined(child, enclosing, depth + 1))

    return inlined(schema, ("#",), 0)


def basic_keywords(schema: Object) -> Object:
    """One type for each value, and only the keywords that every template knows."""
    basic = _everywhere({"type": "object"} | schema, _basic)
    return basic | {
        "properties": basic.get("properties", {}),
        "required": basic.get("required", []),
    }


def _basic(node: Object) -> Object:
    node = _without_combinators(node)
    choices = [value for value in _choices(node) if value is not None]
    node = without(node, "const", "enum") | ({"enum": choices} if choices else {})
    node = node | {"type": _one_type(node)}
    others = [key for key in node if key not in _BASIC + _ANNOTATIONS]
    if "items" in node and not isinstance(node["items"], dict) and node["items"] is not True:
        others.append("items")
    if isinstance(values := node.get("additionalProperties"), dict) and values:
        others.append("additionalProperties")
    node = _into_description(node, others)
    if node["type"] == "array" and "items" not in node:
        node = node | {"items": {}}
    return {"description": ""} | only(node, *_BASIC)


def _without_combinators(node: Object) -> Object:
    for _ in range(DEEPEST):
        if not (keyword := next((key for key in ("allOf", *UNIONS) if key in node), None)):
            break
        parts = [part for part in objects_in(node[keyword]) if part.get("type") != "null"]
        node = without(node, keyword)
        if keyword == "allOf":
            node = _all_of([*parts, node])
        elif len(parts) > 1 and all("properties" in part for part in parts):
            # Any of the forms can still be written, and the description says which there are.
            forms = [list(as_object(part["properties"])) for part in parts]
            node = _all_of([*(without(part, "required") for part in parts), node])
            node = _noting(_with_all_choices(node, parts), f"Use one set: {json_text(forms)}")
        elif parts and all(map(_choices, parts)):
            node = _all_of([*parts, node])
            node = without(node, "const") | {"enum": [v for part in parts for v in _choices(part)]}
        elif parts:
            node = _all_of([parts[0], node])
            node = _noting(node, f"Or: {json_text(parts[1:])}") if parts[1:] else node
    return node


def _with_all_choices(merged: Object, forms: list[Object]) -> Object:
    """A property that tells the forms apart must allow the value of each."""
    choices: dict[str, list[object]] = {}
    for form in forms:
        for name, child in as_object(form["properties"]).items():
            choices.setdefault(name, []).extend(_choices(as_object(child)))
    properties = dict(merged["properties"])
    for name, values in choices.items():
        if _choices(child := as_object(properties.get(name))):
            properties[name] = without(child, "const") | {"enum": values}
    return merged | {"properties": properties}


def _choices(node: Object) -> list[object]:
    if "const" in node:
        return [node["const"]]
    return node["enum"] if isinstance(node.get("enum"), list) else []


def _all_of(parts: list[Object]) -> Object:
    merged = {key: value for part in parts for key, value in part.items()}
    if "properties" in merged:
        members = (as_object(part.get("properties")).items() for part in parts)
        merged["properties"] = {name: child for items in members for name, child in items}
    if "required" in merged:
        lists = (part["required"] for part in parts if isinstance(part.get("required"), list))
        merged["required"] = list(dict.fromkeys(as_text(name) for each in lists for name in each))
    if "description" in merged:
        merged["description"] = " ".join(
            filter(None, (as_text(p.get("description")) for p in parts))
        )
    return merged


def _one_type(node: Object) -> str:
    given = node.get("type")
    for name in given if isinstance(given, list) else [given]:
        if as_text(name) not in ("", "null"):
            return as_text(name).lower()
    if "enum" in node:
        return type_of(node["enum"][0])
    return "object" if "properties" in node else "array" if "items" in node else "string"


def flat_parameters(schema: Object) -> Object:
    """Arrays and objects lose their type, and keep their schema in the description."""

    def flat(node: Object) -> Object:
        if node.get("type") in _SCALARS:
            return node
        return _into_description(node, [key for key in node if key != "description"])

    return _with_children(schema, flat)


def has_keyword_as_name(node: Object) -> bool:
    """Some templates take such a property for the keyword, and do not show it."""
    return not _KEYWORD_NAMES.isdisjoint(as_object(node.get("properties")))


def _is_flat(schema: Object) -> bool:
    return not has_keyword_as_name(schema) and all(
        keyword == "additionalProperties" or (keyword == "properties" and _is_scalar(child))
        for keyword, child in children(schema)
    )


def _is_scalar(node: object) -> bool:
    return as_object(node).get("type") in _SCALARS and "enum" not in as_object(node)


def schemas_in_descriptions(request: Object) -> Object:
    """For templates that show only the outside of a parameter."""

    def described(tool: Object) -> Object:
        function = function_of(tool)
        if _is_flat(schema := as_object(function.get("parameters"))):
            return tool
        note = f"JSON Schema of the arguments: {json_text(without(schema, '$schema'))}"
        return tool | {"function": _noting(function, note)}

    tools = objects_in(request.get("tools"))
    return request | {"tools": list(map(described, tools))} if tools else request


def schema_for_grammar(schema: Object) -> Object:
    """A tool's arguments as part of a larger schema, where its references would point astray."""
    if not schema:
        return {"type": "object", "properties": {}, "additionalProperties": False}
    return {"type": "object"} | portable_keywords(without_nulls(inline_references(schema)))
