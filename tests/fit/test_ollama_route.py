"""A request of any API on Ollama's `/api/chat`, and the reply in the client's own API."""

import json
import re

import pytest

from tests.fit.talk import CITY, IMAGE, assistant, call, chat, fitted, result, text, tool, user
from tests.support.servers import ollama_server
from tests.support.upstream import send
from tests.support.wire import EVENT_WIRES, Chat, Messages, Ollama, Responses, data_of, encode
from toolmend import Options
from toolmend.repair.verdict import Ending
from toolmend.reply.handling import Handling
from toolmend.reply.translated import TranslatedStream
from toolmend.reply.whole import repair_body
from toolmend.wire.events import Turn
from toolmend.wire.ollama import OLLAMA
from toolmend.wire.ollama.from_chat import for_ollama_route, needs_chat_route
from toolmend.wire.registry import APIS

HI = user("Hi")
DEFAULTS = {"temperature": 1.0, "top_p": 1.0}
SCHEMA = {"type": "json_schema", "json_schema": {"name": "n", "schema": CITY}}
every_api = pytest.mark.parametrize("wire", EVENT_WIRES, ids=lambda wire: wire.name)
both_ways = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


def test_a_conversation():
    request = chat(
        {"role": "developer", "content": [text("Be"), text("brief")]},
        user([text("Look"), IMAGE, {"type": "image_url", "image_url": "data:;base64,BBBB"}]),
        assistant(None, call("a"), call("b", "", "time")) | {"reasoning_content": "Hm"},
        result("b", [text("Noon"), IMAGE]),
        result("a", "Rain"),
        assistant("Again", call("a", "{cut", "tide")),
        result("a", "Low"),
        tools=[tool()],
    )
    sent = for_ollama_route(request)
    assert not needs_chat_route(request) and sent["tools"] == [tool()]
    weather = {"id": "a", "function": {"name": "weather", "arguments": {"city": "Oban"}}}
    time = {"id": "b", "function": {"name": "time", "arguments": {}}}
    tide = {"id": "a", "function": {"name": "tide", "arguments": {"invalid_arguments": "{cut"}}}
    assert sent["messages"] == [
        {"role": "system", "content": "Be\n\nbrief"},
        user("Look") | {"images": ["AAAA", "BBBB"]},
        assistant("", weather, time) | {"thinking": "Hm"},
        result("b", "Noon") | {"tool_name": "time", "images": ["AAAA"]},
        result("a", "Rain") | {"tool_name": "weather"},
        assistant("Again", tide),
        result("a", "Low") | {"tool_name": "tide"},
    ]


@pytest.mark.parametrize(
    ("given", "fields", "options"),
    [
        ({"stream": True, "stream_options": {}, "user": "u", "n": 1}, {"stream": True}, {}),
        ({"temperature": 0, "top_p": None, "seed": 0}, {}, {"temperature": 0, "seed": 0}),
        ({"top_k": 5, "repetition_penalty": 1.1}, {}, {"top_k": 5, "repeat_penalty": 1.1}),
        ({"max_tokens": 9}, {}, {"num_predict": 9}),
        ({"max_tokens": 9, "max_completion_tokens": 8}, {}, {"num_predict": 8}),
        ({"stop": "END"}, {}, {"stop": ["END"]}),
        ({"reasoning_effort": "none"}, {"think": False}, {}),
        ({"reasoning": {"effort": "low"}}, {"think": "low"}, {}),
        ({"chat_template_kwargs": {"enable_thinking": False}}, {"think": False}, {}),
        ({"chat_template_kwargs": {"enable_thinking": True}}, {}, {}),
        ({"response_format": {"type": "json_object"}}, {"format": "json"}, {}),
        ({"response_format": SCHEMA}, {"format": CITY}, {}),
        ({"response_format": {"type": "text"}, "options": {"num_ctx": 9}}, {}, {}),
    ],
)
def test_fields(given, fields, options):
    expected = chat(HI, stream=False, options=DEFAULTS | options) | fields
    assert for_ollama_route(chat(HI, **given)) == expected
    assert not needs_chat_route(chat(HI, **given))


@pytest.mark.parametrize(
    "given",
    [
        {"n": 2},
        {"logprobs": True},
        {"temperature": "hot"},
        {"stop": [1]},
        {"response_format": {"type": "structural_tag"}},
        {"tools": [{"type": "custom", "custom": {"name": "patch"}}]},
        {"functions": [tool()["function"]]},
        {"messages": [user([IMAGE | {"image_url": {"url": "https://example.invalid/a.png"}}])]},
        {"messages": [user([IMAGE | {"image_url": {"url": "data:image/svg+xml,<svg/>"}}])]},
        {"messages": [user([{"type": "input_audio", "input_audio": {"data": "AAAA"}}])]},
        {"messages": [HI, assistant("", {"id": "a", "type": "custom", "custom": {}})]},
        {"messages": [HI, {"role": "function", "name": "f", "content": "1"}]},
    ],
)
def test_what_stays_on_its_route(given):
    assert needs_chat_route(chat(HI) | given)


def in_clients_api(wire, request, reply, stream):
    """What a client assembles from Ollama's reply."""
    api, handling = APIS[wire.name], Handling(Options(fix_arguments=True, keep_lead=True))
    facts = api.read_request(encode(request | {"stream_options": {"include_usage": True}}))
    writer = api.writer(facts)
    if not stream:
        turn = repair_body(OLLAMA, reply, facts, handling).outcome.turn()
        return wire.read_whole(encode(writer.body(turn)))
    translator = TranslatedStream(OLLAMA, facts, handling, api, writer)
    out = b"".join(map(translator.feed, reply.splitlines(keepends=True)))
    out += translator.close(Ending.CLEAN)
    return wire.read_stream(re.sub(rb"chatcmpl-\w+", b"c1", out))  # the id that the reader knows


@every_api
def test_calls_without_ids_get_new_ones_in_every_turn(wire):
    calls = [{"function": {"name": "weather", "arguments": {"city": "Oban"}}}] * 2
    reply, request = Ollama.line({"tool_calls": calls}, "stop"), own(wire, chat(HI, tools=[tool()]))
    turns = [in_clients_api(wire, request, reply, stream) for stream in (False, True)]
    assert len({call_id for seen in turns for call_id in seen.ids}) == 4


def test_a_chat_client_finds_the_thinking_under_either_name():
    writer = APIS["chat"].writer(APIS["chat"].read_request(b"{}"))
    message = writer.body(Turn(reasoning="Hm"))["choices"][0]["message"]
    delta = json.loads(data_of(writer.text("reasoning", "Hm"))[0])["choices"][0]["delta"]
    assert all(m["reasoning"] == m["reasoning_content"] == "Hm" for m in (message, delta))


# The real Ollama

CALL = '<tool_call>\n{"name": "weather", "arguments": {"city": "Oban"}}\n</tool_call>'
WORDS = "Quite sunny today, STOP and then rain."
THINKING = '''TEMPLATE """{{ .Tools }} think={{ .Think }},{{ .ThinkLevel }}
{{ range .Messages }}{{ .Role }} {{ .ToolName }}: {{ if .Thinking }}<think>{{ .Thinking }}</think>
{{- end }}{{ .Content }}{{ if .ToolCalls }}<tool_call>
{{ range .ToolCalls }}{"name": "{{ .Function.Name }}", "arguments": {{ .Function.Arguments }}}
{{ end }}</tool_call>{{ end }}
{{ end }}assistant:
"""'''
AGENT = chat(
    {"role": "system", "content": "w_system"},
    user([text("w_one"), text("w_two")]),
    assistant("w_lead", call("a", '{"city": "w_city"}')) | {"reasoning": "w_thought"},
    result("a", "w_rain"),
    tools=[tool(description="w_about")],
    model="caller",
)


@pytest.fixture(scope="module")
def ollama():
    with ollama_server() as server:
        server.create("caller", f"<think>Hm, let me see</think>I will look.{CALL}", THINKING)
        server.create("plain", WORDS)
        # So hot that only a temperature or a `top_p` from elsewhere keeps it to its text.
        server.create(
            "hot", WORDS, "PARAMETER temperature 9999\nPARAMETER top_p 1\nPARAMETER seed 1"
        )
        server.create("narrow", WORDS, "PARAMETER top_p 0.0001\nPARAMETER seed 1")
        yield server


def own(wire, request, **fields):
    limit = {"max_output_tokens" if wire is Responses else "max_tokens": 40}
    return APIS[wire.name].from_chat(request) | {"model": request["model"]} | limit | fields


def post(server, path, body):
    with send(server.port, "POST", path, encode(body)) as reply:
        answer = reply.read()
        assert reply.status == 200, answer
        return answer


def routed(wire, request):
    in_chat = request if wire is Chat else fitted(request, "via-chat", api=wire.name)
    assert not needs_chat_route(in_chat)
    return for_ollama_route(in_chat, wire.name)


def ask(server, wire, request, stream=False):
    reply = post(server, Ollama.path, routed(wire, request | {"stream": stream}))
    return in_clients_api(wire, request, reply, stream)


def prompt_of(server, path, body):
    reply = json.loads(post(server, path, body | {"_debug_render_only": True}))
    return reply["_debug_info"]["rendered_template"]


@pytest.mark.servers
@every_api
@pytest.mark.parametrize("effort", [None, "none", "low"])
def test_the_prompt_is_that_of_the_chat_route(ollama, wire, effort):
    efforts = {
        Chat: {"reasoning_effort": effort},
        Messages: {"output_config": {"effort": effort}},
        Responses: {"reasoning": {"effort": effort}},
    }
    prompt = prompt_of(ollama, Ollama.path, routed(wire, own(wire, AGENT, **efforts[wire])))
    assert prompt == prompt_of(ollama, Chat.path, AGENT | efforts[Chat])
    assert all(word in prompt for word in re.findall(r"w_\w+", json.dumps(AGENT)))
    assert "tool weather:" in prompt and ("think=false" in prompt) == (effort == "none")


@pytest.mark.servers
@every_api
def test_an_image_reaches_the_prompt(ollama, wire):
    request = own(wire, chat(user([text("Look"), IMAGE]), model="plain"))
    assert "[img-0]" in prompt_of(ollama, Ollama.path, routed(wire, request))


@pytest.mark.servers
@every_api
@both_ways
def test_the_reply_is_that_of_the_chat_route(ollama, wire, stream):
    direct = Chat.read_whole(post(ollama, Chat.path, AGENT))
    seen = ask(ollama, wire, own(wire, AGENT), stream)
    assert (direct.thought, direct.calls) == ("Hm, let me see", [("weather", {"city": "Oban"})])
    assert (seen.thought, seen.text, seen.calls) == (direct.thought, direct.text, direct.calls)
    assert seen.finish == wire.called and all(seen.ids)
    keys = ("prompt_tokens", "completion_tokens")
    own_keys = keys if wire is Chat else ("input_tokens", "output_tokens")
    assert [seen.usage[key] for key in own_keys] == [direct.usage[key] for key in keys]


@pytest.mark.servers
@every_api
@both_ways
def test_a_limit_holds(ollama, wire, stream):
    limit = {"max_output_tokens" if wire is Responses else "max_tokens": 2}
    seen = ask(ollama, wire, own(wire, chat(HI, model="plain"), **limit), stream)
    finish = {Chat: "length", Messages: "max_tokens", Responses: "incomplete"}[wire]
    assert (seen.text, seen.finish) == (WORDS[:14], finish)


@pytest.mark.servers
def test_stop_strings_and_formats_hold(ollama):
    plain = chat(HI, model="plain")
    for wire, stop in ((Chat, {"stop": "STOP"}), (Messages, {"stop_sequences": ["STOP"]})):
        assert ask(ollama, wire, own(wire, plain, **stop)).text == "Quite sunny today, "
    held = {"type": "json_schema", "json_schema": {"name": "n", "schema": {"const": "held"}}}
    assert json.loads(ask(ollama, Chat, own(Chat, plain, response_format=held)).text) == "held"


@pytest.mark.servers
@pytest.mark.parametrize(
    ("model", "fields", "keeps_to_its_text"),
    [("hot", {}, {Chat, Responses}), ("narrow", {"temperature": 9999}, {Messages, Responses})],
    ids=["temperature", "top_p"],
)
@every_api
def test_sampling_is_that_of_the_clients_own_route(ollama, wire, model, fields, keeps_to_its_text):
    request = own(wire, chat(HI, model=model), **fields)
    direct = wire.read_whole(post(ollama, wire.path, request)).text
    assert ask(ollama, wire, request).text == direct
    assert (direct == WORDS) == (wire in keeps_to_its_text)
