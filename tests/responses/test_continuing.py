"""`previous_response_id` and `item_reference`, through real sockets."""

import json
from itertools import pairwise

import openai
import pytest

from tests.responses.servers import (
    CHAT_ONLY,
    KINDS,
    LLAMA,
    OLLAMA,
    STORING,
    ResponsesServer,
    cautions,
    post,
    refuse,
    sdk,
    turn,
)
from tests.support.official import validate_strictly
from tests.support.samples import LEAK, REQUEST
from tests.support.upstream import send
from tests.support.wire import Chat, Responses, encode, typed_events

every_server = pytest.mark.parametrize("kind", KINDS)
stateless_servers = pytest.mark.parametrize("kind", [LLAMA, OLLAMA, CHAT_ONLY])
both_ways = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
NOT_FOUND = (400, "previous_response_not_found")
ANN, BOB = {"Authorization": "Bearer ann"}, {"Authorization": "Bearer bob"}


def user(text):
    return {"role": "user", "content": text}


def reference(response):
    return {"type": "item_reference", "id": response["output"][0]["id"]}


def error_for(port, previous, headers=None):
    status, body = post(port, {"input": "More", "previous_response_id": previous["id"]}, headers)
    return status, body.get("error") and body["error"].get("code")


@every_server
@both_ways
def test_a_chain_has_all_turns_but_only_the_last_instructions(upstream, proxy, kind, stream):
    server, port = ResponsesServer(upstream, kind), proxy()
    first = turn(port, "One", stream=stream, instructions="Old")
    second = turn(port, [user("Two")], first, stream=stream)
    third = turn(port, "Three", second, stream=stream, instructions="New")
    assert server.conversations[-1] == ["New", "One", "Answer 1.", "Two", "Answer 2.", "Three"]
    assert [r["previous_response_id"] for r in (second, third)] == [first["id"], second["id"]]
    turn(port, "Another way", first, stream=stream)
    assert server.conversations[-1] == ["One", "Answer 1.", "Another way"]


@every_server
@both_ways
def test_items_are_found_by_reference(upstream, proxy, kind, stream):
    server, port = ResponsesServer(upstream, kind), proxy()
    history = [user("One"), reference(turn(port, "One", stream=stream)), user("Two")]
    untyped = {"id": reference(turn(port, history, stream=stream))["id"]}
    turn(port, [*history, untyped, user("Three")], stream=stream)
    assert server.conversations[-1] == ["One", "Answer 1.", "Two", "Answer 2.", "Three"]


@pytest.mark.parametrize("kind", [LLAMA, OLLAMA])
def test_each_turn_is_one_request_that_begins_as_the_last_did(upstream, proxy, kind):
    _, port, last = ResponsesServer(upstream, kind), proxy(), None
    for number in range(5):
        last = turn(port, f"Turn {number}", last, temperature=0.5)
    first, *later = [sent.body for sent in upstream.requests]
    assert first == encode({"model": "m", "input": "Turn 0", "temperature": 0.5})
    assert len(later) == 4
    assert all(b.startswith(a.removesuffix(b"]}")) for a, b in pairwise(later))


@stateless_servers
def test_every_response_in_a_stream_names_the_previous_one(upstream, proxy, kind):
    _, port = ResponsesServer(upstream, kind), proxy()
    previous = turn(port, "One")["id"]
    request = {"model": "m", "input": "Two", "previous_response_id": previous, "stream": True}
    body = send(port, "POST", Responses.path, encode(request)).read()
    responses = [event["response"] for event in typed_events(body) if "response" in event]
    assert [response["previous_response_id"] for response in responses] == [previous] * 2
    assert Responses.read_stream(body).text == "Answer 2."
    if kind == CHAT_ONLY:
        validate_strictly(Responses, body, stream=True)


@both_ways
def test_a_server_that_stores_gets_the_request_as_it_came(upstream, proxy, stream):
    server, port = ResponsesServer(upstream, STORING), proxy()
    last = turn(port, "One", stream=stream)
    for text in ("Two", "Three"):
        request = {"model": "m", "input": text, "stream": stream}
        request["previous_response_id"] = last["id"]
        last = post(port, request)[1]
        assert server.posts[-1].body == encode(request)
    assert [sent.method for sent in upstream.requests] == ["POST", "GET", "POST", "POST"]


def test_what_the_server_has_lost_comes_from_the_store(upstream, proxy):
    server, port = ResponsesServer(upstream, STORING), proxy()
    second = turn(port, "Two", turn(port, "One"))
    server.stored.clear()
    assert turn(port, "Three", second)["previous_response_id"] == second["id"]
    assert server.conversations[-1] == ["One", "Answer 1.", "Two", "Answer 2.", "Three"]


def test_an_error_that_no_other_form_would_cure_is_not_sent_again(upstream, proxy):
    server, port = ResponsesServer(upstream, STORING), proxy()
    second = turn(port, "Two", turn(port, "One"))
    upstream.scripts = [lambda exchange: refuse(exchange, 429, "Slow down")]
    assert error_for(port, second)[0] == 429 and len(server.posts) == 3


def test_a_claim_to_store_is_not_believed(upstream, proxy):
    server, port = ResponsesServer(upstream, OLLAMA), proxy()
    server.claims = {"store": True}
    turn(port, "Two", turn(port, "One"))
    assert server.conversations[-1] == ["One", "Answer 1.", "Two"]


@both_ways
def test_a_repaired_call_is_continued_as_the_client_got_it(upstream, proxy, stream):
    server, port = ResponsesServer(upstream, STORING), proxy()
    server.text, tools = LEAK, Responses.request(REQUEST)["tools"]
    first = turn(port, "One", tools=tools, stream=stream)
    call = first["output"][-1]
    result = {"type": "function_call_output", "call_id": call["call_id"], "output": "High"}
    turn(port, [result], first, tools=tools)
    assert server.posts[-1].json["input"][-2:] == [call, result]
    assert b"<tool_call>" not in server.posts[-1].body


@pytest.mark.parametrize(
    ("kind", "settings"),
    [(kind, {"upstream_key": "shared"}) for kind in KINDS] + [(OLLAMA, {}), (CHAT_ONLY, {})],
)
def test_no_key_reaches_anothers_turns(upstream, proxy, kind, settings):
    server, port = ResponsesServer(upstream, kind), proxy(**settings)
    first = turn(port, "Secret", headers=ANN)
    for other in (BOB, None, ANN | {"x-api-key": "bob"}, {"Authorization": "Basic ann"}):
        assert error_for(port, first, other) == NOT_FOUND
        assert post(port, {"input": [reference(first)]}, other)[0] == 404
        for method in ("GET", "DELETE"):
            assert send(port, method, f"/v1/responses/{first['id']}", None, other).status == 404
    assert server.conversations == [["Secret"]]
    turn(port, "More", first, {"x-api-key": "ann"})


def test_under_run_the_key_is_the_one_that_the_client_sent(upstream, proxy):
    _, port = ResponsesServer(upstream, LLAMA), proxy(run_secret="secret", upstream_key="shared")
    path = f"/secret{Responses.path}"
    request = {
        "input": "Hi",
        "previous_response_id": post(port, {"input": "Hi"}, ANN, path)[1]["id"],
    }
    assert [post(port, request, key, path)[0] for key in (BOB, ANN)] == [400, 200]


@pytest.mark.parametrize(("kind", "status"), [(OLLAMA, 400), (LLAMA, 200)])
def test_an_id_that_could_be_guessed_is_for_one_address(upstream, proxy, kind, status):
    _, port = ResponsesServer(upstream, kind), proxy()
    first = turn(port, "Secret", headers={"X-Forwarded-For": "one"})
    assert error_for(port, first, {"X-Forwarded-For": "another"})[0] == status


@pytest.mark.parametrize("store", [True, False])
def test_an_id_that_was_given_twice_leads_to_neither_turn(upstream, proxy, store):
    server, port = ResponsesServer(upstream, OLLAMA), proxy()
    server.new_id = lambda: "7"
    first = turn(port, "Ann's first", headers=ANN)
    turn(port, "Bob's", headers=BOB)
    turn(port, "Ann's second", headers=ANN, store=store)
    assert error_for(port, first, ANN) == NOT_FOUND
    assert post(port, {"input": [reference(first)]}, ANN)[0] == 404
    turn(port, "More", first, BOB)
    assert server.conversations[-1] == ["Bob's", "Answer 2.", "More"]


@stateless_servers
@pytest.mark.parametrize("unknown", ["resp_123", "resp_" + "a" * 32])
def test_an_unknown_id_gets_the_apis_error_and_no_answer(upstream, proxy, kind, unknown):
    server, client = ResponsesServer(upstream, kind), sdk(proxy())
    with pytest.raises(openai.BadRequestError, match=unknown) as raised:
        client.responses.create(model="m", input="Hi", previous_response_id=unknown)
    assert (raised.value.code, raised.value.param) == (NOT_FOUND[1], "previous_response_id")
    with pytest.raises(openai.NotFoundError, match="Item with id 'msg_9' not found"):
        client.responses.create(model="m", input=[{"type": "item_reference", "id": "msg_9"}])
    assert not server.conversations


def test_an_unknown_id_goes_to_a_server_that_may_know_it(upstream, proxy, caplog):
    server = ResponsesServer(upstream, STORING)
    first, restarted = turn(proxy(), "One"), proxy()
    turn(restarted, "Three", turn(restarted, "Two", first))
    assert server.conversations[-1] == ["One", "Answer 1.", "Two", "Answer 2.", "Three"]
    status, body = post(restarted, {"input": "Hi", "previous_response_id": "resp_gone"})
    assert (status, body) == (404, {"error": {"message": "No response has the id resp_gone"}})
    assert not cautions(caplog)


def test_a_server_that_may_have_ignored_an_id_is_told_of(upstream, proxy, caplog):
    server = ResponsesServer(upstream, "unknown")
    turn(proxy(), "Hi", {"id": "resp_abc"})
    assert server.conversations == [["Hi"]] and "without the earlier turns" in cautions(caplog)[0]


def test_an_id_of_the_proxys_is_never_sent(upstream, proxy):
    ResponsesServer(upstream, STORING)
    first = turn(proxy(via_chat=True), "One")
    upstream.requests.clear()
    assert error_for(proxy(), first) == NOT_FOUND and not upstream.requests


@pytest.mark.parametrize(
    "fields",
    [{"conversation": "c"}, {"background": True}, {"input": [{"type": "compaction"}]}],
)
def test_other_state_gets_a_clear_error_where_the_route_is_missing(upstream, proxy, fields):
    ResponsesServer(upstream, CHAT_ONLY)
    status, body = post(proxy(), {"input": "Hi"} | fields)
    assert (status, body["error"]["param"]) == (400, *fields)


@stateless_servers
def test_nothing_is_kept_if_the_client_or_the_limit_says_so(upstream, proxy, kind):
    server, port, without = ResponsesServer(upstream, kind), proxy(), proxy(store_limit=0)
    assert error_for(without, turn(without, "One")) == NOT_FOUND
    unkept = turn(port, "Two", turn(port, "One"), store=False)
    assert server.conversations[-1] == ["One", "Answer 2.", "Two"]
    assert error_for(port, unkept) == NOT_FOUND


@pytest.mark.parametrize("settings", [{"fit": "off"}, {"observe": True}])
def test_without_fitting_the_server_alone_answers(upstream, proxy, settings):
    _, port = ResponsesServer(upstream, LLAMA), proxy(**settings)
    first = turn(port, "One")
    assert error_for(port, first) == (400, None)
    assert b"File Not Found" in send(port, "GET", f"/v1/responses/{first['id']}").read()


@both_ways
def test_a_conversation_over_the_limit_costs_no_other_its_place(upstream, proxy, caplog, stream):
    _, port = ResponsesServer(upstream, LLAMA), proxy(store_limit=20_000)
    small, large = turn(port, "One"), turn(port, "x" * 30_000, stream=stream)
    assert error_for(port, large) == NOT_FOUND and "--store-limit" in cautions(caplog)[-1]
    turn(port, "Two", small)


def test_references_cannot_make_a_request_of_any_size(upstream, proxy):
    server, port = ResponsesServer(upstream, LLAMA), proxy(max_request=50_000)
    server.text = "x" * 5000
    assert post(port, {"input": [reference(turn(port, "One"))] * 20})[0] == 413


def test_a_stream_that_broke_off_is_not_kept(upstream, proxy):
    upstream.scripts = [lambda e: e.begin(*Responses.stream(["Hi"], finish="length")[:2], b"")]
    port = proxy()
    send(port, "POST", Responses.path, b'{"model":"m","input":"Hi","stream":true}').read()
    ResponsesServer(upstream, LLAMA)
    assert send(port, "GET", "/v1/responses/resp_1").status == 404


def test_a_turn_is_kept_before_its_stream_closes(upstream, proxy):
    def lingering(exchange):
        exchange.begin(*Responses.stream(["Hi"]))
        exchange.wait_for_close()

    upstream.scripts, port = [lingering], proxy()
    with send(port, "POST", Responses.path, b'{"model":"m","input":"Hi","stream":true}') as reply:
        while b"response.completed" not in reply.readline():
            pass
        assert json.load(send(port, "GET", "/v1/responses/resp_1"))["status"] == "completed"


@pytest.mark.parametrize("text", ["\ud800 half a pair", 'a "quoted"\n\\', "é" * 600_000], ids=len)
def test_odd_text_survives(upstream, proxy, text):
    server, port = ResponsesServer(upstream, LLAMA), proxy()

    def ask(request):
        return json.load(send(port, "POST", Responses.path, json.dumps(request)))

    first = ask({"input": [user(text)], "temperature": float("nan")})
    ask({"input": text, "previous_response_id": first["id"]})
    assert server.conversations[-1] == [text, "Answer 1.", text]


@pytest.mark.parametrize(
    ("kind", "user_agent", "settings", "path"),
    [
        (LLAMA, "ai/7.1.5 ai-sdk/provider-utils/5.0.0", {}, Chat.path),
        (LLAMA, "agent-framework-python/1.26.0 AsyncOpenAI/Python", {}, Chat.path),
        (LLAMA, "agent-framework-python/1.26.0", {"fit": "off"}, Responses.path),
        (LLAMA, "codex_exec/0.177.3", {}, Responses.path),
        (OLLAMA, "ai-sdk/openai/4.0.133", {}, Responses.path),
    ],
)
def test_who_is_spared_llama_servers_own_replies(upstream, proxy, kind, user_agent, settings, path):
    server, port = ResponsesServer(upstream, kind), proxy(**settings)
    turn(port, "One", headers={"User-Agent": user_agent})
    assert server.posts[-1].target == path
    turn(port, "From another client")
    assert server.posts[-1].target == Responses.path
