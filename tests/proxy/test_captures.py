"""Every reply recorded from a real Ollama and a real vLLM, through the proxy."""

import json
from pathlib import Path

import pytest

from tests.support.official import ask_officially
from tests.support.upstream import eventually, metrics_of, play_capture, send
from tests.support.wire import WIRES, encode
from toolmend import Options

FOLDER = Path(__file__).parents[1] / "captures"
REQUESTS = {
    f"{server}/{name}": request
    for server in ("ollama", "vllm")
    for name, request in json.loads((FOLDER / server / "requests.json").read_text()).items()
}
PARIS = [("get_weather", {"city": "Paris"})]
OSLO = [("get_weather", {"city": "Oslo", "days": 2})]


def named(server, apis, cases, modes=("", "-stream")):
    names = (f"{server}/{api}-{case}{mode}" for api in apis for case in cases for mode in modes)
    return [name for name in names if name in REQUESTS]


V1 = ("chat", "messages", "responses")
WITHOUT_OPENER = ("leak", "grammar-leak", "bare")
LEAKS = [
    *named("ollama", ["api"], ["leak", "thinking-leak"]),
    *named("vllm", V1, [*WITHOUT_OPENER, "badjson"], [""]),
    *named("vllm", ["responses"], WITHOUT_OPENER, ["-stream"]),
    *named("vllm", V1, ["noopen"]),
]
SWALLOWED = [
    *named("vllm", ["chat", "messages"], WITHOUT_OPENER, ["-stream"]),
    *named("ollama", ["api", *V1], ["swallow", "swallow-late", "swallow-name", "swallow-logprobs"]),
]
PARSER_ERRORS = [name for name in REQUESTS if "parse-error" in name]
# On these routes Ollama leaves its late error out, and just does not end the stream.
UNENDED = named("ollama", V1, ["parse-error-late"], ["-stream"])
# vLLM closes these with no output, no finish reason and no error.
ENGINE_FAILURES = ["vllm/error-chat-engine-stream", "vllm/error-responses-engine-stream"]
ERRORS = {
    "no-tools": "no-tool-support",
    "noparser": "no-tool-support",
    "parse-error": "parser-failed",
    "error-context": "context-overflow",
    "error-no-model": "model-missing",
    "error-thinking": "unsupported-field",
    "error-chat-engine": "crashed",
}


def wire_of(name):
    return next((wire for wire in WIRES if REQUESTS[name]["path"] == wire.path), None)


def counted(port, metric):
    return {key: n for key, n in metrics_of(port).items() if key.startswith(f"{metric}_total")}


def test_every_capture_has_its_request():
    assert {f"{p.parent.name}/{p.stem}" for p in FOLDER.glob("*/*.http")} == set(REQUESTS)


@pytest.mark.parametrize("name", [name for name in REQUESTS if name not in LEAKS])
def test_all_else_passes_byte_for_byte_and_each_failure_is_counted(upstream, proxy, name):
    status, body = play_capture(upstream, FOLDER / f"{name}.http")
    port, wire = proxy(fit="off"), wire_of(name)
    reply = send(port, "POST", REQUESTS[name]["path"], encode(REQUESTS[name]["body"]))
    assert (reply.status, reply.read()) == (status, body)
    failure = "swallowed" if name in SWALLOWED else "parser-error" if name in PARSER_ERRORS else ""
    failure = "garbled" if name in UNENDED + ENGINE_FAILURES else failure
    labels = f'api="{wire and wire.name}",cause="{failure}"'
    expected = {f"failed_attempts_total{{{labels}}}": 1} if failure else {}
    assert counted(port, "failed_attempts") == expected
    assert not counted(port, "repairs")
    if wire and (status != 200 or b'{"error"' in body):
        cause = next(cause for word, cause in ERRORS.items() if word in name)
        labels = f'api="{wire.name}",cause="{cause}",status="{status}"'
        assert counted(port, "server_errors") == {f"server_errors_total{{{labels}}}": 1}


@pytest.mark.parametrize("name", LEAKS)
def test_the_official_sdk_assembles_each_visible_leak(upstream, proxy, name):
    play_capture(upstream, FOLDER / f"{name}.http")
    port, wire, request = proxy(), wire_of(name), REQUESTS[name]["body"]
    seen = ask_officially(port, wire, request, stream=name.endswith("-stream"))
    assert (seen.calls, seen.finish) == (PARIS if "ollama" in name else OSLO, wire.called)
    assert "<" not in seen.text + seen.thought
    eventually(lambda: list(counted(port, "repairs").values()) == [1])
    assert not counted(port, "failed_attempts")


@pytest.mark.parametrize("name", named("vllm", V1, ["badjson"], ["-stream"]))
def test_fix_arguments_mends_the_call_that_vllm_garbles(upstream, proxy, name):
    play_capture(upstream, FOLDER / f"{name}.http")
    port = proxy(options=Options(fix_arguments=True))
    assert ask_officially(port, wire_of(name), REQUESTS[name]["body"], stream=True).calls == OSLO


@pytest.mark.parametrize("name", [name for name in SWALLOWED if "vllm" in name])
def test_a_retry_recovers_the_call_that_vllm_swallows(upstream, proxy, name):
    scripts = []
    for capture in (name, name.removesuffix("-stream")):
        play_capture(upstream, FOLDER / f"{capture}.http")
        scripts += upstream.scripts
    upstream.scripts = scripts
    seen = ask_officially(proxy(retries=1), wire_of(name), REQUESTS[name]["body"], stream=True)
    assert (seen.text, seen.calls) == ("" if "bare" in name else "Let me check.\n", OSLO)
    assert [request.json["stream"] for request in upstream.requests] == [True, False]


@pytest.mark.parametrize("name", ENGINE_FAILURES)
def test_a_retry_follows_a_failure_of_vllms_engine(upstream, proxy, name):
    wire, scripts = wire_of(name), []
    for capture in (name, f"vllm/{wire.name}-native"):
        play_capture(upstream, FOLDER / f"{capture}.http")
        scripts += upstream.scripts
    upstream.scripts = scripts
    request = REQUESTS[f"vllm/{wire.name}-native-stream"]["body"]
    seen = ask_officially(proxy(retries=1), wire, request, stream=True)
    assert (seen.calls, seen.finish) == (OSLO, wire.called)


@pytest.mark.parametrize(
    "name",
    [
        name
        for server in ("ollama", "vllm")
        for name in named(server, ["api", *V1], ["plain", "native", "native-two", "thinking"])
    ],
)
def test_with_retries_a_healthy_turn_still_costs_one_request(upstream, proxy, name):
    _, body = play_capture(upstream, FOLDER / f"{name}.http")
    request = {"stream_options": {"include_usage": True}} | REQUESTS[name]["body"]
    assert send(proxy(retries=2), "POST", REQUESTS[name]["path"], encode(request)).read() == body
    assert len(upstream.requests) == 1
