"""The shapes of the requests that real clients send, with texts and tools of our own.

Like every probe's request, they are written as for Chat Completions, and `Dialect.write` puts
them into the client's API.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from toolmend.check.judging.judge import Wanted
from toolmend.check.judging.strict_json import Json
from toolmend.check.probes import kit
from toolmend.check.probes.counting import CONTROL, place
from toolmend.launch.agents import KNOWN_CLIENTS
from toolmend.launch.agents.definition import Client, RequestStyle

FUNCTION_TOOLS, NAMESPACE_TOOLS, CUSTOM_TOOLS = TOOL_PLACES = (
    "function tools",
    "namespace tools",
    "custom tools",
)
LEAD = "the text beside a call"


@dataclass(frozen=True)
class ClientProfile:
    known: Client
    apis: tuple[str, ...]  # the first is the default
    opening: list[Json]
    tools: list[Json]
    fields: Json = field(default_factory=dict)
    query: str = ""
    # Tools that the client declares only for some models.
    occasional_tools: list[Json] = field(default_factory=list)
    failed_result_fields: Json = field(default_factory=dict)

    @property
    def title(self) -> str:
        return self.known.title

    def first_turn(self) -> Json:
        request = kit.request(self.opening, self.tools, **self.fields)
        return request if self.tools else {"messages": request["messages"]}

    def later_turns(self) -> dict[str, Json]:
        """By their names. Some templates lose the instructions only when a result comes last."""
        if self.tools:
            return {
                "turn with parallel results": self.parallel_results(),
                "interrupted turn": self.interrupted_turn(),
            }
        answer = kit.assistant(place("earlier answers", "I will read the lists."))
        result = kit.user(place("the output of a command", "Four birches"))
        return {"later turn": {"messages": [*self.opening, answer, result]}}

    def parallel_results(self) -> Json:
        # Nine letters and digits, which is all that the strictest templates take.
        calls = {
            "Hq3Lm8Zt1": Wanted("read_file", {"path": place("past calls", "north.txt")}),
            "Vd5Kc2Rb7": Wanted(
                "read_file", {"path": place("a second parallel call", "south.txt")}
            ),
        }
        lead = place(LEAD, "I will read both.")
        messages = [
            *self.opening,
            kit.assistant_calls(calls, content=lead, reasoning_content="There are two lists."),
            kit.tool_result("Hq3Lm8Zt1", place("tool results", "Four birches")),
            kit.tool_result("Vd5Kc2Rb7", place("a second parallel result", "Nine cedars")),
        ]
        return self.first_turn() | {"messages": messages}

    def interrupted_turn(self) -> Json:
        result = place("a result that the user's words follow", "Stopped by the user.")
        messages = [
            *self.parallel_results()["messages"],
            kit.assistant_calls(
                {"Xw9Pn4Gs6": Wanted("read_file", {"path": "east.txt"})}, content=""
            ),
            kit.tool_result("Xw9Pn4Gs6", result) | self.failed_result_fields,
            kit.user(place("the user's words after a result", "Leave that, and sum up.")),
        ]
        return self.first_turn() | {"messages": messages}


def _message(role: str, *texts: str, **last_part: Json) -> Json:
    parts: list[Json] = [{"type": "text", "text": text} for text in texts]
    parts[-1] |= last_part
    return {"role": role, "content": parts}


def _with_schema_version(tool: Json) -> Json:
    version = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    function = tool["function"]
    return tool | {"function": function | {"parameters": version | function["parameters"]}}


_TASK = place(CONTROL, "How many trees do the lists name?")
_INSTRUCTIONS = place("the instructions", "You look after the files of a tree nursery.")
_RULES = place("the second part of the instructions", "Change no file unless you are asked to.")
_SURROUNDINGS = place("the text before the user's task", "The folder holds three lists.")
_READ_FILE = kit.tool(
    "read_file",
    place(FUNCTION_TOOLS, "Returns the text of a file."),
    path={"type": "string", "description": "Where the file is."},
)
# Schemas that are generated from JavaScript types bound every integer like this.
_SAFE_INTEGER = 2**53 - 1
_PAUSE = kit.tool(
    "pause",
    "Waits for a while.",
    seconds={
        "type": "integer",
        "minimum": -_SAFE_INTEGER,
        "exclusiveMinimum": 0,
        "maximum": _SAFE_INTEGER,
    },
)
_ADD_ENTRY = kit.tool("add_entry", place(NAMESPACE_TOOLS, "Adds to the diary."), text="string")

_STYLES: dict[RequestStyle, Callable[[Client], ClientProfile]] = {
    RequestStyle.CLAUDE_CODE: partial(
        ClientProfile,
        apis=("messages",),
        query="?beta=true",
        opening=[
            _message("system", _INSTRUCTIONS, _RULES, cache_control={"type": "ephemeral"}),
            _message("user", _SURROUNDINGS, _TASK),
            {"role": "system", "content": place("a later system message", "It is spring.")},
        ],
        tools=[_with_schema_version(_READ_FILE), _with_schema_version(_PAUSE)],
        fields={
            "metadata": {"user_id": "toolmend"},
            "thinking": {"type": "adaptive", "display": "omitted"},
            "context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
            "output_config": {"effort": "high"},
        },
        failed_result_fields={"is_error": True},
    ),
    RequestStyle.CODEX: partial(
        ClientProfile,
        apis=("responses",),
        opening=[
            _message("developer", _INSTRUCTIONS),
            _message("developer", _RULES, "Ask before you delete one."),
            _message("user", _SURROUNDINGS),
            _message("user", _TASK),
        ],
        tools=[
            _READ_FILE,
            {
                "type": "namespace",
                "name": "diary",
                "description": "A diary.",
                "tools": [_ADD_ENTRY],
            },
            {"type": "web_search", "external_web_access": False},
        ],
        occasional_tools=[
            {
                "type": "custom",
                "name": "patch_file",
                "description": place(CUSTOM_TOOLS, "Changes a file."),
                "format": {"type": "grammar", "syntax": "lark", "definition": "start: /(.|\\n)+/"},
            }
        ],
        fields={
            "tool_choice": "auto",
            "parallel_tool_calls": True,
            "reasoning": {"summary": "auto"},
            "include": ["reasoning.encrypted_content"],
            "prompt_cache_key": "toolmend",
        },
    ),
    RequestStyle.CHAT: partial(
        ClientProfile,
        apis=("chat",),
        opening=[{"role": "system", "content": _INSTRUCTIONS}, kit.user(_TASK)],
        tools=[_with_schema_version(_READ_FILE), _with_schema_version(_PAUSE)],
        fields={"tool_choice": "auto"},
    ),
    RequestStyle.WITHOUT_TOOLS: partial(
        ClientProfile,
        apis=("chat",),
        opening=[{"role": "system", "content": _INSTRUCTIONS}, kit.user(_TASK)],
        tools=[],
    ),
    RequestStyle.OPEN_WEBUI: partial(
        ClientProfile,
        apis=("chat", "ollama"),
        opening=[
            kit.user(_SURROUNDINGS),
            kit.assistant(place("earlier answers", "What shall I do with them?")),
            kit.user(_TASK),
        ],
        tools=[_READ_FILE],
    ),
}
CLIENTS = {name: _STYLES[client.style](client) for name, client in KNOWN_CLIENTS.items()}
