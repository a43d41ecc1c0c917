"""--tools: reading the file, the crowd, and finding what a server chokes on."""

import json

import pytest

from tests.check.helpers import InProcessClient, outcome, run_probes, serving, spoiled
from toolmend.check.http.client import Connection, Problem, Response
from toolmend.check.inputs.toolfile import read_tools
from toolmend.check.probes import kit
from toolmend.fixture.model import FixtureRejection

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
NAMED = {"name": "météo", "description": "Weather."}
OPENAI = {"type": "function", "function": NAMED | {"parameters": SCHEMA}}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "document",
    [
        [OPENAI],
        OPENAI,
        [OPENAI, OPENAI, {"type": "web_search"}],
        [{"type": "function", **NAMED, "parameters": SCHEMA}],
        {"functions": [NAMED | {"parameters": SCHEMA}]},
        [NAMED | {"type": "custom", "input_schema": SCHEMA, "cache_control": {}}],
        {"jsonrpc": "2.0", "result": {"tools": [NAMED | {"inputSchema": SCHEMA}]}},
        {"model": "m", "messages": [], "tools": [OPENAI]},
        {"request": {"body": json.dumps({"tools": [OPENAI]})}},
    ],
)
def test_every_listing_gives_the_same_tool(document, encoding):
    content = json.dumps(document, ensure_ascii=False, indent=1).encode(encoding)
    assert read_tools(content).tools == [OPENAI]


def test_json_lines_and_built_in_tools():
    found = read_tools(f'{json.dumps(OPENAI)}\r\n[{{"type": "bash_1", "name": "bash"}}]'.encode())
    assert (found.tools, found.skipped) == ([OPENAI], ["bash"])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "no function tools"),
        (b'{"messages": []}', "no function tools"),
        (b'[\n{"name": "a",]', "line 2"),
        (b'["a"]', "tool 1 is a JSON string"),
        (b'[{"parameters": {}}]', "tool 1 has no name"),
        (b'[{"name": "a", "parameters": 3}]', "schema of a"),
        (b'[{"name": "a"}, {"name": "a", "description": "b"}]', "two different tools"),
        (b'[{"name": "\xe9"}]', "not UTF-8"),
    ],
)
def test_a_bad_file_names_its_cause(content, cause):
    with pytest.raises(ValueError, match=cause):
        read_tools(content)


@pytest.mark.parametrize(("count", "declared"), [(0, 48), (3, 48), (60, 69)])
def test_the_crowd_holds_every_own_tool_under_a_name_of_its_own(count, declared):
    names = ["track_parcel", "find_ticket", *(f"own_{n}" for n in range(58))][:count]
    own = tuple(kit.tool(name, "Mine.") for name in names)
    with serving(spoiled()) as server:
        assert run_probes(server.url, "many-tools", own_tools=own).results()["ok"]
    control, crowd = (request.body for request in server.seen[:2])
    assert len(control["tools"]) == 1
    assert len({kit.name_of(tool) for tool in crowd["tools"]}) == len(crowd["tools"]) == declared
    assert all(tool in crowd["tools"] for tool in own)
    assert sum(message["role"] == "tool" for message in crowd["messages"]) == 8


def choking_on(text):
    def spoil(request, answer):
        if text in json.dumps(request.tools):
            raise FixtureRejection(500, "grammar error")

    return spoiled(spoil)


AWKWARD = kit.tool(
    "book",
    "Books.",
    when={"anyOf": [{"type": "null"}, {"type": "string", "minLength": 1, "format": "date"}]},
    seats={"type": "array", "items": {"type": "dict"}, "uniqueItems": True},
    format={"type": "object", "properties": {}},
)


@pytest.mark.parametrize(
    ("text", "keyword", "path"),
    [
        ('"format": "date"', "format", "$.properties.when.anyOf[1]"),
        ("anyOf", "anyOf", "$.properties.when"),
        ("uniqueItems", "uniqueItems", "$.properties.seats"),
        ('"dict"', "type", "$.properties.seats.items"),
        ('"properties": {}', "properties", "$.properties.format"),
        ('"book"', None, "$"),
    ],
)
def test_the_tool_and_the_keyword_are_named(text, keyword, path):
    own = [kit.tool(f"fine_{n}", "Fine.", text="string") for n in range(20)]
    own.insert(13, AWKWARD)
    found = outcome(choking_on(text), "awkward-schemas", own_tools=tuple(own))
    assert found["culprits"] == [{"tool": "book", "keyword": keyword, "path": path}]
    assert (found["status"], found["blame"]) == ("fail", "server")
    assert "`book`" in found["reason"]


def test_several_culprits():
    own = (AWKWARD, OPENAI, kit.tool("pay", "Pays.", sum={"anyOf": [{"type": "number"}]}))
    found = outcome(choking_on("anyOf"), "awkward-schemas", own_tools=own)
    assert [culprit["tool"] for culprit in found["culprits"]] == ["book", "pay"]


@pytest.mark.parametrize(
    ("text", "keyword"),
    [("maxLength", "maxLength"), ('"properties": {}', "properties"), ("field_30", "field_30")],
)
def test_built_in_schemas_are_bisected_too(text, keyword):
    assert f"keyword `{keyword}`" in outcome(choking_on(text), "awkward-schemas")["reason"]


def test_too_many_properties():
    def spoil(request, answer):
        if any(len(schema.get("properties", ())) > 30 for schema in request.tools.values()):
            raise FixtureRejection(500, "too many rules")

    found = outcome(spoiled(spoil), "awkward-schemas")
    assert found["culprits"] == [{"tool": "fill_form", "keyword": "properties", "path": "$"}]


def test_a_hang_is_the_servers_fault():
    slow = {"name": "slow", "parameters": {"type": "object", "minProperties": 1}}

    class TimingOut(InProcessClient):
        def send(self, url, body=None, headers=None):
            if "minProperties" in json.dumps(body):
                return Response(problem=Problem("timeout", "timed out"))
            return super().send(url, body, headers)

    own = ({"type": "function", "function": slow},)
    found = outcome(spoiled(), "awkward-schemas", own_tools=own, client=TimingOut(Connection()))
    assert (found["blame"], found["culprits"][0]["keyword"]) == ("server", "minProperties")
