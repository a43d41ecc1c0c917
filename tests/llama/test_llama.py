"""A real llama-server that leaks, through the proxy, must equal one that parses its own calls."""

import contextlib
import json
from pathlib import Path

import anthropic
import openai
import pytest

from tests.support.process import proxy_process, started
from tests.support.samples import tool
from tests.support.upstream import HOST, eventually, free_port, send

pytestmark = [pytest.mark.llama, pytest.mark.parametrize("stream", [False, True])]
WEATHER = tool("get_weather", ["city", "days"], city="string", days="integer")
QUESTION = {"role": "user", "content": "What is the weather in Paris for the next 3 days?"}
CALL = ("get_weather", {"city": "Paris", "days": 3})


@contextlib.contextmanager
def llama(mode):
    port = free_port()
    with started(["sh", str(Path(__file__).with_name("run.sh")), str(port), mode], port):
        eventually(lambda: send(port, "GET", "/health").status == 200, 60)
        yield f"http://{HOST}:{port}"


@pytest.fixture(scope="module")
def urls():
    with llama("native") as native, llama("leak") as leak, proxy_process(leak) as proxy:
        yield {"native": native, "leak": leak, "proxy": f"http://{HOST}:{proxy.port}"}


def chat(url, stream, messages):
    completions = openai.OpenAI(base_url=f"{url}/v1", api_key="none").chat.completions
    request = {"model": "smol", "messages": messages, "tools": [WEATHER]}
    if not stream:
        return completions.create(**request).choices[0]
    with completions.stream(**request) as events:
        return events.get_final_completion().choices[0]


def test_chat(urls, stream):
    assert "<tool_call>" in chat(urls["leak"], stream, [QUESTION]).message.content
    for name in ("native", "proxy"):
        choice = chat(urls[name], stream, [QUESTION])
        (call,) = choice.message.tool_calls
        assert (call.function.name, json.loads(call.function.arguments)) == CALL
        assert choice.finish_reason == "tool_calls"
        result = {"role": "tool", "tool_call_id": call.id, "content": "sunny"}
        answer = chat(urls[name], stream, [QUESTION, choice.message, result])
        assert "sunny" in answer.message.content and answer.finish_reason == "stop"


def test_messages(urls, stream):
    client = anthropic.Anthropic(base_url=urls["proxy"], api_key="none")
    tools = [{"name": CALL[0], "input_schema": WEATHER["function"]["parameters"]}]

    def create(*messages):
        request = {"model": "smol", "max_tokens": 200, "messages": messages, "tools": tools}
        if not stream:
            return client.messages.create(**request)
        with client.messages.stream(**request) as events:
            return events.get_final_message()

    reply = create(QUESTION)
    use = reply.content[-1]
    assert ((use.name, use.input), reply.stop_reason) == (CALL, "tool_use")
    result = {"type": "tool_result", "tool_use_id": use.id, "content": "sunny"}
    answer = create(
        QUESTION,
        {"role": "assistant", "content": reply.content},
        {"role": "user", "content": [result]},
    )
    assert "sunny" in answer.content[0].text and answer.stop_reason == "end_turn"


def test_responses(urls, stream):
    client = openai.OpenAI(base_url=urls["proxy"] + "/v1", api_key="none")
    tools = [{"type": "function"} | WEATHER["function"]]

    def create(*items):
        reply = client.responses.create(model="smol", input=items, tools=tools, stream=stream)
        return list(reply)[-1].response if stream else reply

    reply = create(QUESTION)
    call = reply.output[-1]
    assert (call.name, json.loads(call.arguments)) == CALL
    result = {"type": "function_call_output", "call_id": call.call_id, "output": "sunny"}
    assert "sunny" in create(QUESTION, *reply.output, result).output_text
