"""What is saved: without secrets, and bounded."""

import json
import random

import pytest

from tests.check.helpers import KEY, outcomes, run_probes, saying, serving, spoiled
from toolmend.check.probes import kit
from toolmend.check.reports.html import render_html
from toolmend.check.trace import TRACE_BYTES
from toolmend.fixture.model import AnswerCall

TOKEN = "sk-" + "Qv5Rw6" * 5
PASSWORD = "Jk4-hunter-Pm9"


def everything_saved(behave, probes, **options):
    with serving(behave) as server:
        run = run_probes(server.url, probes, **options)
    results, trace = run.results(), run.trace()
    return json.dumps([results, trace]) + render_html(results, trace), trace


def assert_no_part_of(secret, text):
    assert not [secret[i : i + 6] for i in range(len(secret) - 5) if secret[i : i + 6] in text]


@pytest.mark.parametrize("field", ["content", "reasoning_content", "arguments"])
def test_secrets_split_across_deltas_are_masked(field):
    rng = random.Random(5)
    text = json.dumps({"text": f"{KEY} {TOKEN}", "password": PASSWORD, "note": "survives"})

    def delta(part):
        if field != "arguments":
            return {field: part}
        other = {"index": 1, "function": {"arguments": "."}}
        return {"tool_calls": [{"index": 0, "function": {"arguments": part}}, other]}

    def behave(http):
        size = rng.randint(1, 9)
        parts = [text[start : start + size] for start in range(0, len(text), size)]
        choices = [{"delta": delta(p), "logprobs": {"bytes": list(p.encode())}} for p in parts]
        http.send("".join(f"data: {json.dumps({'choices': [c]})}\n\n" for c in choices).encode())

    for _ in range(6):
        saved, trace = everything_saved(behave, "echo-stream")
        events = trace["probes"][0]["requests"][0]["response"]["events"]
        deltas = [json.loads(event["data"])["choices"][0]["delta"] for event in events]
        joined = "".join(d.get(field) or "" for d in deltas) + "".join(
            d["tool_calls"][0]["function"]["arguments"] for d in deltas if "tool_calls" in d
        )
        assert json.loads(joined) == {
            "text": "[redacted] [redacted]",
            "password": "[redacted]",
            "note": "survives",
        }
        assert "bytes" not in saved
        for secret in (KEY, TOKEN, PASSWORD):
            assert_no_part_of(secret, saved)


@pytest.mark.parametrize("padding", range(60, 95, 7))
def test_shortening_a_quotation_never_leaves_half_a_secret(padding):
    saved, _ = everything_saved(saying("." * padding + KEY), "echo")
    assert_no_part_of(KEY, saved)


@pytest.mark.parametrize(
    "arguments",
    [
        '{"text": "@", "password": "#"}',
        '{"text": "@", "password": {"value": "#"}}',
        '{"password": "#", "password": 1}',
        '{"password": "#',
    ],
)
def test_credentials_in_a_call_stay_out_of_the_reason_and_the_evidence(arguments):
    def spoil(request, answer):
        text = json.loads(answer.calls[0].arguments)["text"]
        answer.calls = [AnswerCall("echo", arguments.replace("@", text).replace("#", PASSWORD))]

    saved, _ = everything_saved(spoiled(spoil), "echo,echo-stream")
    assert "password" in saved
    assert_no_part_of(PASSWORD, saved)


@pytest.mark.parametrize("api", ["messages", "responses", "ollama"])
@pytest.mark.parametrize("field", ["content", "reasoning", "calls"])
def test_secrets_in_the_streams_of_other_apis_are_masked(api, field):
    text = json.dumps({"text": f"{KEY} {TOKEN}", "password": PASSWORD, "note": "survives"})

    def spoil(request, answer):
        setattr(answer, field, [AnswerCall("echo", text)] if field == "calls" else text)

    saved, _ = everything_saved(spoiled(spoil), "echo-stream", api=api)
    assert "surv" in saved or "ives" in saved
    for secret in (KEY, TOKEN, PASSWORD):
        assert_no_part_of(secret, saved)


def test_cookies_and_errors_that_repeat_the_key():
    headers = {"Set-Cookie": f"session={PASSWORD}", "X-Seen": KEY}
    saved, _ = everything_saved(lambda http: http.send({"error": KEY}, 401, headers), "echo")
    assert "Set-Cookie" in saved
    assert_no_part_of(KEY, saved)
    assert_no_part_of(PASSWORD, saved)


@pytest.mark.parametrize("probe", ["echo", "echo-stream"])
@pytest.mark.parametrize("filler", ["a", "🙂\x01"])
def test_a_large_reply_is_judged_whole_and_then_truncated(probe, filler):
    def pad(request, answer):
        answer.content = filler * (300_000 if filler == "a" else 30_000)

    with serving(spoiled(pad)) as server:
        run = run_probes(server.url, probe)
    (entry,) = run.trace()["probes"][0]["requests"]
    assert outcomes(run)[probe]["status"] == "pass"
    assert entry["truncated"] is True
    assert "[truncated" in json.dumps(entry["response"])
    assert TRACE_BYTES / 2 < len(json.dumps(entry)) <= TRACE_BYTES
    assert probe == "echo" or entry["response"]["events"][-1]["data"] == "[DONE]"


def test_a_large_request_is_bounded_too():
    tools = tuple(kit.tool(f"t{n}", "word " * 2000) for n in range(40))
    with serving(spoiled()) as server:
        run = run_probes(server.url, "many-tools", own_tools=tools)
    entries = run.trace()["probes"][0]["requests"]
    assert [entry["truncated"] for entry in entries] == [False, True, False, True]
    assert max(len(json.dumps(entry)) for entry in entries) <= TRACE_BYTES
