"""The questions about a server, answered from pages in the shapes that each server gives."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.servers import ollama_server
from tests.support.upstream import send
from tests.support.wire import encode
from toolmend.servers.context import context_size
from toolmend.servers.kinds import ServerKind, server_kind
from toolmend.servers.models import model_names
from toolmend.servers.ollama import OllamaWindow, is_ollama, load_request, ollama_window
from toolmend.servers.questions import ask
from toolmend.wire.jsonio import loads


def answer(question, pages):
    return ask(question, lambda request: pages.get(request.path.partition("?")[0]))


def listing(**fields):
    return {"/v1/models": {"data": [{"id": "other", "max_model_len": 1}, {"id": "m"} | fields]}}


PROPS = {"/props": {"default_generation_settings": {"n_ctx": 16384}}}
OLLAMA = {
    "/api/version": {"version": "0.24.0"},
    "/api/ps": {"models": []},
    "/api/show": {
        "parameters": 'stop "num_ctx 7"\nnum_ctx                        8192\ntemperature 0',
        "model_info": {"general.architecture": "qwen3", "qwen3.context_length": 40960},
    },
}
LOADED = {"/api/ps": {"models": [{"name": "M:latest", "context_length": 4096}]}}
LOCAL_AI = OLLAMA | {"/system": {"backends": [], "loaded_models": None}}
ROUTER = listing(owned_by="llamacpp", context_length=262144)
LM_STUDIO = {"id": "m", "loaded_context_length": 43, "max_context_length": 99}


@pytest.mark.parametrize(
    ("pages", "in_force", "trained"),
    [
        (listing(max_model_len=40), 40, None),
        (listing(meta={"n_ctx": 41, "n_ctx_train": 99}), 41, 99),
        ({"/v1/models": {"data": [{"id": "any", "max_model_len": 40}]}}, 40, None),
        (ROUTER | PROPS, 16384, 262144),
        (ROUTER, None, 262144),
        (listing(context_length=262144) | PROPS, 16384, None),
        (listing(context_length=500), 500, None),
        (listing(max_input_tokens=600), 600, None),
        (listing() | {"/api/v0/models": {"data": [LM_STUDIO]}}, 43, 99),
        (OLLAMA, 8192, 40960),
        (OLLAMA | LOADED, 4096, 40960),
        (OLLAMA | {"/api/show": None}, None, None),
        (LOCAL_AI | LOADED, None, None),
    ],
)
def test_the_size_in_force_and_the_trained_one(pages, in_force, trained):
    size = answer(context_size("m"), pages)
    assert (size.in_force, size.trained) == (in_force, trained)


@pytest.mark.parametrize(
    ("pages", "kind"),
    [
        (PROPS, ServerKind.LLAMA_CPP),
        (PROPS | listing(owned_by="tabbyAPI"), ServerKind.TABBY_API),
        (OLLAMA, ServerKind.OLLAMA),
        (LOCAL_AI, ServerKind.LOCAL_AI),
        ({"/system": LOCAL_AI["/system"]}, ServerKind.LOCAL_AI),
        ({"/get_model_info": {"is_generation": True}}, ServerKind.SGLANG),
        (listing(), None),
    ],
)
def test_the_kind(pages, kind):
    assert answer(server_kind(), pages) == kind
    assert answer(is_ollama(), pages) == (kind is ServerKind.OLLAMA)


@pytest.mark.parametrize(
    ("window", "ceiling"),
    [
        (OllamaWindow(), 65536),
        (OllamaWindow(loaded=4096, trained=262144), 65536),
        (OllamaWindow(trained=32768), 32768),
        (OllamaWindow(configured=99999, trained=32768), 32768),
        (OllamaWindow(loaded=131072, trained=262144), 131072),
        (OllamaWindow(configured=131072), 131072),
    ],
)
def test_the_ceiling(window, ceiling):
    assert window.ceiling(65536) == ceiling


SIZES = ["n_ctx", "context_length", "max_model_len"]
KEYS = st.sampled_from(["data", "models", "id", "name", "meta", "parameters", "model_info", *SIZES])
ANY_PAGE = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["m", "\ud800", ""]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=4),
)


@given(st.data())
def test_no_page_breaks_a_question(data):
    def fetch(request):
        return data.draw(ANY_PAGE)

    assert all(name.isprintable() for name in ask(model_names(), fetch))
    assert ask(server_kind(), fetch) is None
    size = ask(context_size("m"), fetch).in_force
    assert size is None or (type(size) is int and size > 0)


@pytest.mark.servers
def test_the_real_ollama():
    with ollama_server(OLLAMA_CONTEXT_LENGTH="3072") as server:

        def fetch(request):
            body = request.body and encode(request.body)
            with send(server.port, request.method, request.path, body) as reply:
                return loads(reply.read()) if reply.status == 200 else None

        server.create("plain", "")
        server.create("roomy", "", "PARAMETER num_ctx 5120")
        assert ask(is_ollama(), fetch) and ask(server_kind(), fetch) is ServerKind.OLLAMA
        assert sorted(ask(model_names(), fetch)) == ["plain:latest", "roomy:latest"]
        roomy = ask(ollama_window("roomy"), fetch)
        assert (roomy.loaded, roomy.in_force) == (None, 5120) and roomy.trained > 5120
        assert ask(ollama_window("plain"), fetch).in_force is None
        fetch(load_request("plain"))
        assert ask(ollama_window("plain"), fetch).in_force == 3072
