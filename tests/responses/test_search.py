"""A server's own search tools, on Messages and on Responses."""

import json

import anthropic
import pytest

from tests.responses.servers import (
    CHAT_ONLY,
    LLAMA,
    OLLAMA,
    STORING,
    ResponsesServer,
    cautions,
    refuse,
    sdk,
    turn,
)
from tests.support.official import validate_strictly
from tests.support.upstream import HOST, send
from tests.support.wire import Messages, Responses, encode

SEARCH = {
    Messages: {"type": "web_search_20250305", "name": "web_search"},
    Responses: {"type": "web_search_preview"},
}
OTHER_SEARCH = {
    Messages: {"type": "web_fetch_20250910", "name": "web_fetch"},
    Responses: {"type": "file_search", "vector_store_ids": ["v"]},
}
FORCED = {Messages: {"type": "tool", "name": "web_search"}, Responses: SEARCH[Responses]}
both_apis = pytest.mark.parametrize("wire", [Messages, Responses])


def function(wire, name="tide"):
    if wire is Messages:
        return {"name": name, "input_schema": {"type": "object"}}
    return {"type": "function", "name": name, "parameters": {"type": "object"}}


def request_for(wire, *tools, **fields):
    history = [{"role": "user", "content": "News?"}]
    start = {"messages": history, "max_tokens": 99} if wire is Messages else {"input": history}
    return start | {"model": "m", "tools": tools} | fields


def ask(port, wire, *tools, **fields):
    return send(port, "POST", wire.path, encode(request_for(wire, *tools, **fields))).read()


@both_apis
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (CHAT_ONLY, {}),
        (LLAMA, {"fit": "always"}),
        (STORING, {"via_chat": True}),
        (STORING, {"prompt_tools": True, "fit": "off"}),
    ],
)
def test_the_model_is_not_asked_for_results(upstream, proxy, wire, stream, kind, settings):
    server, port = ResponsesServer(upstream, kind), proxy(**settings)
    for body in (
        ask(port, wire, SEARCH[wire], stream=stream),
        ask(port, wire, OTHER_SEARCH[wire], SEARCH[wire], stream=stream),
        ask(port, wire, function(wire), SEARCH[wire], tool_choice=FORCED[wire], stream=stream),
    ):
        validate_strictly(wire, body, stream=stream)
        assert b"is unavailable on this server" in body
    assert not server.conversations


def test_the_sdks_see_a_failed_search(upstream, proxy):
    _, port = ResponsesServer(upstream, CHAT_ONLY), proxy()
    client = anthropic.Anthropic(base_url=f"http://{HOST}:{port}", api_key="key")
    with client.messages.stream(**request_for(Messages, SEARCH[Messages])) as stream:
        use, result, _ = stream.get_final_message().content
    assert (result.tool_use_id, result.content.error_code) == (use.id, "unavailable")
    with sdk(port).responses.stream(**request_for(Responses, SEARCH[Responses])) as stream:
        response = stream.get_final_response()
    assert (response.output[0].type, response.output[0].status) == ("web_search_call", "failed")
    turn(port, "Never mind", {"id": response.id}, {"Authorization": "Bearer key"})


def test_a_choice_that_allows_search_alone(upstream, proxy):
    server, tools = ResponsesServer(upstream, CHAT_ONLY), [function(Responses), SEARCH[Responses]]
    for allowed, answers in ((tools[1:], 0), (tools, 1)):
        choice = {"type": "allowed_tools", "mode": "auto", "tools": allowed}
        ask(proxy(), Responses, *tools, tool_choice=choice)
        assert len(server.conversations) == answers


@both_apis
@pytest.mark.parametrize(
    ("kind", "settings"), [(STORING, {}), (LLAMA, {"fit": "off"}), (LLAMA, {"observe": True})]
)
def test_a_server_that_may_search_gets_the_request(upstream, proxy, wire, kind, settings):
    server = ResponsesServer(upstream, kind)
    assert b"Answer 1." in ask(proxy(**settings), wire, SEARCH[wire])
    assert [sent.body for sent in server.posts] == [encode(request_for(wire, SEARCH[wire]))]


@pytest.mark.parametrize(
    ("wire", "version", "searches"),
    [(Messages, "0.24.0", True), (Responses, "0.24.0", False), (Responses, "0.33.1", True)],
)
def test_ollama_has_search_on_some_routes(upstream, proxy, wire, version, searches):
    ResponsesServer(upstream, OLLAMA).version = version
    assert (b"Answer 1." in ask(proxy(), wire, SEARCH[wire])) == searches


@pytest.mark.parametrize(
    ("status", "message", "stands"),
    [
        (400, "tools.0.input_schema: Field required", False),
        (400, "temperature must be below 2", True),
        (429, "Too many searches", True),
    ],
)
def test_only_a_refusal_of_the_tool_becomes_the_answer(upstream, proxy, status, message, stands):
    upstream.scripts = [lambda exchange: refuse(exchange, status, message)]
    body = json.loads(ask(proxy(), Messages, SEARCH[Messages]))
    assert ("error" in body) == stands


def test_the_server_is_asked_what_it_is_until_it_has_answered(upstream, proxy):
    upstream.scripts, port = [lambda exchange: refuse(exchange, 503, "Loading model")], proxy()
    assert b"Loading model" in ask(port, Messages, SEARCH[Messages])
    upstream.requests.clear()
    ResponsesServer(upstream, LLAMA)
    assert all(b"unavailable" in ask(port, Messages, SEARCH[Messages]) for _ in range(3))
    assert [sent.target for sent in upstream.requests] == ["/v1/models"]


@both_apis
@pytest.mark.parametrize(("kind", "lines"), [(CHAT_ONLY, 1), (STORING, 0)])
def test_beside_other_tools_its_loss_is_logged_once(upstream, proxy, caplog, wire, kind, lines):
    server, port = ResponsesServer(upstream, kind), proxy()
    for stream in (True, False):
        ask(port, wire, function(wire), SEARCH[wire], stream=stream)
        assert len(cautions(caplog)) == lines
    assert len(server.conversations) == 2


@both_apis
def test_what_needs_no_search_is_answered(upstream, proxy, wire):
    server, port = ResponsesServer(upstream, CHAT_ONLY), proxy()
    ask(port, wire, function(wire, "web_search"))
    ask(port, wire, SEARCH[wire], tool_choice={"type": "none"} if wire is Messages else "none")
    assert len(server.conversations) == 2
