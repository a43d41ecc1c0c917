"""A path or a model's name that is slightly wrong, and what else `--fit always` makes up for."""

import json

import ollama
import pytest

from tests.proxy.test_missing_calls import WITH_USAGE, fails, gives
from tests.support import blocks
from tests.support.blocks import call
from tests.support.samples import OBAN, REQUEST
from tests.support.upstream import HOST, ask, send
from tests.support.wire import WIRES, Chat, Messages, Ollama, Responses, encode
from toolmend.servers.models import meant_by
from toolmend.turn.trust import FIRST_INTERVAL

MISSING = {
    "plain": fails("404 page not found", "404 No"),
    "LM Studio": lambda e: e.whole(b'{"error": "Unexpected endpoint or method. Returning 200"}'),
    "gateway": fails("OpenAIException - Error code: 404 - {'detail': 'Not Found'}", "400 No"),
}


class Served:
    """Has these models on these wires' routes. Without `v1`, the routes lack it."""

    def __init__(self, upstream, models=("m",), wires=WIRES, missing="plain", v1=True):
        self.models, self.upstream, self.reply = list(models), upstream, gives(call())
        self._routes = {w.path if v1 else w.path.removeprefix("/v1"): w for w in wires}
        self._listing, self._missing = "/v1/models" if v1 else "/models", MISSING[missing]
        upstream.scripts = [self._answer]

    def tries(self):
        """Of the client's request, since the last call."""
        sent, self.upstream.requests[:] = list(self.upstream.requests), []
        return [each for each in sent if b"Go on." in each.body]

    def _answer(self, exchange):
        received = exchange.received
        if received.target == self._listing:
            listed = [{"id": name, "created": 1_700_000_000} for name in self.models]
            return exchange.whole(encode({"data": listed}))
        if (wire := self._routes.get(received.target.partition("?")[0])) is None:
            return self._missing(exchange)
        if received.json["model"] not in self.models:
            return fails(f"model '{received.json['model']}' not found", "404 No")(exchange)
        exchange.received = type(received)("POST", wire.path, received.headers, received.body)
        return self.reply(exchange)


@pytest.fixture
def port(proxy, caplog):
    caplog.set_level("INFO", "toolmend")
    return proxy(fit="always")


def logged(caplog, event):
    return [record.fields for record in caplog.records if record.msg == event]


def post(port, wire, path=None, **fields):
    reply = send(
        port, "POST", path or wire.path, encode(wire.request(REQUEST) | {"stream": False} | fields)
    )
    return reply.status, reply.read()


@pytest.mark.parametrize("missing", MISSING)
@pytest.mark.parametrize("mistake", ["missing", "doubled", "wrongly present"])
def test_a_path_goes_to_the_right_one(upstream, port, caplog, wire, mistake, missing):
    if wire is Ollama and mistake != "doubled":
        pytest.skip("its route has no /v1 to lose")
    server = Served(upstream, wires=[wire], missing=missing, v1=mistake != "wrongly present")
    path = {"missing": wire.path[3:], "doubled": "/v1" + wire.path}.get(mistake, wire.path)
    for _ in range(3):
        server.tries()
        assert wire.read_whole(post(port, wire, path + "?a=b")[1]).calls == [OBAN]
    assert [sent.target.endswith("?a=b") for sent in server.tries()] == [True]
    assert [line["given"] for line in logged(caplog, "mapped")] == [path]


def test_a_wrong_path_on_a_server_with_only_chat(upstream, port):
    Served(upstream, wires=[Chat])
    assert Messages.read_whole(post(port, Messages, "/v1/v1/messages")[1]).calls == [OBAN]


@pytest.mark.parametrize("fit", ["refused", "always"])
def test_a_path_that_nothing_cures_gets_its_own_error(upstream, proxy, fit):
    server = Served(upstream, wires=[] if fit == "always" else [Chat])
    assert post(proxy(fit=fit), Chat, "/chat/completions")[0] == 404
    assert len(server.tries()) == (2 if fit == "always" else 1)


@pytest.mark.parametrize(
    ("name", "listed", "meant"),
    [
        ("qwen", ["qwen:7b", "llama"], ["qwen:7b"]),
        ("Qwen:latest", ["qwen", "qwen:7b"], ["qwen"]),
        ("qwen", ["team/qwen-Q4.gguf", "llama"], ["team/qwen-Q4.gguf"]),
        ("hosted", ["local"], ["local"]),
        ("qwen", ["qwen:7b", "qwen:32b"], ["qwen:7b", "qwen:32b"]),
        ("llama3", ["llama3.1", "llama30", "other"], []),
        ("qwen:7b", ["qwen:32b", "other"], []),
        ("listed", ["listed"], []),
        ("", ["-a", "b"], []),
    ],
)
def test_what_a_name_can_mean(name, listed, meant):
    assert meant_by(name, listed) == meant


@pytest.mark.parametrize("wires", [WIRES, [Chat]], ids=["own route", "translated"])
def test_a_name_goes_to_the_only_model_that_it_can_mean(upstream, port, caplog, wire, wires):
    server = Served(upstream, ["m:7b", "other"], wires)
    for _ in range(3):
        server.tries()
        status, body = post(port, wire)
    assert status == 200 and [sent.json["model"] for sent in server.tries()] == ["m:7b"]
    assert wire in wires or json.loads(body)["model"] == "m:7b"
    assert logged(caplog, "mapped") == [{"kind": "model", "given": "m", "used": "m:7b"}]


def test_two_models_are_listed_and_neither_is_taken(upstream, port, wire):
    Served(upstream, ["m:7b", "m:32b"])
    status, body = post(port, wire)
    assert status == 404 and b"not found" in body and b"m:7b or m:32b" in body


def test_a_mapping_follows_the_servers_models(upstream, port):
    server = Served(upstream, ["first"])
    post(port, Chat)
    server.models = ["second"]
    assert post(port, Chat)[0] == 200 and server.tries()[-1].json["model"] == "second"
    server.models = ["second", "m"]
    for _ in range(FIRST_INTERVAL + 2):
        post(port, Chat)
    assert [sent.json["model"] for sent in server.tries()[-2:]] == ["m", "m"]


@pytest.mark.parametrize("missing", MISSING)
def test_a_client_that_knows_only_ollama(upstream, port, missing):
    Served(upstream, ["m", "other"], [Chat], missing)
    client = ollama.Client(f"http://{HOST}:{port}")
    listed = client.list().models
    assert [(model.model, model.size) for model in listed] == [("m", None), ("other", None)]
    assert not client.show("m:latest").capabilities
    with pytest.raises(ollama.ResponseError, match="not found"):
        client.show("third")
    assert json.load(send(port, "GET", "/api/version"))["version"]
    assert json.load(send(port, "GET", "/v1/api/tags"))["models"][0]["name"] == "m"
    assert [
        json.load(send(port, "GET", p))["data"][0]["id"] for p in ("/models", "/v1/v1/models")
    ] == ["m", "m"]


def test_a_servers_own_pages_pass_and_other_modes_answer_none(upstream, proxy, port):
    upstream.scripts = [lambda exchange: exchange.whole(b'{"models": [ ]}')]
    assert send(port, "GET", "/api/tags").read() == b'{"models": [ ]}'
    Served(upstream)
    assert send(proxy(), "GET", "/api/tags").status == 404
    upstream.scripts = [fails("no", "401 No")]
    assert send(port, "GET", "/api/tags").status == 401


def without_counts(exchange):
    wire = next(wire for wire in WIRES if wire.path == exchange.received.target)
    if not exchange.received.json.get("stream"):
        return gives(("text", "Hello."))(exchange)
    frames = blocks.frames(wire, [("text", "Hello.")])
    return exchange.begin(*(f for f in frames if b'"prompt_tokens"' not in f), b"")


@pytest.mark.parametrize("tools", [REQUEST["tools"], []], ids=["tools", "no tools"])
def test_a_stream_without_usage_gets_an_estimate(upstream, port, caplog, wire, tools):
    Served(upstream, wires=[Chat]).reply = without_counts
    request = REQUEST | WITH_USAGE | {"tools": tools}
    body = wire.request(request) | {"stream": True, "user": "", "system": "word " * 800}
    body |= {"instructions": body["system"]} if wire is Responses else {}
    body |= {"messages": [{"role": "user", "content": body["system"]}]} if wire is Ollama else {}
    usage = wire.read_stream(send(port, "POST", wire.path, encode(body)).read()).usage
    prompt = usage.get("prompt_tokens") or usage["input_tokens"]
    assert (
        1000 <= prompt <= 1300 and logged(caplog, "usage-estimated")[0]["prompt_tokens"] == prompt
    )


@pytest.mark.parametrize(
    ("fit", "request_"), [("always", REQUEST), ("refused", REQUEST | WITH_USAGE)]
)
def test_no_estimate_unless_both_the_client_and_the_mode_ask(upstream, proxy, fit, request_):
    Served(upstream).reply = without_counts
    direct = ask(upstream.port, request_, stream=True).read()
    assert ask(proxy(fit=fit), request_, stream=True).read() == direct


@pytest.mark.parametrize(
    "words",
    [None, "max_tokens=32768 cannot be greater than max_model_len", "maximum context length", "no"],
)
@pytest.mark.parametrize("settings", [{}, {"fit": "off", "via_chat": True}])
def test_a_translated_request_gets_a_limit_unless_it_is_refused(upstream, proxy, words, settings):
    def reply(exchange):
        is_refused = words and exchange.received.json.get("max_tokens", 0) > 1
        (fails(words, "400 No") if is_refused else gives(call()))(exchange)

    server, port = Served(upstream, wires=[Chat]), proxy(**settings)
    server.reply = reply
    for _ in range(3):
        server.tries()
        assert Responses.read_whole(post(port, Responses)[1]).calls == [OBAN]
    (sent,) = server.tries()
    assert (sent.json.get("max_tokens", 0) > 512) == (not words)
    assert (
        sent.json["tools"][0]["function"]["parameters"]
        == REQUEST["tools"][0]["function"]["parameters"]
    )
