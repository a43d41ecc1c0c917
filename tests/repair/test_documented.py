"""Every example in docs/repair-rules.md gives the result that stands beside it."""

import re
from dataclasses import replace
from pathlib import Path

import pytest

from tests.support.samples import tool
from tests.support.text import read, request_for
from toolmend import Options

PAGE = (Path(__file__).parents[2] / "docs/repair-rules.md").read_text("utf-8")
CALL = '<tool_call>{"name": "sh", "arguments": {"line": "ls"}}</tool_call>'
REQUEST = request_for(
    [
        tool("sh", ["line"], line="string"),
        tool("put", ["file", "text"], file="string", text="string"),
        tool("argv", ["words"], words="array"),
        tool("sea__chart", ["area"], area="string"),
    ]
)
TABLES = re.findall(r"^\| Reply(.*)\n.*\n((?:\|.*\n)+)", PAGE, re.MULTILINE)
EXAMPLES = [
    (*row[2:-2].split(" | ")[:2], heading) for heading, rows in TABLES for row in rows.splitlines()
]


def test_the_examples_are_found():
    assert len(EXAMPLES) > 25 and f"`{CALL}`" in PAGE


@pytest.mark.parametrize(("reply", "result", "heading"), EXAMPLES)
def test_example(reply, result, heading):
    text = re.sub(r"\bCALL\b", CALL, reply.strip("`").replace("⏎", "\n"))
    request = replace(REQUEST, taught_tags="under that prompt" in heading)
    verdict, _ = read(text, request, Options(repair_anywhere="with the option" in heading))
    calls = " ".join(f"`{call.name} {call.arguments_json}`" for call in verdict.calls)
    assert (calls or f"`{verdict.rule}`") == result
