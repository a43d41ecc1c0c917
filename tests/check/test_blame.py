"""The blame rules that no single fixture fault shows."""

import json
import random
import re

import pytest

from tests.check.helpers import (
    WHOLE_JOB,
    InProcessClient,
    outcome,
    outcomes,
    run_probes,
    saying,
    serving,
    spoiled,
)
from toolmend.check.apis.reply import Reply
from toolmend.check.http.client import Chunk, Connection, Response
from toolmend.check.http.events import TimedEvent
from toolmend.check.probes import CLIENT_PROBES, PROBES
from toolmend.check.probes.clients import CLIENTS
from toolmend.check.probes.values import silence_warning
from toolmend.check.reports.html import render_html
from toolmend.fixture.apis import ROUTES
from toolmend.fixture.faults import FAULTS
from toolmend.fixture.model import AnswerCall, FixtureRejection, respond


def editing(old, new):
    def spoil(request, answer):
        for call in answer.calls:
            call.arguments = call.arguments.replace(old, new)

    return spoil


def setting(**fields):
    return lambda request, answer: vars(answer).update(fields)


def only_streamed(spoil):
    return lambda request, answer: request.streamed and spoil(request, answer)


def rejecting(status, message, when=lambda request: True):
    def spoil(request, answer):
        if when(request):
            raise FixtureRejection(status, message)

    return spoil


def wrong_tool(request, answer):
    answer.calls[0].name = next(iter(request.tools))


def stops_at_marker(request, answer):
    text = json.loads(answer.calls[0].arguments)["text"]
    answer.calls = [AnswerCall.of("write_file", {"text": text.partition("</tool_call>")[0]})]


def never_the_same(request, answer):
    answer.calls = [AnswerCall.of("set_timer", {"minutes": request.number})]


def empties_the_last(request, answer):
    answer.calls[-1].arguments = "{}"


def same_ids(request, answer):
    for call in answer.calls:
        call.id = "call_1"


def swallows_the_rest(request, answer):
    answer.calls, answer.completion_tokens = answer.calls[:1], 90


def adds_words(request, answer):
    answer.content = answer.content and f"It is {answer.content}"


def ignores_limit(request, answer):
    request.max_tokens = None
    vars(answer).update(vars(respond(request)))


def is_long(request):
    return len(json.dumps(request.messages)) > 40_000


TEXT = {"calls": [], "finish": "stop", "completion_tokens": 2}
WRONG_VALUE, ONE_CALL = FAULTS["wrong-value"].spoil, FAULTS["one-call-only"].spoil
SWALLOWED, SWALLOWS = FAULTS["swallowed"].spoil, ("fail", "server", "swallowed the call")

CASES = [
    ("echo", setting(content="No.", **TEXT), "fail", "server", "not enforced"),
    ("echo", setting(calls=[], finish="length"), "fail", "unclear", "token limit"),
    ("echo", rejecting(400, "bad tool_choice"), "unsupported", None, "HTTP 400"),
    ("echo", rejecting(500, "boom"), "error", "server", "HTTP 500: boom"),
    ("echo", setting(content="</tool_call>"), "fail", "server", "beside the call"),
    ("round-trip", adds_words, "fail", "model", "not just the tool result"),
    ("round-trip", FAULTS["ignored-tool-result"].spoil, "fail", "unclear", "was ignored"),
    ("auto", setting(calls=[]), "fail", "server", "no call came"),
    ("auto", only_streamed(WRONG_VALUE), "fail", "server", "passes when whole"),
    ("auto", only_streamed(setting(**TEXT)), "fail", "server", "passes when whole"),
    ("auto", setting(content='echo(text="x")', **TEXT), "fail", "server", "leaked"),
    ("auto", setting(content="I could use echo(text=…).", **TEXT), "inconclusive", "model", "said"),
    ("stream-parity", never_the_same, "inconclusive", None, "two whole replies"),
    ("stream-parity", only_streamed(setting(**TEXT)), "fail", "server", "differ"),
    ("parallel", same_ids, "fail", "server", "two calls have the same id"),
    ("parallel", lambda request, answer: answer.calls.pop(), "fail", "model", "received 2"),
    ("parallel", swallows_the_rest, "fail", "unclear", "though the model wrote 90 tokens"),
    ("echo", SWALLOWED, "fail", "server", "swallowed the call"),
    ("auto", setting(content="Wait.", calls=[], finish="stop", completion_tokens=30), *SWALLOWS),
    ("stream-parity", only_streamed(SWALLOWED), *SWALLOWS),
    ("tool-choice", SWALLOWED, *SWALLOWS),
    ("parallel", empties_the_last, "fail", "server", "emptied"),
    ("parallel", lambda request, answer: answer.calls.reverse(), "pass", None, ""),
    ("many-tools", wrong_tool, "fail", "model", "wrong tool name"),
    ("cut-off", setting(calls=[], reasoning="Hm"), "inconclusive", None, "in the reasoning"),
    ("cut-off", setting(calls=[], content="<tool_call>{"), "fail", "server", "cut-off call leaked"),
    ("cut-off", setting(calls=[]), "pass", None, ""),
    ("cut-off", ignores_limit, "fail", "server", "whole value came"),
    (
        "cut-off",
        setting(calls=[AnswerCall("write_file", "{}")], finish="tool_calls"),
        *("fail", "server", "was cut off"),
    ),
    ("verbatim", stops_at_marker, "fail", "server", "stops at </tool_call>"),
    ("verbatim", editing("東京", "Tokyo"), "fail", "unclear", "Tokyo"),
    ("schema-types", editing('"007"', "7"), "fail", "unclear", "control fails too"),
    ("no-arguments", ONE_CALL, "fail", "model", "expected 2 calls"),
    ("no-arguments", only_streamed(ONE_CALL), "fail", "server", "passes when whole"),
    ("reasoning", setting(content="Hm.</think>"), "fail", "server", "think tag"),
    ("reasoning", setting(**TEXT), "fail", "model", "reasoning only"),
    ("history", setting(content="No idea.", **TEXT), "fail", "model", "fails too"),
    ("tool-choice", rejecting(400, "only strings are allowed"), "unsupported", None, "HTTP 400"),
    ("tool-choice", rejecting(500, "boom"), "error", "server", "HTTP 500"),
    ("awkward-schemas", WRONG_VALUE, "fail", "model", "$.device.serial breaks"),
    ("awkward-schemas", rejecting(500, "down"), "error", "server", "plain schema fails too"),
    ("quoted-example", setting(content="No."), "fail", "unclear", "not intact"),
    ("long-context", rejecting(400, "exceeds the context size", is_long), "pass", None, ""),
    ("long-context", rejecting(500, "context deadline exceeded"), "error", "server", "HTTP 500"),
    ("long-context", rejecting(500, "out of memory", is_long), "error", "server", "HTTP 500"),
    ("long-context", WRONG_VALUE, "fail", "model", "prompt_tokens grows"),
    ("long-context", setting(prompt_tokens=4096), "fail", "server", "plateaus"),
    ("large-argument", editing("Line 7:", "Line:"), "fail", "model", "text changed"),
    ("large-argument", only_streamed(editing("Line 7:", "")), "fail", "server", "not streamed"),
]


@pytest.mark.parametrize(("probe", "spoil", "status", "blame", "words"), CASES)
def test_blame(probe, spoil, status, blame, words):
    found = outcome(spoiled(spoil), probe)
    assert (found["status"], found["blame"]) == (status, blame), found["reason"]
    assert words in found["reason"]


def test_an_empty_reply_without_a_count_blames_nobody():
    empty = {"choices": [{"message": {"role": "assistant"}, "finish_reason": "stop"}]}
    found = outcome(lambda http: http.send(empty), "echo", api="chat")
    assert found["code"] == "choice-ignored"
    empty = {"message": {"role": "assistant"}, "done": True, "done_reason": "stop"}
    found = outcome(lambda http: http.send(empty), "echo", api="ollama")
    assert (found["status"], found["blame"]) == ("inconclusive", "unclear")


def test_one_mode_must_fail_on_every_repeat_to_blame_the_server():
    def sometimes(request, answer):
        if request.number == 1:
            WRONG_VALUE(request, answer)

    found = outcome(spoiled(sometimes), "auto", repeat=3)
    assert (found["passed"], found["blame"]) == (2, "model")


def test_a_core_probe_is_the_control_of_its_streamed_twin():
    with serving(spoiled(only_streamed(WRONG_VALUE))) as server:
        assert outcomes(run_probes(server.url, "core"))["echo-stream"]["blame"] == "server"
        assert outcomes(run_probes(server.url, "echo-stream"))["echo-stream"]["blame"] == "model"


def test_undecided_probes_fail_the_run_only_if_nothing_passed():
    with serving(spoiled(FAULTS["prose"].spoil)) as server:
        assert run_probes(server.url, "echo,auto").results()["ok"] is True
        assert run_probes(server.url, "auto").results()["ok"] is False


def test_a_leak_names_its_family_and_parser():
    found = outcome(saying('[TOOL_CALLS]echo[ARGS]{"text": "another value"}'), "auto")
    assert (found["family"], found["blame"]) == ("mistral", "server")
    assert "--tool-call-parser mistral" in found["advice"]
    assert found["repairable"] is False, "the repaired call has the wrong value"


def test_a_leak_that_the_proxy_leaves_alone_says_why():
    found = outcome(saying('<tool_call>{"name": "other", "arguments": {}}</tool_call>'), "auto")
    assert (found["repairable"], found["refused_by"]) == (False, "undeclared")


@pytest.mark.parametrize(("fault", "flags"), [("leak", ""), ("untyped-refs", " --fix-arguments")])
def test_the_proxy_command_has_the_options_that_were_needed(fault, flags):
    with serving(spoiled(FAULTS[fault].spoil)) as server:
        results = run_probes(server.url, "schema-types").results()
    assert results["proxy_command"] == f"toolmend proxy --upstream {server.url} {WHOLE_JOB}{flags}"


def test_round_trip_sends_a_fresh_result_keeps_the_tools_and_forces_nothing():
    with serving(spoiled()) as server:
        run_probes(server.url, "round-trip", repeat=2)
    first, second, _, fourth = (request.body for request in server.seen)
    assert (first["tool_choice"], len(first["tools"])) == ("required", 1)
    assert "tool_choice" not in second
    assert second["tools"] == first["tools"]
    result = second["messages"][-1]
    assert result["tool_call_id"] == second["messages"][-2]["tool_calls"][0]["id"]
    assert result["content"] not in json.dumps([first, fourth])


def test_extra_body_is_sent_but_never_undoes_a_probe():
    extra = {"top_k": 5, "temperature": 0.7, "max_tokens": 900, "stream_options": None}
    with serving(spoiled()) as server:
        run_probes(server.url, "echo-stream,cut-off,stream-parity", extra_body=extra)
    sent = [request.body for request in server.seen]
    assert all(body["top_k"] == 5 and "stream_options" not in body for body in sent)
    assert [body["max_tokens"] for body in sent] == [900, 64, 64, 900, 900]
    assert [body["temperature"] for body in sent] == [0.7, 0.7, 0.7, 0, 0]


@pytest.mark.parametrize(
    ("times", "warns"),
    [([0, 1, 30], True), ([0, 1, 9], False), ([0, 11, 22, 33], False), ([40], True)],
)
def test_a_long_silence_is_a_warning(times, warns):
    reply = Reply(True, events=[TimedEvent(at, "") for at in times], token_times=times)
    assert bool(silence_warning(reply)) is warns


def test_a_fault_of_the_checker_costs_only_its_probe():
    class OutOfFiles(InProcessClient):
        def send(self, url, body=None, headers=None):
            if body["stream"]:
                raise OSError("too many open files")
            return super().send(url, body, headers)

    with serving(spoiled()) as server:
        run = run_probes(server.url, "echo-stream,echo", client=OutOfFiles(Connection()))
    assert [probe["status"] for probe in outcomes(run).values()] == ["error", "pass"]
    assert "too many open files" in render_html(run.results(), run.trace())


class Garbling(InProcessClient):
    """Gives the right reply with a few of its JSON values swapped for odd ones."""

    ODD = (None, True, 0, -1, 1.5, 10**30, "", "\ud800", "{}", '{"text": 5}', [], [[]], {}, [{}])

    def __init__(self, seed):
        super().__init__(Connection())
        self.random = random.Random(seed)

    def garbled(self, value, chance):
        if self.random.random() < chance:
            return self.random.choice(self.ODD)
        if isinstance(value, dict):
            return {key: self.garbled(member, chance) for key, member in value.items()}
        if isinstance(value, list):
            return [self.garbled(member, chance) for member in value]
        return value

    def send(self, url, body=None, headers=None):
        if body is None:
            return Response(404)
        route = next(route for route in ROUTES.values() if url.endswith(route.paths))
        question = route.read(body, 0)
        if not question.streamed:
            data = json.dumps(self.garbled(route.whole(respond(question)), 0.08))
        else:
            events = [event.decode() for event in route.stream(question, respond(question))]
            data = re.sub(r"\{.*\}", self.garbled_text, "".join(events[:4] + events[4:][-8:]))
        return Response(200, [], [Chunk(0.0, data.encode())])

    def garbled_text(self, found):
        return json.dumps(self.garbled(json.loads(found[0]), 0.02))


@pytest.mark.parametrize("agent", {c.known.style: name for name, c in CLIENTS.items()}.values())
def test_no_reply_stops_a_run_or_its_report(agent):
    ids, api = ",".join([*PROBES, *CLIENT_PROBES]), CLIENTS[agent].apis[-1]
    # Garbling answers by itself, so nothing is sent to this address.
    run = run_probes(
        "http://127.0.0.1:9",
        ids,
        agent=agent,
        api=api,
        client=Garbling(agent),
        repeat=2 if api == "chat" else 1,
    )
    found = outcomes(run)
    assert len(found) == 22
    assert "internal" not in {run["code"] for probe in found.values() for run in probe["attempts"]}
    assert all(p["blame"] and p["advice"] for p in found.values() if p["status"] == "fail")
    assert b"Does not work" in render_html(run.results(), run.trace()).encode()
