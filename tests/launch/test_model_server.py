"""Finding the model and its context size. tests/llama asks the real llama-server and Ollama."""

import pytest

from tests.support.upstream import HOST
from tests.support.wire import encode
from toolmend.launch.errors import LaunchError
from toolmend.launch.model_server import ModelServer


@pytest.fixture
def server_with(upstream):
    def start(routes, otherwise="404 Not Found"):
        def script(exchange):
            target = exchange.received.target
            body = routes.get(target, {"error": "No."})
            status = "200 OK" if target in routes else otherwise
            exchange.whole(body if isinstance(body, bytes) else encode(body), status=status)

        upstream.scripts = [script]
        return ModelServer(HOST, upstream.port, "key", upstream.url)

    return start


def listing(**fields):
    return {"/v1/models": {"data": [{"id": "other", "max_model_len": 1}, {"id": "a/b"} | fields]}}


@pytest.mark.parametrize(
    ("routes", "context"),
    [
        (listing(max_model_len=40), 40),
        (listing(meta={"n_ctx": 41, "n_ctx_train": 99}), 41),
        (listing() | {"/props?model=a%2Fb": {"default_generation_settings": {"n_ctx": 42}}}, 42),
        (
            listing() | {"/api/v0/models": {"data": [{"id": "a/b", "loaded_context_length": 43}]}},
            43,
        ),
        (listing(meta={"n_ctx_train": 99}), None),
        (listing(max_model_len=True, meta={"n_ctx": -1}, context_length="many"), None),
        (listing(meta=[]) | {"/props?model=a%2Fb": b"<html>", "/api/ps": [1]}, None),
    ],
)
def test_the_context_in_force(server_with, routes, context):
    assert server_with(routes).context("a/b", 5) == context


@pytest.mark.parametrize(
    ("routes", "otherwise", "cause"),
    [
        (listing(), "404 Not Found", "2 models; put --model .* other, a/b$"),
        ({"/v1/models": {"data": [{"id": str(n)} for n in range(60)]}}, "", " 49 and 10 more$"),
        ({"/v1/models": {"data": [{"id": 1}, {"id": "a\0b"}, None]}}, "", "lists no model"),
        ({}, "404 Not Found", "lists no model"),
        ({}, "401 Unauthorized", "--upstream-key-env"),
        ({}, "503 Service Unavailable", "is not ready: No."),
    ],
)
def test_when_no_model_can_be_chosen(server_with, routes, otherwise, cause):
    with pytest.raises(LaunchError, match=cause):
        server_with(routes, otherwise).only_model()
