"""Tools, texts and cases that many tests share."""

import json
import random
from pathlib import Path

CASE_FILES = sorted((Path(__file__).parents[1] / "cases").glob("*.jsonl"))
CASES = [json.loads(line) for path in CASE_FILES for line in path.read_bytes().splitlines()]
TEXT_CASES = [case for case in CASES if "content" in case["upstream"]]


def tool(name, required=(), **types):
    properties = {k: {"type": v} if isinstance(v, str | list) else v for k, v in types.items()}
    schema = {"type": "object", "properties": properties, "required": list(required)}
    return {"type": "function", "function": {"name": name, "parameters": schema}}


TOOLS = [
    tool("tide", ["port"], port="string", days="integer"),
    tool("note", ["body"], title="string", body="string"),
    tool("shelves"),
]
REQUEST = {"model": "m", "messages": [{"role": "user", "content": "Go on."}], "tools": TOOLS}
LEAK = (
    "<tool_call>\n<function=tide>\n<parameter=port>\nOban\n</parameter>\n</function>\n</tool_call>"
)
OBAN = ("tide", {"port": "Oban"})


def canonical(value):
    """Text that is equal only when values and JSON types are."""
    return json.dumps(value, sort_keys=True)


def cut(text, size, seed=0):
    """`text` in pieces of `size`, or of random sizes if that is 0."""
    rng, start, pieces = random.Random(seed), 0, []
    while start < len(text):
        step = size or rng.randint(1, 9)
        pieces.append(text[start : start + step])
        start += step
    return pieces
