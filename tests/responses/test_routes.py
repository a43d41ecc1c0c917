"""GET and DELETE, compaction and the WebSocket."""

import json

import openai
import pytest

from tests.responses.servers import CHAT_ONLY, LLAMA, OLLAMA, STORING, ResponsesServer, sdk, turn
from tests.support.upstream import send

HANDSHAKE = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "AAAAAAAAAAAAAAAAAAAAAA==",
}
KEY = {"Authorization": "Bearer key"}


@pytest.mark.parametrize("kind", [LLAMA, OLLAMA, CHAT_ONLY])
@pytest.mark.parametrize("stream", [False, True])
def test_a_kept_response_can_be_fetched_and_deleted(upstream, proxy, kind, stream):
    server, port = ResponsesServer(upstream, kind), proxy()
    first = turn(port, "One", None, KEY, stream=stream)
    second = turn(port, "Two", first, KEY, stream=stream)
    responses = sdk(port).responses
    assert json.loads(responses.with_raw_response.retrieve(second["id"]).text) == second
    with pytest.raises(openai.BadRequestError, match="cannot be streamed"):
        responses.retrieve(second["id"], stream=True)
    deleted = json.loads(responses.with_raw_response.delete(first["id"]).text)
    assert deleted == {"id": first["id"], "object": "response", "deleted": True}
    for ask in (responses.retrieve, responses.delete):
        with pytest.raises(openai.NotFoundError, match=f"Response with id '{first['id']}'"):
            ask(first["id"])
    turn(port, "Three", second, KEY)
    assert server.conversations[-1] == ["One", "Answer 1.", "Two", "Answer 2.", "Three"]


def test_a_server_that_stores_answers_for_its_own_copy(upstream, proxy):
    server, port = ResponsesServer(upstream, STORING), proxy()
    path = f"/v1/responses/{turn(port, 'One')['id']}"
    for method in ("GET", "DELETE"):
        assert json.load(send(port, method, path))["from"] == "the server"
    assert not server.stored and b"No response has the id" in send(port, "GET", path).read()


def test_the_proxys_copy_stands_in_for_one_that_the_server_has_lost(upstream, proxy):
    server, port = ResponsesServer(upstream, STORING), proxy()
    first = turn(port, "One")
    server.stored.clear()
    assert json.load(send(port, "GET", f"/v1/responses/{first['id']}")) == first


@pytest.mark.parametrize(
    ("request_line", "headers", "status", "code"),
    [
        (("POST", "/v1/responses/compact", b"{}"), {}, 404, "compaction_not_supported"),
        (("GET", "/v1/responses", None), HANDSHAKE, 426, "websocket_not_supported"),
    ],
)
def test_what_nobody_has_gets_a_clear_error(upstream, proxy, request_line, headers, status, code):
    ResponsesServer(upstream, CHAT_ONLY)
    reply = send(proxy(), *request_line, headers)
    assert (reply.status, json.load(reply)["error"]["code"]) == (status, code)
    assert b"File Not Found" in send(proxy(fit="off"), *request_line, headers).read()


@pytest.mark.parametrize("status", ["200 OK", "401 Unauthorized"])
@pytest.mark.parametrize("size", [10, 5_000_000])
def test_a_server_that_has_compaction_keeps_it(upstream, proxy, status, size):
    upstream.scripts = [lambda exchange: exchange.whole(b"x" * size, "X-Own: 1", status=status)]
    reply = send(proxy(), "POST", "/v1/responses/compact", b'{"input": "Hi"}')
    assert (reply.status, reply.headers["X-Own"]) == (int(status[:3]), "1")
    assert reply.read() == b"x" * size and upstream.requests[0].body == b'{"input": "Hi"}'
