"""Simpler forms of a tool's JSON Schema. What a keyword said moves into the description."""

import re
from collections.abc import Callable, Iterator

from toolmend.fit.fitted import Unfittable
from toolmend.repair.arguments.schema import TYPES, referenced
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
_KEYWORD_NAMES = frozenset({"type", "description", "properties", "required", "nullable"})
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


def everywhere(node: Object, change: Callable[[Object], Object], depth: int = 0) -> Object:
    if depth > DEEPEST:
        raise Unfittable("too-deep")
    return _with_children(change(node), lambda child: everywhere(child, change, depth + 1))


def noting(node: Object, note: str) -> Object:
    return node | {"description": f"{as_text(node.get('description'))} {note}".lstrip()}


def into_description(node: Object, keywords: list[str]) -> Object:
    if not keywords:
        return node
    return noting(without(node, *keywords), json_text({key: node[key] for key in keywords}))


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

    return everywhere(schema, filled) if b":null" in encoded(schema) else schema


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
        return into_description(node, beyond_grammars(node))

    return everywhere(schema, portable)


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
                node = noting(typed | node, f"(In the form of {name}.)")
                room -= size * (not repeated)
            else:
                node, enclosing, room = target | node, (*enclosing, pointer), room - size
        node = without(node, *_DEFINITIONS)
        return _with_children(node, lambda child: inlined(child, enclosing, depth + 1))

    return inlined(schema, ("#",), 0)


def flat_parameters(schema: Object) -> Object:
    """Arrays and objects lose their type, and keep their schema in the description."""

    def flat(node: Object) -> Object:
        if node.get("type") in _SCALARS:
            return node
        return into_description(node, [key for key in node if key != "description"])

    return _with_children(schema, flat)


def has_keyword_as_name(node: Object) -> bool:
    """Some templates take such a property for the keyword, and do not show it."""
    return not _KEYWORD_NAMES.isdisjoint(as_object(node.get("properties")))


def _is_flat(schema: Object) -> bool:
    return not has_keyword_as_name(schema) and all(
        (keyword == "additionalProperties" and not as_object(child))
        or (keyword == "properties" and _is_scalar(child))
        for keyword, child in children(schema)
    )


def _is_scalar(node: object) -> bool:
    keywords = as_object(node)
    has_choices = not keywords.keys().isdisjoint(("enum", "const", "allOf", *UNIONS))
    return keywords.get("type") in _SCALARS and not has_choices


def schemas_in_descriptions(request: Object) -> Object:
    """For templates that show only the outside of a parameter."""

    def described(tool: Object) -> Object:
        function = function_of(tool)
        if _is_flat(schema := as_object(function.get("parameters"))):
            return tool
        note = f"JSON Schema of the arguments: {json_text(without(schema, '$schema'))}"
        return tool | {"function": noting(function, note)}

    tools = objects_in(request.get("tools"))
    return request | {"tools": list(map(described, tools))} if tools else request


def schema_for_grammar(schema: Object) -> Object:
    """A tool's arguments as part of a larger schema, where its references would point astray."""
    if not schema:
        return {"type": "object", "properties": {}, "additionalProperties": False}
    return {"type": "object"} | portable_keywords(without_nulls(inline_references(schema)))
