"""What a tool's JSON Schema says about types. Nothing is fetched, and nonsense is ignored."""

import re
from collections.abc import Iterator, KeysView
from functools import cached_property
from typing import Any
from urllib.parse import unquote

TYPES = frozenset({"string", "integer", "number", "boolean", "null", "array", "object"})
_TYPE_OF = {str: "string", bool: "boolean", int: "integer", list: "array", dict: "object"}
# Schemas that were written by hand, or made from a Python signature, use these names too.
_OTHER_NAMES = {
    name: json_name
    for json_name, names in {
        "string": "str text",
        "integer": "int uint long bigint",
        "number": "float double decimal",
        "boolean": "bool",
        "null": "none nonetype",
        "array": "list tuple set sequence",
        "object": "dict mapping",
    }.items()
    for name in names.split()
}
_LONGEST_CHAIN = 40  # of `$ref` and combinators that lead to one value
_LONGEST_TYPE_NAME = 200


def type_of(value: object) -> str:
    return "null" if value is None else _TYPE_OF.get(type(value), "number")


def has_type(value: object, types: frozenset[str]) -> bool:
    # JSON Schema counts 3.0 as an integer.
    whole = isinstance(value, float) and value.is_integer() and "string" not in types
    return type_of(value) in types or (whole and "integer" in types)


def referenced(root: object, node: dict[str, Any]) -> object:
    """What the node's local `$ref` points to, or None."""
    pointer = node.get("$ref")
    if not isinstance(pointer, str) or not (pointer == "#" or pointer.startswith("#/")):
        return None
    target: Any = root
    for step in unquote(pointer).split("/")[1:]:
        key = step.replace("~1", "/").replace("~0", "~")
        try:
            target = target[int(key) if isinstance(target, list) else key]
        except (LookupError, TypeError, ValueError):
            return None
    return target


def list_under(node: dict[str, Any], keyword: str) -> list[Any]:
    value = node.get(keyword)
    return value if isinstance(value, list) else []


def listed_values(node: dict[str, Any]) -> list[Any]:
    """The only values that the node allows, if it lists them."""
    return [node["const"]] if "const" in node else list_under(node, "enum")


def required_keys(node: dict[str, Any]) -> list[str]:
    return [key for key in list_under(node, "required") if isinstance(key, str)]


def for_other_keys(node: dict[str, Any]) -> object:
    """Which keys the patterns cover is not worked out, so beside them none counts as additional."""
    return None if node.get("patternProperties") else node.get("additionalProperties")


class Schema:
    """One place in a tool's arguments, with every schema node that may describe it."""

    def __init__(self, root: object = None, nodes: list[Any] | None = None) -> None:
        self.root = root
        self.nodes = [node for node in ([root] if nodes is None else nodes) if node]
        self._children: dict[str | int, Schema] = {}

    @cached_property
    def types(self) -> frozenset[str]:
        """The types that are allowed, or none if the schema names none."""
        known: dict[int, frozenset[str]] = {}
        allowed = (self._allowed(node, known, 0) for node in self.nodes)
        return frozenset().union(*(types for types in allowed if types != TYPES))

    @cached_property
    def strings(self) -> frozenset[str]:
        """The strings listed in `enum` or `const`."""
        listed = (
            v for node in self._members for v in (*list_under(node, "enum"), node.get("const"))
        )
        return frozenset(value for value in listed if isinstance(value, str))

    @cached_property
    def required(self) -> frozenset[str]:
        return frozenset(key for node in self._reachable("allOf") for key in required_keys(node))

    @property
    def has_default(self) -> bool:
        return any("default" in node for node in self._members)

    @property
    def keys(self) -> KeysView[str]:
        return self._properties.keys()

    def declares(self, key: str) -> bool:
        return key in self._properties

    def rules_out(self, key: str) -> bool:
        """Whether the schema lists its keys, and neither has this one nor invites others."""
        members = self._members
        is_open = any(n.get("additionalProperties") or n.get("patternProperties") for n in members)
        return any("properties" in n for n in members) and not (is_open or self.declares(key))

    def member(self, key: str) -> "Schema":
        if key in self._properties:
            return self._child(key, self._properties[key])
        return self._child(-1, [for_other_keys(node) for node in self._members])

    def item(self, index: int) -> "Schema":
        if index < max(map(len, self._tuples), default=0):
            return self._child(index, [row[index] for row in self._tuples if index < len(row)])
        return self._child(-2, [node.get("items") for node in self._members])

    def _child(self, place: str | int, nodes: list[Any]) -> "Schema":
        if place not in self._children:
            self._children[place] = Schema(self.root, [n for n in nodes if isinstance(n, dict)])
        return self._children[place]

    @cached_property
    def _members(self) -> list[dict[str, Any]]:
        return list(self._reachable("allOf", "anyOf", "oneOf"))

    @cached_property
    def _properties(self) -> dict[str, list[Any]]:
        found: dict[str, list[Any]] = {}
        for node in self._members:
            if isinstance(properties := node.get("properties"), dict):
                for key, child in properties.items():
                    found.setdefault(key, []).append(child)
        return found

    @cached_property
    def _tuples(self) -> list[list[Any]]:
        rows = (
            list_under(node, "prefixItems") or list_under(node, "items") for node in self._members
        )
        return [row for row in rows if row]

    def _reachable(self, *keywords: str) -> Iterator[dict[str, Any]]:
        seen: set[int] = set()
        waiting = list(self.nodes)
        while waiting:
            node = waiting.pop()
            if isinstance(node, dict) and id(node) not in seen:
                seen.add(id(node))
                yield node
                waiting.append(referenced(self.root, node))
                for keyword in keywords:
                    waiting += list_under(node, keyword)

    def _allowed(
        self, node: object, known: dict[int, frozenset[str]], depth: int
    ) -> frozenset[str]:
        if not isinstance(node, dict) or depth > _LONGEST_CHAIN:
            return TYPES
        if id(node) not in known:
            known[id(node)] = TYPES  # what a cycle of references sees
            types = own_types(node)
            for part in (referenced(self.root, node), *list_under(node, "allOf")):
                types &= self._allowed(part, known, depth + 1)
            for keyword in ("anyOf", "oneOf"):
                if options := [
                    self._allowed(n, known, depth + 1) for n in list_under(node, keyword)
                ]:
                    types &= frozenset().union(*options)
            known[id(node)] = types | {"null"} if node.get("nullable") is True else types
        return known[id(node)]


def _named_types(spelling: str) -> list[str]:
    """Reads `integer`, and also `int`, `List[str]`, `Optional[int]` and `int | None`."""
    spelling = spelling.lower().removesuffix(", optional")
    if spelling.startswith("optional[") and spelling.endswith("]"):
        spelling = f"{spelling[len('optional[') : -1]}|null"
    outer = re.sub(r"[\[(<].*[\])>]|[\d ]", "", spelling[:_LONGEST_TYPE_NAME])
    return [_OTHER_NAMES.get(name, name) for name in outer.split("|")]


def own_types(node: dict[str, Any]) -> frozenset[str]:
    named = list_under(node, "type") or [node.get("type")]
    types = TYPES.intersection(t for n in named if isinstance(n, str) for t in _named_types(n))
    types = types or TYPES
    if "number" in types:
        types |= {"integer"}
    return types.intersection(map(type_of, listed_values(node))) or types
