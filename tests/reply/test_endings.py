"""A stream that failed, or did not end, is never repaired or made to look finished."""

import json

import pytest

from tests.support import blocks
from tests.support.engine import open_stream, through_stream, through_whole
from tests.support.samples import LEAK, OBAN, REQUEST
from tests.support.wire import DONE, USAGE, Chat, Messages, Ollama, Responses, data_of, encode
from toolmend.repair.verdict import Ending
from toolmend.reply.offline import repair_recorded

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
