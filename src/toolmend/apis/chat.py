"""OpenAI's Chat Completions API."""

import copy

from toolmend.apis.api import Api, openai_error
from toolmend.apis.attempt import ending_of
from toolmend.apis.chat_stream import TEXT_FIELDS, ChatStream
from toolmend.apis.findings import Finding
from toolmend.apis.healthy import has_healthy_calls
from toolmend.apis.requests import (
    apply_choice,
    asks_for_json,
    lazy_history,
    read_fields,
    read_tools,
)
from toolmend.apis.structured import WireCall, mend_choice
from toolmend.apis.whole import WholeReply
from toolmend.repair.request import History, Request
from toolmend.repair.verdict import CONTENT, STRUCTURED, Rule, Verdict
from toolmend.wire.jsonio import Object, as_object, as_text, objects_in, text_of


def read_request(body: bytes) -> Request:
    fields = read_fields(body)
    request = Request(
        tools=read_tools(fields.tools, _read_tool),
        parallel=fields.parallel_tool_calls is not False,
        wants_json=asks_for_json(fields.response_format),
        choices=fields.n if type(fields.n) is int else 1,
        streamed=fields.stream is True,
        history=lazy_history(fields.messages, body, _read_history),
    )
    choice = fields.tool_choice
    if not isinstance(choice, dict):
        apply_choice(request, choice)
    elif choice.get("type") == "allowed_tools":
        allowed = as_object(choice.get("allowed_tools"))
        names = [_read_tool(tool)[0] for tool in objects_in(allowed.get("tools"))]
        apply_choice(request, allowed.get("mode"), names)
    elif choice.get("type") in ("none", "auto", "required"):
        apply_choice(request, choice["type"])
    else:
        apply_choice(request, "named", [_read_tool(choice)[0]])
    return request


def _read_tool(tool: Object) -> tuple[object, object]:
    if isinstance(function := tool.get("function"), dict):
        return function.get("name"), as_object(function.get("parameters"))
    return as_object(tool.get("custom")).get("name"), None


def _read_history(messages: list[Object]) -> History:
    results = [text_of(m.get("content")) for m in messages if m.get("role") in ("tool", "function")]
    calls = [call for message in messages for call in objects_in(message.get("tool_calls"))]
    return History(results, [as_text(call.get("id")) for call in calls])


def repair_whole(reply: WholeReply) -> None:
    for choice in objects_in(reply.body.get("choices")):
        message = as_object(choice.get("message"))
        if not isinstance(message.get(CONTENT), str | None):
            continue
        structured = bool(message.get("tool_calls") or message.get("function_call"))
        verdict = reply.cut_calls(
            [(field, message, field) for field in TEXT_FIELDS],
            ending_of(choice.get("finish_reason")),
            barred=Rule.STRUCTURED if structured else None,
        )
        if verdict.calls:
            calls = [WireCall(c.id, c.name, c.arguments_json).to_json() for c in verdict.calls]
            message["role"] = message.get("role") or "assistant"
            message |= {CONTENT: message.get(CONTENT) or None, "tool_calls": calls}
            choice["finish_reason"] = "tool_calls"
        elif structured and isinstance(message.get("tool_calls"), list):
            _mend(reply, choice)


def _mend(reply: WholeReply, choice: Object) -> None:
    if STRUCTURED not in reply.options.repair:
        return
    recorded = None
    if reply.record:
        recorded = {key: copy.deepcopy(choice.get(key)) for key in ("message", "finish_reason")}
    if mends := mend_choice(choice, reply.request, reply.options):
        verdict = Verdict(family=STRUCTURED, mends=tuple(sorted(mends)))
        reply.findings.append(Finding(verdict, recorded))


CHAT = Api(
    "chat",
    "/chat/completions",
    read_request,
    repair_whole,
    ChatStream,
    openai_error,
    has_healthy_calls,
)
