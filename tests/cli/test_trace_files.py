"""The commands that read a trace. The sample was written by the first release with `--trace`."""

import json
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from tests.check.helpers import invoke, serving, spoiled
from toolmend.check.inputs.requestfile import read_request
from toolmend.cli.main import main
from toolmend.fixture.faults import FAULTS

SAMPLE = Path(__file__).with_name("trace-v1.json").read_text("utf-8")
TRACE = json.loads(SAMPLE)
REPLAYED = (
    "1caed4d2 attempt 1: the server's error: HTTP 400, no-tool-support\n"
    '1caed4d2 attempt 2: repaired (hermes)\n  tide {"port":"Oban"}\n'
    "1 without a reply, 1 repaired\n"
)


def replay(content, *options):
    return CliRunner().invoke(main, ["replay", *options], input=content)


def with_request(**fields):
    return json.dumps(TRACE | {"request": TRACE["request"] | fields})


def with_reply(**fields):
    attempt = TRACE["attempts"][1]
    return json.dumps(TRACE | {"attempts": [attempt | {"reply": attempt["reply"] | fields}]})


@pytest.mark.parametrize(
    "content",
    [
        SAMPLE.encode(),
        SAMPLE.replace("\n", "\r\n").encode("utf-16"),
        json.dumps(TRACE | {"a later field": 1}, sort_keys=True).encode("utf-8-sig"),
    ],
    ids=["as written", "from Windows", "sorted"],
)
def test_a_trace_of_version_1_still_opens(content):
    result = replay(content)
    assert (result.exit_code, result.output) == (0, REPLAYED)
    request = read_request(content)
    assert (request.api, request.body) == ("messages", json.loads(TRACE["request"]["body"]))


def test_todays_options_count():
    assert "attempt 2: left alone: limit" in replay(SAMPLE, "--max-held", "10").output


def test_a_turn_without_an_attempt_and_an_error_within_a_reply():
    assert "before any attempt" in replay(json.dumps(TRACE | {"attempts": []})).output
    error = 'data: {"error": {"message": "Failed to parse input at pos 0: x"}}\n\n'
    assert "HTTP 200, parser-failed" in replay(with_reply(body=error)).output


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (SAMPLE[:-200], "the trace is damaged: Input data was truncated"),
        (json.dumps(TRACE | {"version": 2, "request": 7}), "upgrade toolmend"),
        (json.dumps(TRACE | {"attempts": [{}]}), "damaged: Object missing required field"),
        (json.dumps(TRACE | {"api": "\x1b[2J"}), "damaged: Invalid enum value"),
        (with_request(encoding="base64"), "the trace is damaged"),
        (with_request(body="[1"), "JSON"),
    ],
    ids=range(6),
)
def test_a_damaged_trace_gets_one_clear_line(upstream, tmp_path, content, cause):
    (path := tmp_path / "trace.json").write_text(content)
    checked = invoke("check", "--base-url", upstream.url, "--request", str(path))
    for result in (replay(content), checked):
        assert result.exit_code == 2 and cause in result.stderr
        assert result.stderr.rstrip("\n").isprintable()
    assert upstream.requests == []


@given(st.integers(0, len(SAMPLE)), st.integers(0, 40), st.sampled_from(["", '"', "\\", "{", "7"]))
def test_no_damage_brings_a_traceback(start, length, put):
    result = replay(SAMPLE[:start] + put + SAMPLE[start + length :])
    assert result.exit_code in (0, 2) and isinstance(result.exception, SystemExit | None)


def test_a_request_that_quotes_a_trace_is_not_one():
    body = {"model": "m", "messages": [{"role": "user", "content": SAMPLE}]}
    assert read_request(json.dumps(body).encode()).body == body


def test_check_sends_and_shrinks_its_request(tmp_path):
    roles = ("developer", "developer", "user")
    request = {"model": "mine", "input": [{"role": r, "content": "My diary"} for r in roles]}
    trace = json.loads(with_request(body=json.dumps(request))) | {"api": "responses"}
    (path := tmp_path / "trace.json").write_text(json.dumps(trace))
    with serving(spoiled(FAULTS["strict-system"].spoil)) as server:
        options = ["--request", str(path), "--output", str(tmp_path / "o")]
        assert invoke("check", "--base-url", server.url, *options).exit_code == 1
    assert (server.seen[0].path, server.seen[0].body) == ("/v1/responses", request)
    smallest = json.loads((tmp_path / "o/smallest-request.json").read_text())
    assert smallest["input"] == [{"role": "developer", "content": "text"}] * 2


def test_the_proxy_says_what_traces_hold(configure, tmp_path):
    (caution,) = configure("--trace", str(tmp_path)).cautions
    assert caution.startswith("traces hold whole conversations")
