"""The real Ollama's own API and SDK, with scripted models."""

import pytest
from ollama import ResponseError

from tests.support.official import ask_officially
from tests.support.samples import LEAK, OBAN, REQUEST
from tests.support.servers import OLLAMA_XML_PARSER, ollama_server
from tests.support.upstream import metrics_of
from tests.support.wire import WIRES, Chat, Ollama

BROKEN = LEAK.replace("</parameter>", "")
pytestmark = [pytest.mark.servers, pytest.mark.parametrize("stream", [False, True])]


@pytest.fixture(scope="module")
def ollama():
    with ollama_server() as server:
        server.create("leak", LEAK.removeprefix("<tool_call>\n"))
        server.create("swallow", LEAK)  # its template's parser expects JSON
        yield server


def asked(port, model, wire, stream):
    usage = {"stream_options": {"include_usage": True}} if wire is Chat and stream else {}
    request = wire.request(REQUEST) | {"model": model} | usage
    return ask_officially(port, wire, request, stream=stream)


def test_a_leak_is_repaired(ollama, proxy, stream):
    assert asked(ollama.port, "leak", Ollama, stream).calls == []
    assert asked(proxy(upstream=ollama.url), "leak", Ollama, stream).calls == [OBAN]


@pytest.mark.parametrize("wire", WIRES, ids=lambda wire: wire.name)
def test_a_swallowed_call_is_noticed_and_then_recovered(ollama, proxy, stream, wire):
    port = proxy(upstream=ollama.url)
    assert asked(port, "swallow", wire, stream).calls == []
    assert metrics_of(port)[f'failed_attempts_total{{api="{wire.name}",cause="swallowed"}}'] == 1
    port = proxy(upstream=ollama.url, retries=2)
    for _ in range(5):
        assert asked(port, "swallow", wire, stream).calls == [OBAN]
    # From the third turn on, it starts with what has worked.
    assert metrics_of(port)['recoveries_total{outcome="recovered"}'] == 2


def test_the_parsers_error_is_noticed(ollama, proxy, stream):
    # After this error Ollama 0.24.0 answers no more requests for the model, so it is made anew.
    model = ollama.create(f"broken-{stream}", BROKEN + " " * stream, OLLAMA_XML_PARSER)
    port = proxy(upstream=ollama.url)
    with pytest.raises(ResponseError, match="XML syntax error"):
        asked(port, model, Ollama, stream)
    assert metrics_of(port)['failed_attempts_total{api="ollama",cause="parser-error"}'] == 1
