"""Stored state and search on the real llama-server and Ollama."""

import json

import pytest

from tests.agents.backends import LENIENT
from tests.agents.scripts import json_call
from tests.responses.servers import post, turn
from tests.responses.test_search import SEARCH, ask, function
from tests.support.servers import MODEL, llama_server, ollama_server
from tests.support.upstream import send
from tests.support.wire import Responses, typed_events

pytestmark = pytest.mark.servers

CALL = json_call("tide", {"port": "Oban"})
SCRIPT = {
    "": "I was told nothing.",
    "HARBOUR_1": f"Let me look.\n{CALL}",
    "RIVER_7": "High water is at noon.",
}
TOOL = function(Responses) | {
    "parameters": {"type": "object", "properties": {"port": {"type": "string"}}}
}


@pytest.fixture(scope="module", params=["llama", "ollama"])
def url(request):
    with llama_server(SCRIPT, LENIENT) if request.param == "llama" else ollama_server() as server:
        if request.param == "ollama":
            server.create(MODEL, SCRIPT)
        yield server.url


@pytest.mark.parametrize("stream", [False, True])
def test_a_chain_reaches_the_model_on_the_servers_own_route(url, proxy, caplog, stream):
    caplog.set_level("INFO", "toolmend")
    port, fields = proxy(upstream=url), {"model": MODEL, "tools": [TOOL], "stream": stream}
    first = turn(port, "Ask HARBOUR_1.", **fields)
    call = first["output"][-1]
    assert json.loads(call["arguments"]) == {"port": "Oban"}
    result = {"type": "function_call_output", "call_id": call["call_id"], "output": "RIVER_7"}
    second = turn(port, [result], first, **fields)
    third = turn(port, "Say that again.", second, **fields)
    assert third["output"][-1]["content"][0]["text"] == SCRIPT["RIVER_7"]
    assert third["previous_response_id"] == second["id"]
    sizes = [response["usage"]["input_tokens"] for response in (first, second, third)]
    assert sizes == sorted(set(sizes))
    named = {"type": "item_reference", "id": third["output"][-1]["id"]}
    turn(
        port,
        [{"role": "user", "content": "Hi"}, named, {"role": "user", "content": "So"}],
        **fields,
    )
    assert not [record for record in caplog.records if record.msg in ("fit", "server-error")]


def test_the_text_before_a_streamed_call_can_be_named(url, proxy):
    port, asked = proxy(upstream=url), {"role": "user", "content": "Ask HARBOUR_1."}
    request = {"model": MODEL, "input": [asked], "tools": [TOOL], "stream": True}
    events = typed_events(send(port, "POST", Responses.path, json.dumps(request)).read())
    message = next(event["item"] for event in events if "item" in event)
    assert message["type"] == "message"
    turn(port, [asked, {"type": "item_reference", "id": message["id"]}, asked], model=MODEL)


def test_an_unknown_id_is_never_answered(url, proxy):
    port = proxy(upstream=url)
    for unknown in ("resp_1", "resp_" + "a" * 32):
        status, body = post(port, {"model": MODEL, "input": "Hi", "previous_response_id": unknown})
        assert (status, body["error"]["code"]) == (400, "previous_response_not_found")
    reference = {"type": "item_reference", "id": "msg_1"}
    assert post(port, {"model": MODEL, "input": [reference]})[0] == 404


def test_neither_is_left_to_invent_search_results(url, proxy):
    body = ask(proxy(upstream=url), Responses, SEARCH[Responses], model=MODEL)
    assert json.loads(body)["output"][0]["status"] == "failed"
