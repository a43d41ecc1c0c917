"""Every example in docs/repair-rules.md gives the result that stands beside it."""

import re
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
        tool("sea_chart", ["area"], area="string"),
    ]
)
TABLES = re.findall(r"^\| Reply(.*)\n.*\n((?:\|.*\n)+)", PAGE, re.MULTILINE)
EXAMPLES = [
    (*row[2:-2].split(" | ")[:2], "with the option" in heading)
    for heading, rows in TABLES
    for row in rows.splitlines()
]


def test_the_examples_are_found():
    assert len(EXAMPLES) > 25 and f"`{CALL}`" in PAGE


@pytest.mark.parametrize(("reply", "result", "anywhere"), EXAMPLES)
def test_example(reply, result, anywhere):
    text = re.sub(r"\bCALL\b", CALL, reply.strip("`").replace("⏎", "\n"))
    verdict, _ = read(text, REQUEST, Options(repair_anywhere=anywhere))
    calls = " ".join(f"`{call.name} {call.arguments_json}`" for call in verdict.calls)
    assert (calls or f"`{verdict.rule}`") == result
