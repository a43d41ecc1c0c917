"""A stream that failed, or did not end, is never repaired or made to look finished."""

import json
import re

import pytest

from tests.support import blocks
from tests.support.engine import open_stream, through_stream, through_whole
from tests.support.samples import LEAK, OBAN, REQUEST
from tests.support.wire import (
    DONE,
    USAGE,
    WIRES,
    Chat,
    Messages,
    Ollama,
    Responses,
    data_of,
    encode,
)
from toolmend import Options
from toolmend.repair.verdict import Ending
from toolmend.reply.handling import Handling
from toolmend.reply.offline import repair_recorded
from toolmend.reply.stream import ReplyStream
from toolmend.reply.whole import repair_body
from toolmend.wire.events import Stop
from toolmend.wire.registry import APIS

ROLE = {"role": "assistant"}
REPLIES = pytest.mark.parametrize("reply", [[("text", LEAK)], [blocks.call()]])


@REPLIES
@pytest.mark.parametrize(("wire", "lost"), [(Messages, 2), (Responses, 1), (Ollama, 1)])
def test_these_apis_always_end_their_streams(wire, lost, reply):
    sent = blocks.frames(wire, reply)[:-lost]
    assert through_stream(sent, wire) == b"".join(sent)


@REPLIES
@pytest.mark.parametrize("reason", ["none", "ollama", "it has before"])
def test_a_chat_stream_must_end_only_if_its_server_is_known_to(reply, reason):
    sent = b"".join(blocks.frames(Chat, reply)[:-3])
    if reason == "ollama":
        sent = sent.replace(b'"model"', b'"system_fingerprint": "fp_ollama", "model"')
    stream = open_stream(expects_ending=reason == "it has before")
    got = stream.feed(sent) + stream.close(Ending.CLEAN)
    assert Chat.read_stream(got).calls == [OBAN] if reason == "none" else got == sent


def test_usage_by_itself_is_an_ending():
    stream = open_stream(expects_ending=True)
    got = stream.feed(b"".join(Chat.deltas([ROLE, {"content": LEAK}], None, done=False)))
    assert Chat.read_stream(got + stream.close(Ending.CLEAN)).calls == [OBAN]


@REPLIES
@pytest.mark.parametrize(
    "failure",
    [
        b'error: {"code": 500, "message": "x"}\n\n',
        b'data: {"object": "error", "message": "x"}\n\n',
        b"data: Internal Server Error\n\n",
    ],
)
def test_nothing_is_added_after_a_failure(reply, failure):
    for rest in ([], [DONE]):
        sent = [*blocks.frames(Chat, reply)[:-3], failure, *rest]
        assert through_stream(sent) == b"".join(sent)


@pytest.mark.parametrize("wire", [Messages, Responses])
def test_a_done_marker_after_another_apis_stream_is_harmless(wire):
    got = through_stream([*wire.stream([LEAK]), DONE], wire)
    assert wire.read_stream(got.removesuffix(DONE)).calls == [OBAN]


def test_a_repeated_finish_reason_does_not_undo_the_repair():
    again = Chat.chunk(ROLE | {"content": ""}, "stop", usage=USAGE)
    got = through_stream([*Chat.stream([LEAK])[:-2], again, DONE])
    chunks = [json.loads(data) for data in data_of(got)[:-1]]
    reasons = [chunk["choices"][0]["finish_reason"] for chunk in chunks]
    assert (list(filter(None, reasons)), chunks[-1]["usage"]) == (["tool_calls"], USAGE)


@pytest.mark.parametrize("reason", ["eos", "eos_token", "stop_sequence"])
def test_other_words_for_a_normal_stop(reason):
    assert Chat.read_whole(through_whole(Chat.whole(LEAK, finish=reason))).calls == [OBAN]


def test_a_repeated_role_is_no_repair():
    deltas = [ROLE | delta for delta in ({"content": ""}, *[blocks.call_delta(0, "a", "tide")])]
    sent = b"".join(Chat.deltas([*deltas, ROLE | blocks.call_delta(arguments="{}")], "tool_calls"))
    got, verdicts = repair_recorded(encode(REQUEST), sent, streamed=True)
    assert Chat.read_stream(got).calls == [("tide", {})] and not verdicts


def test_a_whole_ollama_reply_that_is_not_done_is_cut_off():
    body = Ollama.line({"content": LEAK})
    assert through_whole(body, Ollama) == body


def ended(wire, reply, reason, streamed):
    """The reply's bytes, with the server's word for its end replaced."""
    sent = b"".join(blocks.frames(wire, reply)) if streamed else blocks.whole(wire, reply)
    key = {Chat: "finish_reason", Messages: "stop_reason", Ollama: "done_reason"}.get(wire)
    if key:
        return re.sub(f'("{key}": )"\\w+"'.encode(), f'\\1"{reason}"'.encode(), sent)
    return re.sub(rb'("response", "status": )"completed"', f'\\1"{reason}"'.encode(), sent)


def outcome_of(wire, sent, streamed):
    api = APIS[wire.name]
    request = api.read_request(encode(wire.request(REQUEST)))
    handling = Handling(Options(fix_arguments=True))
    if not streamed:
        return repair_body(api, sent, request, handling).outcome
    stream = ReplyStream(api, request, handling)
    stream.feed(sent)
    stream.close(Ending.CLEAN)
    return stream.outcome()


EVERY_API = pytest.mark.parametrize("wire", WIRES, ids=lambda wire: wire.name)
BOTH_WAYS = pytest.mark.parametrize("streamed", [False, True])


@REPLIES
@EVERY_API
@BOTH_WAYS
@pytest.mark.parametrize("reason", ["function_call", "tool_call", "end_turn", "STOP", "novel"])
def test_an_unusual_finish_reason_loses_no_complete_call(wire, streamed, reply, reason):
    sent = ended(wire, reply, reason, streamed)
    turn = outcome_of(wire, sent, streamed).turn()
    assert reason.encode() in sent and turn.stop is Stop.CALLS
    assert [(call.name, json.loads(call.arguments)) for call in turn.calls] == [OBAN]


@REPLIES
@pytest.mark.parametrize("wire", [Chat, Messages])
@pytest.mark.parametrize("reason", ["tool_call", "novel"])
def test_the_client_gets_its_own_word_for_calls(wire, reply, reason):
    whole = wire.read_whole(through_whole(ended(wire, reply, reason, False), wire))
    streamed = wire.read_stream(through_stream([ended(wire, reply, reason, True)], wire))
    assert (whole.calls, whole.finish) == (streamed.calls, streamed.finish) == ([OBAN], wire.called)


@EVERY_API
@BOTH_WAYS
@pytest.mark.parametrize(
    ("reason", "stop"),
    [("novel", Stop.ANSWER), ("repetition", Stop.LENGTH), ("content_filter", Stop.FILTERED)],
)
def test_only_a_filter_is_a_refusal(wire, streamed, reason, stop):
    sent = ended(wire, [("text", "So.")], reason, streamed)
    outcome = outcome_of(wire, sent, streamed)
    assert (outcome.turn().stop, outcome.has_failed) == (stop, False)
    assert (through_stream([sent], wire) if streamed else through_whole(sent, wire)) == sent


@REPLIES
@EVERY_API
@BOTH_WAYS
def test_an_aborted_reply_has_failed(wire, streamed, reply):
    outcome = outcome_of(wire, ended(wire, reply, "abort", streamed), streamed)
    assert outcome.has_failed and not outcome.turn().calls


@BOTH_WAYS
@pytest.mark.parametrize(
    "half",
    [("text", LEAK.removesuffix("</tool_call>")), blocks.call(arguments='{"port": "Oban"')],
)
def test_an_unknown_reason_completes_no_call(streamed, half):
    assert outcome_of(Chat, ended(Chat, [half], "stop", streamed), streamed).turn().calls
    assert not outcome_of(Chat, ended(Chat, [half], "novel", streamed), streamed).turn().calls


@BOTH_WAYS
@pytest.mark.parametrize(
    ("block", "is_cut"),
    [
        (("thought", "Let me think about th"), True),
        (("text", "<think>Let me think about th"), True),
        (("thought", "That is all.\n"), False),
        (("text", "<think>That is all.</think>"), False),
        (("thought", LEAK), False),
        (("text", "An answer"), False),
    ],
)
def test_thinking_that_just_stops_was_cut_off_if_the_server_cannot_say_so(streamed, block, is_cut):
    sent = ended(Responses, [block], "completed", streamed)
    assert outcome_of(Responses, sent, streamed).is_complete
    outcome = outcome_of(Responses, sent.replace(b'"incomplete_details": null, ', b""), streamed)
    assert (outcome.is_complete, outcome.has_failed) == (not is_cut, False)
