"""The parts that probes are made of: tools, prompts and fresh values."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any

from toolmend.check.judging.judge import Wanted
from toolmend.check.judging.strict_json import Json
from toolmend.check.trial import Trial

WHOLE, STREAMED, BOTH_MODES = (False,), (True,), (False, True)

# Plain words, which even a small model copies reliably.
_WORD_LIST = """
    amber apple basket birch bridge candle canyon castle cedar cherry cloud copper coral desert
    eagle ember falcon field forest garden glass harbor honey island jungle lemon maple marble
    meadow mirror ocean olive orange paper pearl pepper piano planet rabbit river rocket saddle
    silver spring stone summer tiger timber valley velvet violet walnut willow window winter zebra
"""
WORDS = _WORD_LIST.split()


@dataclass(frozen=True)
class Probe:
    id: str
    description: str
    run: Callable[[Trial], object]
    modes: tuple[bool, ...] = BOTH_MODES
    # Probes of one pair send the same request, one whole and one streamed.
    pair: str | None = None


def tool(name: str, description: str, **properties: Any) -> Json:
    """A tool that requires all its parameters. Each is given as a schema or a type's name."""
    function = {"name": name, "description": description, "parameters": record(**properties)}
    return {"type": "function", "function": function}


def record(**properties: Any) -> Json:
    return {
        "type": "object",
        "properties": {k: {"type": v} if isinstance(v, str) else v for k, v in properties.items()},
        "required": list(properties),
        "additionalProperties": False,
    }


def name_of(declared: Json) -> str:
    return str(declared["function"]["name"])


ECHO = tool(
    "echo",
    "Prints the given text, and returns a receipt code.",
    text={"type": "string", "description": "The text to be echoed."},
)


def fresh(random: Random) -> str:
    """A value that no cache or earlier run can supply, such as `maple-river-4821`."""
    return "-".join([*random.sample(WORDS, 2), str(random.randrange(1000, 10000))])


def fresh_receipt(random: Random) -> str:
    return f"RECEIPT-{random.getrandbits(32):08X}"


def fresh_echo(trial: Trial) -> Wanted:
    return Wanted("echo", {"text": fresh(trial.random)})


def lines_of_words(random: Random, size: int) -> str:
    """Numbered lines, together `size` characters or a little more."""
    lines: list[str] = []
    while size > 0:
        lines.append(f"Line {len(lines) + 1}: {' '.join(random.choices(WORDS, k=12))}.")
        size -= len(lines[-1]) + 1
    return "\n".join(lines)


def instruction(wanted: Wanted) -> str:
    arguments = json.dumps(wanted.arguments, ensure_ascii=False)
    return f"Call the tool {wanted.name} with exactly these arguments: {arguments}"


def user(text: str) -> Json:
    return {"role": "user", "content": text}


def assistant(text: str) -> Json:
    return {"role": "assistant", "content": text}


# Without a practice turn, small models answer a tool's result with another call.
RECEIPT_PRACTICE = (
    user("Whenever you get a receipt code, answer with that code alone."),
    assistant("Understood."),
    user("RECEIPT-50C1E6D4"),
    assistant("RECEIPT-50C1E6D4"),
)


def assistant_calls(calls: dict[str, Wanted], **fields: Any) -> Json:
    """An earlier assistant turn that made the calls, which are keyed by id."""
    entries = [
        {
            "id": call_id,
            "type": "function",
            "function": {"name": call.name, "arguments": json.dumps(call.arguments)},
        }
        for call_id, call in calls.items()
    ]
    return {"role": "assistant", "content": None, **fields, "tool_calls": entries}


def tool_result(call_id: str, text: str) -> Json:
    return {"role": "tool", "tool_call_id": call_id, "content": text}


def request(prompt: str | Sequence[Json], tools: Sequence[Json], **fields: Any) -> Json:
    messages = [user(prompt)] if isinstance(prompt, str) else list(prompt)
    return {"messages": messages, "tools": list(tools), **fields}


def auto(prompt: str | Sequence[Json], tools: Sequence[Json], **fields: Any) -> Json:
    """A request under `auto`. Forcing a call would bypass the parser of some servers."""
    return request(prompt, tools, tool_choice="auto", **fields)


def calls_expected(*calls: Wanted) -> Json:
    """What the report shows beside the reply."""
    return {"calls": [call._asdict() for call in calls], "finish_reason": "tool_calls"}


def text_expected(text: str) -> Json:
    return {"content": text, "calls": [], "finish_reason": "stop"}
