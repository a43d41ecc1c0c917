"""Replies recorded from a real llama-server, through the proxy, into the official SDKs."""

import json
from pathlib import Path

import anthropic
import openai
import pytest

from tests.support.samples import LEAK, OBAN, REQUEST
from tests.support.upstream import HOST, play_capture, says, send
from tests.support.wire import Responses, encode, typed_events

CAPTURES = Path(__file__).parents[1] / "llama" / "captures"
REQUESTS = json.loads((CAPTURES / "requests.json").read_text())
WEATHER = [("get_weather", {"city": "Paris", "days": 3})]


def play(upstream, name):
    """Serve a capture. Returns its body, and the request without its `stream` flag."""
    _, body = play_capture(upstream, CAPTURES / f"{name}.http")
    request = REQUESTS[name]["body"]
    return body, {k: v for k, v in request.items() if k != "stream"} if "leak" in name else request


def openai_client(port):
    return openai.OpenAI(base_url=f"http://{HOST}:{port}/v1", api_key="none", max_retries=0)


def function_calls(output):
    return [(i.name, json.loads(i.arguments)) for i in output if i.type == "function_call"]


@pytest.mark.parametrize("name", [name for name in REQUESTS if "leak" not in name])
def test_healthy_and_cut_off_replies_pass_byte_for_byte(upstream, proxy, name):
    body, request = play(upstream, name)
    assert send(proxy(fit="off"), "POST", REQUESTS[name]["path"], encode(request)).read() == body


@pytest.mark.parametrize("name", [name for name in REQUESTS if "error" not in name])
def test_with_retries_each_costs_one_request(upstream, proxy, name):
    play(upstream, name)
    send(proxy(retries=2), "POST", REQUESTS[name]["path"], encode(REQUESTS[name]["body"])).read()
    assert len(upstream.requests) == 1


@pytest.mark.parametrize("mode", ["", "-stream"])
def test_chat(upstream, proxy, mode):
    _, request = play(upstream, "chat-leak" + mode)
    completions = openai_client(proxy()).chat.completions
    if mode:
        with completions.stream(**request) as stream:
            reply = stream.get_final_completion()
    else:
        reply = completions.create(**request)
    choice = reply.choices[0]
    calls = [(c.function.name, json.loads(c.function.arguments)) for c in choice.message.tool_calls]
    assert (calls, choice.finish_reason, reply.usage.completion_tokens) == (
        WEATHER,
        "tool_calls",
        54,
    )
    assert choice.message.content == ("Let me check.\n\n" if mode else None)


@pytest.mark.parametrize("mode", ["", "-stream"])
def test_messages(upstream, proxy, mode):
    _, request = play(upstream, "messages-leak" + mode)
    client = anthropic.Anthropic(base_url=f"http://{HOST}:{proxy()}", api_key="none", max_retries=0)
    if mode:
        with client.messages.stream(**request) as stream:
            reply = stream.get_final_message()
    else:
        reply = client.messages.create(**request)
    *lead, use = reply.content
    assert ([(use.name, use.input)], reply.stop_reason) == (WEATHER, "tool_use")
    assert [block.text for block in lead] == ["Let me check.\n\n"] * bool(mode)


def test_responses(upstream, proxy):
    port = proxy()
    responses = openai_client(port).responses
    assert function_calls(responses.create(**play(upstream, "responses-leak")[1]).output) == WEATHER
    _, request = play(upstream, "responses-leak-stream")
    events = list(responses.create(**request, stream=True))
    done = [event.item for event in events if event.type == "response.output_item.done"]
    assert function_calls(done) == function_calls(events[-1].response.output) == WEATHER
    body = send(port, "POST", Responses.path, encode(request | {"stream": True})).read()
    assert b"<" not in body
    added = typed_events(body)[-5:-1]
    assert [
        (e["output_index"], e["sequence_number"] - added[0]["sequence_number"]) for e in added
    ] == [(1, n) for n in range(4)]
    assert len({event.get("item_id") or event["item"]["id"] for event in added}) == 1


def test_the_responses_stream_helper_with_a_server_that_sends_indexes(upstream, proxy):
    upstream.scripts = [says("So: " + LEAK, Responses)]
    with openai_client(proxy()).responses.stream(**Responses.request(REQUEST)) as stream:
        reply = stream.get_final_response()
    assert (reply.output_text, function_calls(reply.output)) == ("So: ", [OBAN])
