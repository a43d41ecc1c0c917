"""Mend `tool_calls` that the server did structure, but not as clients need them."""

from dataclasses import dataclass

from toolmend.repair.errors import LimitReached, Malformed
from toolmend.repair.ids import new_id
from toolmend.repair.literals import dump_json
from toolmend.repair.options import Options
from toolmend.repair.request import Request
from toolmend.repair.values import conform, read_arguments
from toolmend.wire.jsonio import Object, Unreadable, as_object, as_text, loads

FINISHED = ("stop", "tool_calls")


@dataclass(frozen=True)
class WireCall:
    """A call as Chat Completions carries it."""

    id: str
    name: str
    arguments: str

    def to_json(self) -> Object:
        function = {"name": self.name, "arguments": self.arguments}
        return {"id": self.id, "type": "function", "function": function}


def decode_arguments(arguments: str) -> Object | None:
    """The object that the text holds, if it is complete JSON."""
    try:
        value = loads(arguments.encode("utf-8", "backslashreplace"))
    except Unreadable:
        return None
    return value if isinstance(value, dict) else None


def is_function_call(call: object) -> bool:
    """Custom tools and the like have shapes of their own, which are not ours to judge."""
    if not isinstance(call, dict) or call.get("type") not in (None, "", "function"):
        return False
    function = call.get("function")
    return function is None or (
        isinstance(function, dict)
        and isinstance(function.get("name"), str | None)
        and isinstance(function.get("arguments"), str | dict | None)
    )


def final_arguments(name: str, arguments: str, request: Request, options: Options) -> str:
    """What a call's arguments should be, given that the reply was not cut off."""
    tools = request.tools
    if not arguments.strip():
        return "{}" if name in tools.names and not tools.schema(name).required else arguments
    if not options.fix_arguments:
        return arguments
    try:
        written = read_arguments(arguments, options.max_depth)
        fixed = dump_json(conform(written, tools.schema(name), options.max_depth))
    except (Malformed, LimitReached):
        return arguments
    is_healthy = fixed == dump_json(written) and decode_arguments(arguments) is not None
    return arguments if is_healthy else fixed


def needs_new_finish(finish: object, request: Request) -> bool:
    """OpenAI and vLLM answer a named choice with `stop`, so there it is no fault."""
    return not finish or (finish == "stop" and not request.named_choice)


def mend_choice(choice: Object, request: Request, options: Options) -> set[str]:
    """Mend a whole reply's choice in place, and name the faults."""
    message, finish = choice["message"], choice.get("finish_reason")
    calls = message["tool_calls"]
    if not all(is_function_call(call) and call.get("function") for call in calls):
        return set()
    mends: set[str] = set()

    def mend(holder: Object, key: str, value: object) -> None:
        if holder.get(key) != value:
            holder[key] = value
            mends.add(key)

    ids: set[str] = set()
    for call in calls:
        function = call["function"]
        given_id = as_text(call.get("id"))
        mend(call, "id", given_id if given_id and given_id not in ids else new_id())
        ids.add(call["id"])
        mend(call, "type", "function")
        name = as_text(function.get("name"))
        if resolved := request.tools.resolve_soiled(name):
            mend(function, "name", name := resolved)
        if isinstance(function.get("arguments"), dict):
            mend(function, "arguments", dump_json(function["arguments"]))
        written = as_text(function.get("arguments"))
        if finish in FINISHED or (not finish and written.strip()):
            fixed = final_arguments(name, written, request, options)
            if fixed != written:
                mend(function, "arguments", fixed)
    mend(message, "role", message.get("role") or "assistant")
    if needs_new_finish(finish, request) and all(
        decode_arguments(call.arguments) is not None for call in calls_of(message)
    ):
        mend(choice, "finish_reason", "tool_calls")
    return mends


def calls_of(message: Object) -> list[WireCall]:
    calls = message.get("tool_calls")
    found = []
    for call in filter(is_function_call, calls if isinstance(calls, list) else []):
        function = as_object(call.get("function"))
        name, arguments = (as_text(function.get(key)) for key in ("name", "arguments"))
        found.append(WireCall(as_text(call.get("id")), name, arguments))
    return found
