"""A schema with only the keywords that every template knows, and one type or none for each value.

Servers make a grammar from the schema, so the result must allow whatever the original does: a model
held to a narrower one has to write a wrong value. What it cannot express goes into descriptions.
"""

from toolmend.fit.rewrites.schemas import DEEPEST, UNIONS, everywhere, into_description, noting
from toolmend.repair.arguments.schema import list_under, listed_values, type_of
from toolmend.wire.chat.content import only, without
from toolmend.wire.jsonio import Object, as_object, as_text, json_text, objects_in

_BASIC = ("type", "description", "properties", "required", "items", "enum")
_ANNOTATIONS = ("$schema", "$id", "$comment", "title", "additionalProperties")
_NULL = "null"


def basic_keywords(schema: Object) -> Object:
    basic = everywhere({"type": "object"} | schema, _basic)
    return {"type": "object", **basic} | {
        "properties": basic.get("properties", {}),
        "required": basic.get("required", []),
    }


def _basic(node: Object) -> Object:
    node = _without_combinators(node)
    node = _with_types(node, _types(node))
    if choices := listed_values(node):
        node = without(node, "const") | {"enum": choices}
    node = into_description(node, _keywords_to_describe(node))
    if node.get("type") == "array" and "items" not in node:
        node = node | {"items": {}}
    if properties := as_object(node.get("properties")):
        required = set(_required(node))
        node = node | {
            "properties": {
                name: child if name in required else _optional(child)
                for name, child in properties.items()
            }
        }
    return {"description": ""} | only(node, *_BASIC)


def _keywords_to_describe(node: Object) -> list[str]:
    keywords = [key for key in node if key not in _BASIC + _ANNOTATIONS]
    if isinstance(node.get("type"), list):
        keywords.append("type")
    # Beside `prefixItems`, `items` is only about the later ones.
    if "items" in node and ("prefixItems" in node or not _is_schema(node["items"])):
        keywords.append("items")
    if isinstance(values := node.get("additionalProperties"), dict) and values:
        keywords.append("additionalProperties")
    return keywords


def _is_schema(value: object) -> bool:
    return value is True or isinstance(value, dict)


def _optional(child: object) -> object:
    """Where leaving a key out says null, it keeps its other type, by which parsers read it."""
    if not isinstance(child, dict):
        return child
    node = _without_combinators(child)
    types = _types(node)
    if len(types) != 2 or _NULL not in types or node.get("default") is not None:
        return node
    if choices := [value for value in listed_values(node) if value is not None]:
        node = without(node, "const") | {"enum": choices}
    return noting(_with_types(node, [t for t in types if t != _NULL]), "For null, leave it out.")


def _types(node: Object) -> list[str]:
    """Those that a value may have. An empty list stands for all."""
    given = node.get("type")
    names = [as_text(name).lower() for name in (given if isinstance(given, list) else [given])]
    if not any(names):
        names = [type_of(value) for value in listed_values(node)]
    if not any(names):
        names = ["object" if "properties" in node else "array" if "items" in node else ""]
    return _distinct_types(names)


def _distinct_types(names: list[str]) -> list[str]:
    covered = ("", "integer") if "number" in names else ("",)
    return [name for name in dict.fromkeys(names) if name not in covered]


def _with_types(node: Object, types: list[str]) -> Object:
    if not types:
        return without(node, "type")
    return node | {"type": types if len(types) > 1 else types[0]}


def _required(node: Object) -> list[str]:
    return list(map(as_text, list_under(node, "required")))


def _without_combinators(node: Object) -> Object:
    for _ in range(DEEPEST):
        if not (keyword := next((key for key in ("allOf", *UNIONS) if key in node), None)):
            break
        parts, node = objects_in(node[keyword]), without(node, keyword)
        if keyword != "allOf" and parts:
            inherited = only(node, "type")
            parts = [_any_of([_without_combinators(inherited | part) for part in parts])]
        node = _all_of([*parts, node])
    return node


def _all_of(parts: list[Object]) -> Object:
    """Where parts differ the last counts, which allows no less than all of them together."""
    merged = {key: value for part in parts for key, value in part.items()}
    if "properties" in merged:
        members = (as_object(part.get("properties")).items() for part in parts)
        merged["properties"] = {name: child for items in members for name, child in items}
    if "required" in merged:
        merged["required"] = list(dict.fromkeys(name for p in parts for name in _required(p)))
    return merged | _description_of(parts)


def _description_of(parts: list[Object]) -> Object:
    texts = dict.fromkeys(filter(None, (as_text(part.get("description")) for part in parts)))
    return {"description": " ".join(texts)} if texts else {}


def _any_of(parts: list[Object]) -> Object:
    """One schema that allows what any of these does."""
    forms = [part for part in parts if _types(part) != [_NULL]] or parts
    merged = forms[0] if len(forms) == 1 else _any_form(forms)
    if len(forms) == len(parts):
        return merged
    if types := _types(merged):
        merged = _with_types(merged, _distinct_types([*types, _NULL]))
    if choices := listed_values(merged):
        merged = without(merged, "const") | {"enum": [*choices, None]}
    return merged


def _any_form(forms: list[Object]) -> Object:
    types_of_forms = list(map(_types, forms))
    types = _distinct_types([name for names in types_of_forms for name in names])
    types = types if all(types_of_forms) else []
    kinds = set(types) - {_NULL}
    merged: Object
    if all(map(listed_values, forms)):
        merged = {"enum": [value for form in forms for value in listed_values(form)]}
    elif kinds == {"object"} and any("properties" in form for form in forms):
        merged = _any_object(forms)
    elif kinds == {"array"} and all(_has_one_item_schema(form) for form in forms):
        merged = {"items": _union([form["items"] for form in forms])}
    else:
        whole = noting(_required_by_all(forms), json_text({"anyOf": forms}))
        return _with_types(whole, types)
    merged = _with_types(merged | _description_of([*forms, merged]), types)
    rest = [without(form, *merged, "const", "required", *_ANNOTATIONS) for form in forms]
    return noting(merged, json_text({"anyOf": rest})) if any(rest) else merged


def _has_one_item_schema(form: Object) -> bool:
    return isinstance(form.get("items"), dict) and "prefixItems" not in form


def _any_object(forms: list[Object]) -> Object:
    """Any of the forms can still be written, and the description says which there are."""
    members = [as_object(form.get("properties")) for form in forms]
    variants: dict[str, list[Object]] = {}
    for properties in members:
        for name, child in properties.items():
            variants.setdefault(name, []).append(as_object(child))
    merged = {"properties": {name: _union(children) for name, children in variants.items()}}
    sets = [
        list(dict.fromkeys([*properties, *_required(form)]))
        for properties, form in zip(members, forms, strict=True)
    ]
    return noting(merged | _required_by_all(forms), f"Use one set: {json_text(sets)}")


def _required_by_all(forms: list[Object]) -> Object:
    common = set.intersection(*(set(_required(form)) for form in forms))
    return {"required": [name for name in _required(forms[0]) if name in common]} if common else {}


def _union(schemas: list[Object]) -> Object:
    distinct = list({json_text(schema): schema for schema in schemas}.values())
    return distinct[0] if len(distinct) == 1 else {"anyOf": distinct}
