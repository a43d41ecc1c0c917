"""Ollama's window: first on a server that only behaves like it, and then on the real one."""

import json
import re

import pytest

from tests.fit.talk import assistant, chat, system, tool, user
from tests.proxy.test_missing_calls import fails, gives, wire_of
from tests.support import blocks
from tests.support.servers import MODEL, OLLAMA_NO_TOOLS, ollama_server
from tests.support.upstream import eventually, send
from tests.support.wire import WIRES, Chat, Messages, Ollama, encode
from toolmend.wire.registry import APIS

COUNT = re.compile(rb'"(?:prompt_tokens|input_tokens|prompt_eval_count)": ?(\d+)')


class Windowed:
    """A token is four bytes of the request. `loads` has each size that the model was loaded at."""

    def __init__(self, upstream, default=4096, trained=131_072, memory=1 << 30, loaded=None):
        self.default, self.trained, self.memory = default, trained, memory
        self.loads, self.cuts, self.last = [loaded] if loaded else [], 0, None
        upstream.scripts = [self._answer]

    def _answer(self, exchange):
        received = exchange.received
        loaded = [{"name": "m:latest", "context_length": size} for size in self.loads[-1:]]
        facts = {"general.architecture": "x", "x.context_length": self.trained}
        pages = {"/api/ps": {"models": loaded}, "/api/show": {"model_info": facts}}
        if received.target in pages:
            return exchange.whole(encode(pages[received.target]))
        if received.target not in ("/api/generate", *(wire.path for wire in WIRES)):
            return fails("404 page not found", "404 No")(exchange)
        is_own = received.target == Ollama.path
        size = is_own and received.json.get("options", {}).get("num_ctx")
        if (size := min(size or self.default, self.trained)) > self.memory:
            return fails("model requires more system memory than is available")(exchange)
        self.loads += [size] if self.loads[-1:] != [size] else []
        if received.target == "/api/generate":
            return exchange.whole(b"{}")
        if received.json.get("_debug_render_only"):
            prompt = json.dumps([received.json.get("messages"), received.json.get("tools")])
            return exchange.whole(encode({"_debug_info": {"rendered_template": prompt}}))
        if len(received.body) // 4 > size:
            if is_own and received.json.get("truncate") is False:
                return fails("the input length exceeds the context length", "400 No")(exchange)
            self.cuts += 1
        self.last = received
        body = blocks.whole(wire_of(received), [("text", "Hello.")], 3)
        counts = {"prompt_eval_count": min(len(received.body) // 4, size)} if is_own else {}
        return (
            exchange.whole(encode(json.loads(body) | counts | {"usage": None}))
            if is_own
            else gives(("text", "Hello."))(exchange)
        )


def of_size(tokens, wire=Chat, opening="Hi", **fields):
    request = chat(user(opening), assistant("Yes"), user("the " * tokens), max_tokens=100)
    written = APIS[wire.name].from_chat(request)
    return (
        {"model": "m", "stream": False}
        | ({"max_tokens": 100} if wire is Messages else {})
        | written
        | fields
    )


def post(port, request, wire=Chat):
    reply = send(port, "POST", wire.path, encode(request))
    return reply.status, reply.read()


def test_it_is_raised_in_large_steps_and_never_lowered(upstream, proxy, caplog, wire):
    caplog.set_level("INFO", "toolmend")
    server, port = Windowed(upstream), proxy(fit="always")
    for tokens in (10, 1000, 6000, 9000, 10, 14_000, 40_000, 10):
        assert post(port, of_size(tokens, wire, str(tokens)), wire)[0] == 200
    assert (server.loads, server.cuts) == ([4096, 16_384, 65_536], 0)
    raises = [record.fields for record in caplog.records if record.msg == "window"]
    assert raises == [{"tokens": 16_384, "before": 4096}, {"tokens": 65_536, "before": 16_384}]


def test_clients_of_two_apis_share_it(upstream, proxy):
    server, port = Windowed(upstream), proxy(fit="always")
    post(port, of_size(6000))
    post(port, of_size(10, Messages, model="M:latest"), Messages)
    counted = send(port, "POST", "/v1/messages/count_tokens", encode(of_size(900, Messages)))
    assert server.loads == [4096, 16_384] and 900 <= json.load(counted)["input_tokens"] < 1000


@pytest.mark.parametrize(("default", "tokens"), [(4096, 500), (32_768, 6000), (131_072, 30_000)])
def test_a_prompt_that_fits_changes_nothing(upstream, proxy, wire, default, tokens):
    server, request = Windowed(upstream, default), of_size(tokens, wire)
    post(proxy(fit="always"), request, wire)
    assert server.loads == [default] and (wire is not Chat or server.last.body == encode(request))


@pytest.mark.parametrize("server_has", [{"default": 131_072}, {"loaded": 131_072}])
def test_a_larger_window_than_the_ceiling_is_used_as_it_is(upstream, proxy, server_has):
    server = Windowed(upstream, **server_has)
    assert post(proxy(fit="always"), of_size(90_000))[0] == 200
    assert (server.loads, server.cuts) == ([131_072], 0)


@pytest.mark.parametrize(("ceiling", "limits"), [(8192, {}), (65_536, {"trained": 8192})])
def test_past_the_ceiling(upstream, proxy, wire, ceiling, limits):
    server = Windowed(upstream, **limits)
    status, body = post(proxy(fit="always", max_context=ceiling), of_size(9000, wire), wire)
    assert server.loads == [4096, 8192]
    if wire is Ollama:
        assert (status, server.cuts) == (200, 1)
    else:
        assert (status, server.cuts) == (400, 0) and b"prompt is too long" in body


def test_a_prompt_of_more_tokens_than_it_seems_is_not_cut(upstream, proxy, monkeypatch, wire):
    monkeypatch.setattr("toolmend.fit.estimates.BYTES_PER_TOKEN", 40)
    server = Windowed(upstream)
    assert post(proxy(fit="always"), of_size(20_000, wire), wire)[0] == 200
    assert (server.loads, server.cuts) == ([4096, 16_384, 65_536], 0)


@pytest.mark.parametrize(
    ("tokens", "status", "loads"), [(20_000, 200, [4096, 32_768]), (40_000, 400, [4096, 32_768])]
)
def test_a_size_that_does_not_load_is_given_up(upstream, proxy, tokens, status, loads):
    server, port = Windowed(upstream, memory=32_768), proxy(fit="always")
    assert post(port, of_size(tokens))[0] == status
    upstream.requests.clear()
    assert post(port, of_size(20_000))[0] == 200
    assert (server.loads, len(upstream.requests)) == (loads, 1)


def test_where_no_larger_size_loads_the_default_still_works(upstream, proxy):
    server, port = Windowed(upstream, memory=4096), proxy(fit="always")
    assert [post(port, of_size(tokens))[0] for tokens in (6000, 3500, 10)] == [400, 200, 200]
    assert (server.loads, server.cuts) == ([4096], 0)


@pytest.mark.parametrize(
    ("own", "sent"),
    [
        ({"options": {"num_ctx": 2048}}, {"options": {"num_ctx": 2048}}),
        ({"truncate": True}, {"truncate": True, "options": {"num_ctx": 16_384}}),
        ({"options": {"seed": 1}}, {"truncate": False, "options": {"seed": 1, "num_ctx": 16_384}}),
    ],
)
def test_what_ollamas_own_client_sends_is_left_alone(upstream, proxy, own, sent):
    server, request = Windowed(upstream), of_size(6000, Ollama)
    post(proxy(fit="always"), request | own, Ollama)
    assert server.last.json == request | sent


def test_an_agent_starts_at_the_size_that_it_needs(upstream, proxy):
    server, port = Windowed(upstream), proxy(fit="always", least_context=48_000)
    post(port, of_size(10))
    assert server.loads == [4096]
    post(port, of_size(10, tools=[tool()]))
    assert server.loads == [4096, 65_536]


def test_a_gateway_without_ollamas_chat_route_is_left_alone(upstream, proxy):
    Windowed(upstream)
    (whole,) = upstream.scripts
    missing = fails("404 page not found", "404 No")
    upstream.scripts = [lambda e: (missing if e.received.target == Ollama.path else whole)(e)]
    port, request = proxy(fit="always"), of_size(6000)
    for _ in range(2):
        assert post(port, request)[0] == 200 and upstream.requests[-1].body == encode(request)


def test_the_default_mode_changes_no_window(upstream, proxy):
    server = Windowed(upstream)
    post(proxy(), of_size(6000))
    assert (server.loads, len(upstream.requests)) == ([4096], 1)


@pytest.fixture(scope="module")
def real():
    with ollama_server() as server:
        server.create(MODEL, "Read to the end.")
        server.create("no-tools", "Read to the end.", OLLAMA_NO_TOOLS)
        yield server


def long_request(wire, stream, model=MODEL):
    request = chat(
        system("Be brief"), user("the " * 3000), assistant("Yes"), user("So?"), tools=[tool()]
    )
    limit = {"max_tokens": 50} if wire is Messages else {}
    usage = {"stream_options": {"include_usage": True}} if stream and wire is Chat else {}
    return APIS[wire.name].from_chat(request) | {"model": model, "stream": stream} | limit | usage


@pytest.mark.servers
@pytest.mark.parametrize("model", [MODEL, "no-tools"])
def test_a_real_ollama_reads_a_long_prompt_whole(real, proxy, model):
    port = proxy(upstream=real.url, fit="always")
    for wire in WIRES:
        for stream in (False, True):
            status, body = post(port, long_request(wire, stream, model), wire)
            counts = [int(n) for n in COUNT.findall(body)]
            assert status == 200 and b"Read to" in body and max(counts) > 6000
    assert [m["name"] for m in json.load(send(real.port, "GET", "/api/tags"))["models"]] in (
        [f"{MODEL}:latest", "no-tools:latest"],
        ["no-tools:latest", f"{MODEL}:latest"],
    )


@pytest.mark.servers
def test_a_real_ollama_overflows_under_a_low_ceiling(real, proxy, caplog):
    real.create("small", "Read to the end.")
    port = proxy(upstream=real.url, fit="always", max_context=4096)
    for wire in WIRES:
        status, body = post(port, long_request(wire, True, "small"), wire)
        assert (status, b"prompt is too long" in body) == (
            (200, False) if wire is Ollama else (400, True)
        )
    eventually(lambda: any(record.msg == "caution" for record in caplog.records))


@pytest.mark.servers
@pytest.mark.parametrize(
    "schema",
    [
        {"properties": {"a": {"oneOf": [{"type": "integer"}, {"enum": ["w_kept"]}]}}},
        {"properties": {"a": {"allOf": [{"type": "string", "description": "w_kept"}]}}},
        {"properties": {"a": {"type": "string", "const": "w_kept"}}},
        {"properties": {"a": {"anyOf": [{"const": "w_kept"}, {"const": "b"}]}}},
        {"properties": {"a": {"type": "object", "additionalProperties": {"enum": ["w_kept"]}}}},
        {"anyOf": [{"properties": {"w_kept": {"type": "string"}}}, {"required": ["b"]}]},
    ],
)
def test_keywords_that_a_real_ollama_drops_reach_the_prompt(real, proxy, schema):
    tools = [tool(parameters={"type": "object"} | schema)]
    request = chat(user("Hi"), model=MODEL, tools=tools, _debug_render_only=True)
    assert b"w_kept" not in post(real.port, request)[1]
    assert b"w_kept" in post(proxy(upstream=real.url, fit="always"), request)[1]
