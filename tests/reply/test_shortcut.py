"""The shortcut serves real servers' streams, and gives what the full path gives."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks import streams
from tests.support.engine import open_stream
from tests.support.samples import LEAK, REQUEST, cut
from tests.support.wire import WIRES, Chat, encode
from toolmend import Options
from toolmend.repair.verdict import Ending
from toolmend.reply.handling import Handling
from toolmend.reply.translated import TranslatedStream
from toolmend.wire.chat.decode import ChatDecoder
from toolmend.wire.frame_pattern import FramePattern
from toolmend.wire.registry import APIS

WORDS = [f" word{number}" for number in range(120)]
ENVELOPES = [streams.CHAT, streams.MESSAGES, streams.OLLAMA, streams.RESPONSES]
FRAME = b'data: {"created":19,"choices":[{"index":0,"delta":{"content":"a"}}],"id":"x1"}\n\n'


def translating(wire):
    client = APIS[wire.name]
    request = client.read_request(encode(wire.request(REQUEST)))
    handling = Handling(Options(fix_arguments=True, keep_lead=True))
    return TranslatedStream(APIS["chat"], request, handling, client, client.writer(request))


@pytest.mark.parametrize("envelope", [*ENVELOPES, streams.RUNNING_USAGE], ids=lambda e: e.capture)
def test_clocks_and_counters_do_not_close_it(envelope):
    script = envelope.script(WORDS)
    stream = open_stream(next(wire for wire in WIRES if wire.name == envelope.api))
    for frame in (*script.opening, script.deltas[0]):
        stream.feed(frame)
    assert list(map(stream.at_once, script.deltas[1:])) == script.deltas[1:]
    assert b"".join(map(stream.feed, script.ending)) == b"".join(script.ending)
    assert stream.outcome().turn().text == script.text


def test_the_last_running_usage_counts_if_the_stream_breaks_off():
    stream = open_stream()
    for frame in streams.RUNNING_USAGE.script(WORDS).deltas:
        stream.feed(frame)
    stream.close(Ending.CUT)
    assert stream.outcome().usage.completion == len(WORDS)


def test_running_usage_that_the_client_did_not_ask_for_is_still_hidden():
    stream = open_stream(hides_usage=True)
    got = b"".join(map(stream.feed, streams.RUNNING_USAGE.script(WORDS).deltas))
    assert b"usage" not in got and streams.streamed_text(got) == "".join(WORDS)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b'"index":0', b'"index":1'),
        (b"x1", b"x2"),
        (b"content", b"refusal"),
        (b"19", b"019"),
        (b"19", b""),
        (b"19", b'1,"error":1'),
        (b'"a"', b'"a","tool_calls":"b"'),
        (b'"a"', b'"a\n\ndata: "'),
        (b'"a"', b'"\xff"'),
        (b'"a"', b'"\\ud83d"'),
        (b'"a"', b"null"),
        (b"\n\n", b"\n\n" + FRAME),
    ],
)
def test_a_frame_that_differs_in_anything_else_does_not_fit(old, new):
    template = FramePattern.of(FRAME, "a", ChatDecoder.running)
    assert template.text_in(FRAME.replace(b"19", b"200").replace(b'"a"', b'"\\"b"')) == '"b'
    assert template.text_in(FRAME.replace(old, new)) is None


def test_frames_that_are_never_alike_stop_the_search_for_a_template(monkeypatch):
    made, make = [], FramePattern.of
    monkeypatch.setattr(FramePattern, "of", lambda *given: made.append(1) or make(*given))
    frames = [Chat.chunk({"content": "word "}, nonce="x" * size) for size in range(300)]
    assert list(map(open_stream().feed, frames)) == frames
    assert 0 < len(made) < 100


@pytest.mark.parametrize("wire", WIRES[1:], ids=lambda wire: wire.name)
def test_translated_text_takes_it_too(wire):
    stream, script = translating(wire), streams.CHAT.script(WORDS)
    for frame in (*script.opening, script.deltas[0]):
        stream.feed(frame)
    assert [streams.streamed_text(stream.at_once(f)) for f in script.deltas[1:]] == WORDS[1:]


def test_a_frame_that_could_end_the_reply_or_free_a_backlog_is_not_one_step():
    stream, steps = open_stream(), []
    for frame in Chat.stream(["So", " it", *cut(LEAK.replace("Oban", "x" * 400), 1)]):
        steps.append(stream.is_one_step(frame))
        stream.feed(frame)
    assert all(steps[3:200]) and not any(steps[300:])
    stream = open_stream()
    *text, finish, usage, done = Chat.stream(["So", " it"])
    assert list(map(stream.feed, text)) == text and stream.is_one_step(text[-1])
    assert not any(map(stream.is_one_step, (finish, usage, done, text[-1] + finish)))


TOKENS = st.lists(st.sampled_from(["word", " ", "\n", "", "é", "<", "`", "\ud83d", "\ude00", "t"]))


@pytest.mark.parametrize("wire", WIRES[1:], ids=lambda wire: wire.name)
@given(TOKENS, TOKENS, st.sampled_from(["", LEAK, LEAK + " No."]))
def test_a_translation_is_the_same_without_it(wire, thoughts, tokens, ending):
    frames, results = Chat.stream(tokens + cut(ending, 5), thoughts), []
    for has_shortcut in (True, False):
        stream = translating(wire)
        if not has_shortcut:
            stream.at_once = lambda chunk: None
        got = b"".join(map(stream.feed, frames)) + stream.close(Ending.CLEAN)
        results.append(replace(wire.read_stream(got), ids=[]))
    assert results[0] == results[1]
