"""Whether a value is valid as it was written, by the keywords that decide its types.

`Schema` merges the branches of a union, which is right for finding a type to give a value. Here
they stay apart, as a value that one whole branch allows needs no other type.
"""

from collections.abc import Iterator
from typing import Any

from toolmend.repair.arguments.schema import (
    Schema,
    for_other_keys,
    has_type,
    list_under,
    listed_values,
    own_types,
    referenced,
    required_keys,
)


def is_valid(value: object, schema: Schema) -> bool:
    # Where several nodes describe a place, one that names no type may only add a description.
    typed = [node for node in schema.nodes if Schema(schema.root, [node]).types]
    check = _TypeCheck(schema.root)
    try:
        return any(check.allows(value, node) for node in typed or schema.nodes or [True])
    except RecursionError:
        return True


class _TypeCheck:
    def __init__(self, root: object) -> None:
        self._root = root
        self._known: dict[tuple[int, int], bool] = {}

    def allows(self, value: Any, node: object) -> bool:
        if not isinstance(node, dict):
            return node is not False
        if value is None and node.get("nullable") is True:
            return True
        key = (id(value), id(node))
        if key not in self._known:
            self._known[key] = True  # what a cycle of references sees
            self._known[key] = (
                _allows_itself(value, node)
                and self._allows_members(value, node)
                and self._parts_allow(value, node)
            )
        return self._known[key]

    def _parts_allow(self, value: object, node: dict[str, Any]) -> bool:
        parts = (referenced(self._root, node), *list_under(node, "allOf"))
        unions = filter(None, (list_under(node, "anyOf"), list_under(node, "oneOf")))
        return all(self.allows(value, part) for part in parts) and all(
            any(self.allows(value, option) for option in union) for union in unions
        )

    def _allows_members(self, value: object, node: dict[str, Any]) -> bool:
        return all(self.allows(member, part) for _, member, part in members_of(value, node))


def _allows_itself(value: object, node: dict[str, Any]) -> bool:
    listed = listed_values(node)
    if not has_type(value, own_types(node)) or (listed and value not in listed):
        return False
    return not isinstance(value, dict) or all(key in value for key in required_keys(node))


def members_of(value: object, node: dict[str, Any]) -> Iterator[tuple[str | int, Any, object]]:
    """Each member of the value, with its key and the schema that applies to it."""
    if isinstance(value, list):
        leading = list_under(node, "prefixItems") or list_under(node, "items")
        for index, item in enumerate(value):
            yield index, item, leading[index] if index < len(leading) else node.get("items")
    elif isinstance(value, dict):
        properties = node.get("properties")
        declared = properties if isinstance(properties, dict) else {}
        for key, member in value.items():
            yield key, member, declared.get(key, for_other_keys(node))
