"""One turn of a conversation with a tool, in each API."""

from tests.fit.talk import CITY, assistant, call, result, system, tool, user
from tests.support.official import ask_officially
from tests.support.servers import MODEL
from tests.support.wire import Chat, Messages, Ollama, Responses

WORDS = ("Be brief", "Weather in Oban?", "Forecast", "Oban", "Drizzle", "And in Paris?")
_SYSTEM, _FIRST, _LAST = system("Be brief"), user("Weather in Oban?"), user("And in Paris?")
_OBAN = {"city": "Oban"}

_REQUESTS = {
    Chat: {
        "messages": [_SYSTEM, _FIRST, assistant(None, call("c")), result("c", "Drizzle"), _LAST],
        "tools": [tool()],
    },
    Messages: {
        "max_tokens": 99,
        "system": "Be brief",
        "messages": [
            _FIRST,
            assistant([{"type": "tool_use", "id": "c", "name": "weather", "input": _OBAN}]),
            user([{"type": "tool_result", "tool_use_id": "c", "content": "Drizzle"}]),
            _LAST,
        ],
        "tools": [{"name": "weather", "description": "Forecast", "input_schema": CITY}],
    },
    Responses: {
        "input": [
            _SYSTEM,
            _FIRST,
            {"type": "function_call", "call_id": "c"} | call("c")["function"],
            {"type": "function_call_output", "call_id": "c", "output": "Drizzle"},
            _LAST,
        ],
        "tools": [{"type": "function"} | tool()["function"]],
    },
    Ollama: {
        "messages": [
            _SYSTEM,
            _FIRST,
            assistant("", {"function": {"name": "weather", "arguments": _OBAN}}),
            {"role": "tool", "tool_name": "weather", "content": "Drizzle"},
            _LAST,
        ],
        "tools": [tool()],
    },
}


def take_turn(port, wire, stream):
    usage = {"stream_options": {"include_usage": True}} if stream and wire is Chat else {}
    return ask_officially(port, wire, _REQUESTS[wire] | usage | {"model": MODEL}, stream=stream)
