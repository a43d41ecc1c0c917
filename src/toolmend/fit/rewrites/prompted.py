"""Tools and the choice among them, said in the prompt for a server that has no field for them."""

from toolmend.fit.rewrites.schemas import schema_for_grammar
from toolmend.repair.formats.table import TAUGHT_RESULT
from toolmend.wire.chat.content import (
    SYSTEM_ROLES,
    automatic_note,
    function_of,
    joined,
    only,
    said,
    schema_format,
    stop_strings,
    without,
)
from toolmend.wire.chat.request import read_tool_choice
from toolmend.wire.jsonio import Object, as_object, as_text, json_text, objects_in

CHOICE_FIELDS = ("tool_choice", "parallel_tool_calls")
_MOST_STOPS = 4  # of OpenAI's API, and of the servers that follow it

# Small changes move a small model's score, so try any with `make bench-model`. Such a model leaves
# out tags that the sentence does not name, and repeats what is said after the example.
_INSTRUCTIONS = """\
# Tools

You can call these tools. Each line gives a tool's name, what it does, and a JSON Schema of its \
arguments.

<tools>
{tools}
</tools>

If no tool fits the request, answer in plain text. Otherwise make {how_many}. Write each call as a \
JSON object inside <tool_call></tool_call> tags:
<tool_call>
{{"name": <tool name>, "arguments": <arguments object>}}
</tool_call>"""
_SEVERAL = "as many calls as it needs"
_ONE = "one call at a time"
_ONLY_A_CALL = (
    "This request takes only a call to {} as its reply, written as a JSON object and nothing else: "
    '{{"name": the tool\'s name, "arguments": its arguments}}'
)
_NO_CALL = "Do not call a tool: this request allows only an answer in plain text."


def _functions(request: Object) -> list[Object]:
    return list(filter(None, map(function_of, objects_in(request.get("tools")))))


def _as_listed(function: Object) -> Object:
    """`parameters` has the keys that a call has, and the rest of the schema stands beside it.

    Shown `{"type": "object", …}` there, a small model begins its own arguments with "type".
    """
    listed = only(function, "name", "description", "parameters")
    schema = as_object(listed.get("parameters"))
    properties, rest = schema.get("properties"), without(schema, "type", "properties")
    has_clash = not rest.keys().isdisjoint(("name", "description", "parameters"))
    if schema.get("type") != "object" or not isinstance(properties, dict) or has_clash:
        return listed
    return listed | {"parameters": properties, "required": []} | rest


def describe_tools(request: Object) -> Object:
    """At the end of the first system message, where no later turn moves them."""
    if not (functions := _functions(request)):
        return request
    lines = (json_text(_as_listed(each)) for each in functions)
    how_many = _ONE if request.get("parallel_tool_calls") is False else _SEVERAL
    text = _INSTRUCTIONS.format(tools="\n".join(lines), how_many=how_many)
    request = _stopping_at_results(request)
    messages = request["messages"]
    if messages and messages[0].get("role") in SYSTEM_ROLES:
        first = messages[0] | {"content": joined([messages[0].get("content"), text])}
        return request | {"messages": [first, *messages[1:]]}
    return request | {"messages": [said("system", text), *messages]}


def _stopping_at_results(request: Object) -> Object:
    """A model that knows the tag may go on after its call, and invent the result."""
    stops = stop_strings(request)
    # A client that sends more than the limit has a server without one.
    if TAUGHT_RESULT in stops or len(stops) == _MOST_STOPS:
        return request
    return request | {"stop": [*stops, TAUGHT_RESULT]}


def remove_tools(request: Object) -> Object:
    return without(request, "tools", *CHOICE_FIELDS)


def _read_choice(request: Object) -> tuple[str, list[Object]]:
    """The mode (none, auto or required), and the functions that the choice allows."""
    choice, functions = request.get("tool_choice"), _functions(request)
    mode, names = read_tool_choice(choice)
    allowed = [each for each in functions if names is None or as_text(each.get("name")) in names]
    return "required" if mode == "named" else mode, allowed


def choice_in_words(request: Object) -> Object:
    mode, allowed = _read_choice(request)
    if mode == "required" and allowed:
        which = f"the tool {allowed[0].get('name')}" if len(allowed) == 1 else "one of the tools"
        request = _ending_with(request, _ONLY_A_CALL.format(which))
    elif mode == "none" and allowed:
        request = _ending_with(request, _NO_CALL)
    return without(request, "tool_choice")


def _ending_with(request: Object, text: str) -> Object:
    """Adds no turn where it can be helped, so that the roles stay as the template took them."""
    messages, note = request["messages"], automatic_note(text)
    if not messages or messages[-1].get("role") not in ("user", "tool"):
        return request | {"messages": [*messages, said("user", note)]}
    last = messages[-1] | {"content": joined([messages[-1].get("content"), note])}
    return request | {"messages": [*messages[:-1], last]}


def force_call(request: Object) -> Object:
    """Narrows a free choice to a call."""
    mode, allowed = _read_choice(request)
    if mode != "auto" or not allowed:
        return request
    entries = [{"type": "function", "function": only(each, "name")} for each in allowed]
    choice = {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": entries}}
    return request | {"tool_choice": choice}


def call_schema(request: Object) -> Object:
    """Servers that ignore a forced choice do hold the output to a response format."""
    mode, allowed = _read_choice(request)
    if mode != "required" or not allowed:
        return request
    calls = [
        {
            "type": "object",
            "properties": {
                "name": {"const": function.get("name")},
                "arguments": schema_for_grammar(as_object(function.get("parameters"))),
            },
            "required": ["name", "arguments"],
            "additionalProperties": False,
        }
        for function in allowed
    ]
    schema = calls[0] if len(calls) == 1 else {"anyOf": calls}
    return request | {"response_format": schema_format("tool_call", schema)}
