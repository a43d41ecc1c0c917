"""One turn of a conversation with a tool, through each API's official SDK."""

import json
from dataclasses import dataclass

import anthropic
import ollama
import openai

from tests.fit.talk import CITY, assistant, call, result, system, tool, user
from tests.support.servers import MODEL
from tests.support.upstream import HOST

OPENING = [system("Be brief"), user("Weather in Oban?")]
WORDS = ("Be brief", "Weather in Oban?", "Forecast", "Oban", "Drizzle", "And in Paris?")


@dataclass
class Reply:
    text: str
    calls: list
    prompt_tokens: int
    thought: str = ""


def _openai(port):
    return openai.OpenAI(base_url=f"http://{HOST}:{port}/v1", api_key="none", max_retries=0)


def anthropic_client(port):
    return anthropic.Anthropic(base_url=f"http://{HOST}:{port}", api_key="none", max_retries=0)


def by_chat(port, stream):
    history = [assistant(None, call("call_1")), result("call_1", "Drizzle"), user("And in Paris?")]
    request = {"model": MODEL, "messages": OPENING + history, "tools": [tool()]}
    with _openai(port) as client:
        if stream:
            usage = {"include_usage": True}
            with client.chat.completions.stream(**request, stream_options=usage) as events:
                reply = events.get_final_completion()
        else:
            reply = client.chat.completions.create(**request)
    message = reply.choices[0].message
    calls = [(c.function.name, json.loads(c.function.arguments)) for c in message.tool_calls or []]
    assert reply.choices[0].finish_reason == ("tool_calls" if calls else "stop")
    thought = getattr(message, "reasoning_content", "")
    return Reply(message.content or "", calls, reply.usage.prompt_tokens, thought)


def by_messages(port, stream):
    use = {"type": "tool_use", "id": "toolu_1", "name": "weather", "input": {"city": "Oban"}}
    answer = {"type": "tool_result", "tool_use_id": "toolu_1", "content": "Drizzle"}
    request = {
        "model": MODEL,
        "max_tokens": 99,
        "system": "Be brief",
        "messages": [OPENING[1], assistant([use]), user([answer]), user("And in Paris?")],
        "tools": [{"name": "weather", "description": "Forecast", "input_schema": CITY}],
    }
    with anthropic_client(port) as client:
        if stream:
            with client.messages.stream(**request) as events:
                reply = events.get_final_message()
        else:
            reply = client.messages.create(**request)
    calls = [(block.name, block.input) for block in reply.content if block.type == "tool_use"]
    assert reply.stop_reason == ("tool_use" if calls else "end_turn")
    text, thought = (
        "".join(getattr(block, kind) for block in reply.content if block.type == kind)
        for kind in ("text", "thinking")
    )
    tokens = reply.usage.input_tokens + (reply.usage.cache_read_input_tokens or 0)
    return Reply(text, calls, tokens, thought)


def by_responses(port, stream):
    history = [
        {"type": "function_call", "call_id": "call_1"} | call("")["function"],
        {"type": "function_call_output", "call_id": "call_1", "output": "Drizzle"},
        user("And in Paris?"),
    ]
    tools = [{"type": "function"} | tool()["function"]]
    request = {"model": MODEL, "input": OPENING + history, "tools": tools}
    with _openai(port) as client:
        if stream:
            with client.responses.stream(**request) as events:
                reply = events.get_final_response()
        else:
            reply = client.responses.create(**request)
    assert reply.status == "completed"
    calls = [(i.name, json.loads(i.arguments)) for i in reply.output if i.type == "function_call"]
    thoughts = (item.content or item.summary for item in reply.output if item.type == "reasoning")
    thought = "".join(part.text for parts in thoughts for part in parts)
    return Reply(reply.output_text, calls, reply.usage.input_tokens, thought)


def by_ollama(port, stream):
    history = [
        assistant("", {"function": {"name": "weather", "arguments": {"city": "Oban"}}}),
        {"role": "tool", "tool_name": "weather", "content": "Drizzle"},
        user("And in Paris?"),
    ]
    client = ollama.Client(f"http://{HOST}:{port}")
    reply = client.chat(MODEL, OPENING + history, tools=[tool()], stream=stream)
    lines = list(reply) if stream else [reply]
    assert (lines[-1].done, lines[-1].done_reason) == (True, "stop")
    messages = [line.message for line in lines]
    calls = [(c.function.name, c.function.arguments) for m in messages for c in m.tool_calls or []]
    text, thought = (
        "".join(getattr(message, kind) or "" for message in messages)
        for kind in ("content", "thinking")
    )
    return Reply(text, calls, lines[-1].prompt_eval_count, thought)


CLIENTS = [by_chat, by_messages, by_responses, by_ollama]
