"""A Chat Completions reply, written anew in each API."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import blocks
from tests.support.engine import through_stream
from tests.support.official import validate_strictly
from tests.support.samples import LEAK, OBAN, REQUEST, cut
from tests.support.wire import Chat, Messages, Ollama, Responses, encode, typed_events
from toolmend import Options
from toolmend.repair.verdict import Ending
from toolmend.reply.handling import Handling
from toolmend.reply.translated import TranslatedStream, translated_error
from toolmend.wire.causes import read_error
from toolmend.wire.chat import CHAT
from toolmend.wire.registry import APIS

OTHERS = [Messages, Responses, Ollama]
pytestmark = pytest.mark.parametrize("wire", OTHERS, ids=lambda wire: wire.name)


def translator(wire, **options):
    api = APIS[wire.name]
    request = api.read_request(encode(wire.request(REQUEST)))
    handling = Handling(Options(fix_arguments=True, **options))
    return TranslatedStream(CHAT, request, handling, api, api.writer(request))


def translated(wire, frames, ending=Ending.CLEAN, **options):
    stream = translator(wire, **options)
    out = b"".join(map(stream.feed, frames)) + stream.close(ending)
    assert not stream.faults
    if wire is not Ollama:
        validate_strictly(wire, out, stream=True)
    return out


WORDS = st.lists(st.sampled_from(["a", " b", "\n", "<", "<tool", "🌊", '"', "\\", "`"]), max_size=6)


@given(WORDS, WORDS, st.booleans(), st.integers(1, 9))
def test_every_word_and_call_arrives(wire, thought, text, is_leaked, size):
    thought, text = "Hm" + "".join(thought), "So" + "".join(text) + "\n\n"
    last = ("text", LEAK) if is_leaked else blocks.call()
    frames = blocks.frames(Chat, [("thought", thought), ("text", text), last], size=size)
    direct = Chat.read_stream(through_stream(frames))
    seen = wire.read_stream(translated(wire, frames))
    assert (seen.thought, seen.text, seen.calls) == (direct.thought, direct.text, direct.calls)
    assert seen.usage["input_tokens"] == 11 and seen.usage["output_tokens"] == 7


def test_text_goes_at_once_and_calls_wait_for_the_finish_reason(wire):
    stream, frames = translator(wire), blocks.frames(Chat, [("text", "Wait. "), blocks.call()])
    before = b"".join(map(stream.feed, frames[:-3]))
    assert b"Wait. " in before and stream.is_holding
    assert not re.search(b'Oban|tool_use|function_call|"tool_calls', before)
    got = before + stream.keep_alive() + b"".join(map(stream.feed, frames[-3:]))
    assert wire.read_stream(got).calls == [OBAN] and not stream.is_holding


def test_a_reply_that_was_cut_off_has_no_calls(wire):
    frames = blocks.frames(Chat, [("text", "So."), blocks.call()], cut_off=True)
    seen = wire.read_stream(translated(wire, frames))
    assert (seen.text, seen.calls) == ("So.", [])
    assert seen.finish == {Messages: "max_tokens", Responses: "incomplete", Ollama: "length"}[wire]


def test_arguments_with_no_reading_are_neither_lost_nor_made_up(wire):
    broken = '{"port": "Ob" "an"}'
    got = translated(wire, blocks.frames(Chat, [blocks.call(), blocks.call("tide", broken, "b")]))
    if wire is Responses:  # whose clients tell the model
        assert typed_events(got)[-1]["response"]["output"][1]["arguments"] == broken
    else:
        seen = wire.read_stream(got)
        assert seen.calls == [] and broken in seen.text and "Oban" in seen.text


@pytest.mark.parametrize(
    "last", [b'data: {"error": {"message": "Compute error"}}\n\n', b"data: {\n\n"]
)
def test_a_failure_ends_in_the_clients_own_error(wire, last):
    got = translated(wire, [*blocks.frames(Chat, [("text", "So."), blocks.call()])[:-3], last])
    frame = json.loads(got.rstrip().rpartition(b"\n")[2].removeprefix(b"data: "))
    assert frame.get("response", frame)["error"] and b"Oban" not in got


def test_a_stream_with_no_output_and_no_finish_reason_ends_in_an_error(wire):
    frames = Chat.stream([])
    assert b"did not finish its reply" in translated(wire, [frames[0], *frames[-2:]])


def test_a_broken_connection_gets_no_ending(wire):
    frames = blocks.frames(Chat, [("text", "So.")])[:-3]
    assert translated(wire, frames, Ending.CUT).count(b"\n") == b"".join(
        map(translator(wire).feed, frames)
    ).count(b"\n")


def test_past_the_limit_it_ends_in_an_error(wire):
    got = translated(wire, blocks.frames(Chat, [("text", "x" * 3000)]), max_held=1000)
    assert b"could not be translated" in got


def test_a_surrogate_pair_is_never_split(wire):
    got = translated(wire, Chat.stream(cut("a\ud83c\udf0ab", 1)))
    assert wire.read_stream(got).text == "a🌊b" and b"\\ud83c" not in got


def test_half_of_a_pair_at_the_end_is_not_dropped(wire):
    assert wire.read_stream(translated(wire, Chat.stream(["a", "\ud83c"]))).text == "a\ufffd"


def test_cached_tokens_are_not_counted_twice(wire):
    details = b'"usage": {"prompt_tokens_details": {"cached_tokens": 8},'
    frames = [frame.replace(b'"usage": {', details) for frame in Chat.stream(["Hi"])]
    usage = wire.read_stream(translated(wire, frames)).usage
    assert usage["input_tokens"] + usage.get("cache_read_input_tokens", 0) == 11


def test_an_overflow_takes_the_form_that_makes_agents_compact(wire):
    error = {"type": "exceed_context_size_error", "message": "x", "n_prompt_tokens": 9, "n_ctx": 8}
    status, body = translated_error(read_error(500, encode({"error": error})), APIS[wire.name])
    assert status == 400 and "prompt is too long: 9 tokens > 8 maximum" in str(body)
    assert wire is not Responses or body["error"]["code"] == "context_length_exceeded"


def test_the_only_choice_may_have_any_number(wire):
    frames = Chat.stream(["So.\n", *cut(LEAK, 9)])
    frames = [b": hello\n\n", *(f.replace(b'"index": 0', b'"index": 1') for f in frames)]
    seen = wire.read_stream(translated(wire, frames))
    assert (seen.text, seen.calls) == ("So.\n", [OBAN])


def test_an_aborted_reply_is_an_error_and_no_refusal(wire):
    got = translated(wire, Chat.stream(["So."], finish="abort"))
    assert b"did not finish its reply" in got and not re.search(b"refusal|content_filter", got)


@pytest.mark.parametrize(("reason", "like"), [("novel", "stop"), ("repetition", "length")])
def test_other_finish_reasons_are_told_as_the_nearest(wire, reason, like):
    odd, usual = (translated(wire, Chat.stream(["So."], finish=each)) for each in (reason, like))
    assert wire.read_stream(odd) == wire.read_stream(usual) and b"content_filter" not in odd


def test_a_count_that_no_client_could_read_is_none(wire):
    frames = [f.replace(b'_tokens": 7', b'_tokens": %d' % 2**70) for f in Chat.stream(["Hi"])]
    usage = wire.read_stream(translated(wire, frames)).usage
    assert (usage["input_tokens"], usage["output_tokens"]) == (11, 0)
