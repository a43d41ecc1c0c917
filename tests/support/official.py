"""Ask through each API's official SDK, and give what it assembled."""

import json
from functools import cache

import anthropic
import ollama
import openai
import openai.types.chat
import openai.types.responses
from pydantic import TypeAdapter

from tests.support.upstream import HOST, PATIENCE
from tests.support.wire import Chat, Messages, Ollama, Responses, Seen, data_of


def ask_officially(port, wire, request, *, stream):
    """`request` is in the API's own form."""
    fields = {key: value for key, value in request.items() if key != "stream"}
    return _ASKERS[wire](f"http://{HOST}:{port}", fields, stream)


def validate_strictly(wire, written, *, stream):
    """Raises unless the body, or each event, is of the SDK's own type, with nothing coerced."""
    for data in data_of(written) if stream else [written]:
        if data == "[DONE]" or (wire is Messages and json.loads(data) == {"type": "ping"}):
            continue  # the SDKs skip these, and have no type for them
        _validator(wire, stream).validate_json(data, strict=True)


@cache
def _validator(wire, stream):
    chat, responses, messages = openai.types.chat, openai.types.responses, anthropic.types
    body, event = {
        Chat: (chat.ChatCompletion, chat.ChatCompletionChunk),
        Messages: (messages.Message, messages.RawMessageStreamEvent | messages.ErrorResponse),
        Responses: (responses.Response, responses.ResponseStreamEvent),
    }[wire]
    return TypeAdapter(event if stream else body)


def _openai(root):
    return openai.OpenAI(base_url=f"{root}/v1", api_key="none", max_retries=0, timeout=PATIENCE)


def _chat(root, fields, stream):
    known = {key: fields.pop(key) for key in ("model", "messages")}
    with _openai(root) as client:
        if stream:
            with client.chat.completions.stream(**known, extra_body=fields) as events:
                reply = events.get_final_completion()
        else:
            reply = client.chat.completions.create(**known, extra_body=fields)
    message, finish = reply.choices[0].message, reply.choices[0].finish_reason
    calls = message.tool_calls or []
    named = [(call.function.name, json.loads(call.function.arguments)) for call in calls]
    thought = getattr(message, "reasoning_content", "")
    ids, usage = [call.id for call in calls], reply.usage and reply.usage.model_dump()
    return Seen(message.content or "", thought, named, ids, finish, usage)


def _messages(root, fields, stream):
    known = {key: fields.pop(key) for key in ("model", "max_tokens", "messages")}
    settings = {"api_key": "none", "max_retries": 0, "timeout": PATIENCE}
    with anthropic.Anthropic(base_url=root, **settings) as client:
        if stream:
            with client.messages.stream(**known, extra_body=fields) as events:
                reply = events.get_final_message()
        else:
            reply = client.messages.create(**known, extra_body=fields)
    blocks = [block.model_dump(exclude_none=True) for block in reply.content or []]
    return Messages._seen(blocks, reply.stop_reason, reply.usage.model_dump())


def _responses(root, fields, stream):
    known = {key: fields.pop(key) for key in ("model", "input")}
    with _openai(root) as client:
        if stream:
            with client.responses.stream(**known, extra_body=fields) as events:
                done = [e.item for e in events if e.type == "response.output_item.done"]
                reply = events.get_final_response()
            # Codex reads only these, and the SDK only the last event.
            assert _function_calls(done) == _function_calls(reply.output)
        else:
            reply = client.responses.create(**known, extra_body=fields)
    parts = (part for i in reply.output if i.type == "reasoning" for part in i.content or i.summary)
    seen = Seen(reply.output_text, "".join(part.text for part in parts), finish=reply.status)
    seen.calls, seen.usage = _function_calls(reply.output), reply.usage.model_dump()
    return seen


def _function_calls(items):
    return [(i.name, json.loads(i.arguments)) for i in items if i.type == "function_call"]


def _ollama(root, fields, stream):
    reply = ollama.Client(root, timeout=PATIENCE).chat(**fields, stream=stream)
    seen = Seen()
    for part in reply if stream else [reply]:
        seen.text += part.message.content or ""
        seen.thought += part.message.thinking or ""
        calls = part.message.tool_calls or []
        seen.calls += [(call.function.name, call.function.arguments) for call in calls]
        seen.finish = part.done_reason
        seen.usage = {"input_tokens": part.prompt_eval_count, "output_tokens": part.eval_count}
    return seen


_ASKERS = {Chat: _chat, Messages: _messages, Responses: _responses, Ollama: _ollama}
