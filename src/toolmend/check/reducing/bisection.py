"""Narrows a set of tools that a server chokes on down to a tool and a schema keyword."""

import copy
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from toolmend.check.judging.strict_json import Json, Path, spell_path, value_at

Chokes = Callable[[Sequence[Json]], bool]

MOST_CULPRITS = 3

_SCHEMA_MAPS = ("properties", "patternProperties", "$defs", "definitions")
_SCHEMA_HOLDERS = ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf", "not")
# What stays while keywords are taken out, so that every trial schema is still well formed.
_SKELETON = ("type", "properties", "items", "$defs", "definitions")


class Culprit(NamedTuple):
    tool: str
    keyword: str | None
    path: str

    def __str__(self) -> str:
        if self.keyword is None:
            return f"tool `{self.tool}`, whatever its parameters"
        return f"keyword `{self.keyword}` at {self.path} of tool `{self.tool}`"


def find_culprits(tools: Sequence[Json], chokes: Chokes) -> list[Culprit]:
    """The tools that choke the server on their own. It must accept a request with none of them."""
    culprits: list[Culprit] = []
    while tools and len(culprits) < MOST_CULPRITS and chokes(tools):
        last = _shortest_failing_prefix(tools, chokes) - 1
        if last == 0 or chokes([tools[last]]):
            culprits.append(_find_keyword(tools[last], chokes))
        tools = tools[last + 1 :]
    return culprits


def _shortest_failing_prefix(items: Sequence[Any], fails: Callable[[Sequence[Any]], bool]) -> int:
    """Its length, given that all the items together fail and that none at all pass."""
    return 1 + bisect_left(range(1, len(items)), True, key=lambda count: fails(items[:count]))


def _find_keyword(tool: Json, chokes: Chokes) -> Culprit:
    function = tool["function"]
    name, schema = function["name"], function.get("parameters", {})

    def fails(parameters: Json) -> bool:
        return chokes([tool | {"function": function | {"parameters": parameters}}])

    sites = list(_keyword_sites(schema, ()))
    skeleton = _without(schema, sites)
    if sites and not fails(skeleton):
        count = _shortest_failing_prefix(
            sites, lambda kept: fails(_without(schema, sites[len(kept) :]))
        )
        *path, keyword = sites[count - 1]
    elif fails({"type": "object", "properties": {"text": {"type": "string"}}}):
        return Culprit(name, None, "$")
    else:
        *path, keyword = _in_skeleton(skeleton, (), fails)
    return Culprit(name, str(keyword), spell_path(tuple(path)))


def _in_skeleton(schema: Json, path: Path, fails: Callable[[Json], bool]) -> Path:
    """Descends to the smallest part of a bare schema that still fails."""
    members = schema.get("properties")
    if isinstance(schema.get("items"), dict):
        items = schema["items"]
        if not fails(schema | {"items": {"type": "string"}}):
            return _in_skeleton(items, (*path, "items"), lambda s: fails(schema | {"items": s}))
    for definitions in ("$defs", "definitions"):
        if definitions in schema and not fails(_without(schema, [(definitions,)])):
            return (*path, definitions)
    if not isinstance(members, dict):
        return (*path, "type")
    if members:

        def fails_with(kept: Sequence[tuple[str, Any]]) -> bool:
            return fails(schema | {"properties": dict(kept)})

        pairs = list(members.items())
        key, member = pairs[_shortest_failing_prefix(pairs, fails_with) - 1]
        if isinstance(member, dict) and fails_with([(key, member)]):
            inner = (*path, "properties", key)
            if fails_with([(key, {"type": "string"})]):
                return inner  # it is the property's name
            return _in_skeleton(member, inner, lambda part: fails_with([(key, part)]))
    return (*path, "properties")


def _keyword_sites(schema: Any, path: Path) -> Iterator[Path]:
    """The path of each keyword outside the skeleton, a parent before what it holds."""
    if isinstance(schema, list):
        for index, member in enumerate(schema):
            yield from _keyword_sites(member, (*path, index))
    if not isinstance(schema, dict):
        return
    for keyword, value in schema.items():
        if keyword not in _SKELETON:
            yield (*path, keyword)
        if keyword in _SCHEMA_MAPS and isinstance(value, dict):
            for name, member in value.items():
                yield from _keyword_sites(member, (*path, keyword, name))
        elif keyword in _SCHEMA_HOLDERS:
            yield from _keyword_sites(value, (*path, keyword))


def _without(schema: Json, sites: Sequence[Path]) -> Json:
    reduced = copy.deepcopy(schema)
    for site in reversed(sites):
        del value_at(reduced, site[:-1])[site[-1]]
    return reduced
