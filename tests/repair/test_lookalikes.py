"""Texts that are nearly a call: which are none at all, and which are worth asking for again."""

from dataclasses import replace

import pytest

from tests.support.render import RENDER, UNMARKED
from tests.support.samples import LEAK, OBAN, TOOLS, tool
from tests.support.text import calls_in, read, request_for
from toolmend import Options
from toolmend.fit.rewrites.prompted import describe_tools
from toolmend.repair.beginning import begins_call
from toolmend.repair.structured import read_name

TABS = tool("tabs", action="string", index="integer", id="string", type="string", args="object")
REQUEST = request_for([*TOOLS, TABS, tool("sweep", path="string")], recovering=True)
TAUGHT = replace(REQUEST, taught_tags=True)
SCHEMA = '{"type": "object", "properties": {"port": {"type": "string"}}}'
DEFINITION = f'{{"name": "tide", "description": "Looks up.", "parameters": {SCHEMA}}}'
BARE = '{"name": "tide", "arguments": {"port": "Oban"}}'

OUR_PROMPT = describe_tools({"messages": [], "tools": TOOLS})["messages"][0]["content"]


def tagged(body):
    return f"<tool_call>\n{body}\n</tool_call>"


@pytest.mark.parametrize("request_", [REQUEST, TAUGHT])
@pytest.mark.parametrize(
    "text",
    [
        f"My tools:\n<tools>\n{DEFINITION}\n</tools>",
        f'<tools>\n{{"type": "function", "function": {DEFINITION}}}\n</tools>',
        '<tools>\n{"name": "brew", "parameters": {"cups": "integer"}}\n</tools>',
        '<tools>{"name": "shelves", "parameters": {}}</tools>',
        DEFINITION,
        tagged(DEFINITION),
        f'{{"name": "brew", "parameters": {SCHEMA}}}',
        tagged('{"name": "sweep", "arguments": {"path": {"type": "string"}}}'),
        tagged('{"name": "shelves", "arguments": {"type": "object"}}'),
        '{"name": "tide", "parameters": {"port": "string", "days": "int"}}',
        '[{"name": "shelves", "parameters": {}}]',
        '```json\n[{"name": "tide", "arguments": {}}, {"name": "note", "arguments": {}}]\n```',
        '{"name": "sweep", "parameters": {}}\n{"name": "shelves", "parameters": {}}',
        "[sweep(), shelves()]",
        f'[{{"name": "shelves", "parameters": {{}}}}]\n{tagged(BARE)}',
        f'<tools>{{"name": "shelves", "parameters": {{}}}}</tools>\n{tagged(BARE)}',
        tagged('{"name": <function-name>, "arguments": <args-json-object>}'),
        tagged("""{"name": "the tool's name", "arguments": {"an argument's name": "its value"}}"""),
        OUR_PROMPT,
        OUR_PROMPT[OUR_PROMPT.rindex("<tool_call>") :],
        tagged('{"name": "tide", "arguments": {...}}'),
        tagged("..."),
        LEAK.replace("tide", "example_function_name"),
        "<tool_call>{function-name}\n<arg_key>{arg-key-1}</arg_key>\n</tool_call>",
        RENDER["dsml"]([("$FUNCTION_NAME", {"a": "b"})]),
        RENDER["minimax"]([("tool-name-1", {"param-key-1": "param-value-1"})]),
    ],
)
def test_a_list_a_definition_or_a_placeholder_is_no_call_and_no_attempt(text, request_):
    for options in (Options(), Options(repair_undeclared=True)):
        verdict, kept = read(text, request_, options)
        assert (verdict.start, kept) == (None, text)
    assert not begins_call(text, request_)


@pytest.mark.parametrize(
    ("text", "calls"),
    [
        ('{"name": "shelves", "parameters": {}}', [("shelves", {})]),
        (RENDER["hermes"]([("sweep", {}), ("shelves", {})]), [("sweep", {}), ("shelves", {})]),
        (RENDER["hermes"]([("sweep", {"path": "string"})]), [("sweep", {"path": "string"})]),
        ('[sweep(path="text")]', [("sweep", {"path": "text"})]),
        (f"{BARE}\n{tagged(BARE.replace('Oban', 'Wick'))}", [OBAN, ("tide", {"port": "Wick"})]),
        ('<tide>{"port": "Oban"}</tide>\n<shelves>{}</shelves>', [OBAN, ("shelves", {})]),
        (r'[sweep(path="\d+\.\w")]', [("sweep", {"path": r"\d+\.\w"})]),
        (tagged('{"name": "tabs", "arguments": {"id": "7"}, "id": "a"}'), [("tabs", {"id": "7"})]),
        (tagged('{"id": "a", "function": {"name": "tabs", "arguments": {}}}'), [("tabs", {})]),
        (tagged('{"type": "function", "name": "tabs", "arguments": {}}'), [("tabs", {})]),
    ],
)
def test_what_is_a_call_all_the_same(text, calls):
    assert calls_in(read(text, REQUEST)[0]) == calls


@pytest.mark.parametrize(
    "text",
    [
        tagged('{"name": "tabs", "arguments": {"action": "close"}, "id": "7"}'),
        tagged('{"name": "tabs", "index": 2, "arguments": {"action": "close"}}'),
        tagged('{"name": "tabs", "arguments": {}, "type": "function"}'),
        tagged('{"name": "tabs", "args": {"depth": 1}}'),
        '[TOOL_CALLS][{"name": "tabs", "index": 2}]',
        '<|tools_prefix|>[{"tabs": {"action": "close"}, "index": 2}]<|tools_suffix|>',
        "<tool_call><function=sweep><parameter=path=tmp>x</parameter></function></tool_call>",
        "<tool_call> <function=sweep> <parameter=path> tmp </parameter> </function> </tool_call>",
        "<|tool_call>call:shelves{at:8:15, 9:45}<tool_call|>",
        f"{BARE}\n{tagged(BARE)}",
        '<tide>{"port": "Oban"}</note>',
        r'[sweep(path="C:\new\dir")]',
    ],
)
def test_two_readings_give_no_call(text):
    assert read(text, REQUEST)[0].rule == "malformed"


@pytest.mark.parametrize("family", ["xml-function", "glm", "minimax", "dsml", "minimax-m3", "beam"])
def test_a_value_in_a_keys_tag_is_a_failed_attempt(family):
    assert read(RENDER[family]([("sweep", {"tmp/cache": ""})]), REQUEST)[0].failed_attempt
    assert read(RENDER[family]([("sweep", {"path": ""})]), REQUEST)[0].calls


@pytest.mark.parametrize("text", ['<result>{"a": 1}</result>', 'So:\n<tide>{"port": "a"}</tide>'])
def test_other_elements_around_json_are_plain_text(text):
    assert read(text, TAUGHT)[0].rule is None


@pytest.mark.parametrize(
    ("declared", "written", "resolves"),
    [
        ("delete_branch", "branch", False),
        ("Delete_branch", "branch", False),
        ("force_delete_branch", "delete_branch", False),
        ("mcp__git__delete_branch", "branch", False),
        ("mcp__git__delete_branch", "delete_branch", True),
        ("git.branch", "branch", True),
        ("Git_delete_branch", "delete_branch", True),
    ],
)
def test_only_a_namespace_may_be_left_out(declared, written, resolves):
    request = request_for([tool(declared)])
    assert bool(read(RENDER["hermes"]([(written, {})]), request)[0].calls) is resolves
    assert (read_name(written, request.tools, 9, "{}") is not None) is resolves


@pytest.mark.parametrize("family", sorted(UNMARKED))
@pytest.mark.parametrize("call", [("tide", {"harbour": "Oban"}), ("sweep", {"folder": "tmp"})])
def test_a_bare_call_with_wrong_keys_is_a_failed_attempt(family, call):
    text = RENDER[family]([call])
    verdict, _ = read(text, REQUEST)
    assert (verdict.rule, verdict.failed_attempt, verdict.start) == ("wrong-keys", True, 0)
    assert read(f"{text}\nThat is wrong.", REQUEST)[0].start is None
    assert read(text, replace(REQUEST, wants_json=True))[0].start is None
