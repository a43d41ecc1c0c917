"""A reply gets the same verdict, and the client the same calls, whole and streamed, on each API."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import blocks
from tests.support.samples import LEAK, OBAN, REQUEST
from tests.support.wire import WIRES, Chat, Messages, Ollama, Responses, encode
from toolmend import Options
from toolmend.reply.offline import repair_recorded
from toolmend.wire.registry import APIS

PIECES = [LEAK, LEAK, LEAK[:40], LEAK.replace("tide", "brew"), "Hm. ", "\n", "```\n", " Or not."]
TEXTS = st.lists(st.sampled_from(PIECES), min_size=1, max_size=2).map("".join)
CALLS = st.builds(
    blocks.call,
    st.sampled_from(["tide", "tide", "functions.tide", "Tide", "brew", 'tide(port="Ayr")']),
    st.sampled_from(['{"port": "Oban"}', '{"port": "Wick", "days": "3"}', "{}"]),
    st.sampled_from(["a", "b", "c"]),
)
BLOCKS = st.lists(
    st.one_of(
        st.tuples(st.just("text"), TEXTS),
        st.tuples(st.just("text"), TEXTS),
        st.tuples(st.just("thought"), TEXTS),
        st.just(("other",)),
        CALLS,
    ),
    max_size=4,
)


def judged(wire, sent, *, streamed, options=None):
    got, verdicts = repair_recorded(
        encode(wire.request(REQUEST)),
        sent,
        streamed=streamed,
        options=options or Options(),
        api=APIS[wire.name],
    )
    summary = [(v.family, v.rule, [(c.name, c.arguments) for c in v.calls]) for v in verdicts]
    return got, summary


def in_the_order_of(wire, given_blocks):
    """A whole Chat or Ollama message has one place for each kind, so only that order is fair."""
    if wire in (Messages, Responses):
        return given_blocks
    kept = [block for block in given_blocks if wire is Chat or block[0] != "other"]
    return sorted(kept, key=lambda block: {"thought": 0, "call": 2}.get(block[0], 1))


@pytest.mark.parametrize("wire", WIRES)
@settings(max_examples=200)
@given(BLOCKS, st.sampled_from([False, False, True]), st.booleans(), st.sampled_from([3, 40, 999]))
def test_whole_and_streamed_agree(wire, given_blocks, cut_off, fix, size):
    reply, options = in_the_order_of(wire, given_blocks), Options(fix_arguments=fix)
    body = blocks.whole(wire, reply, cut_off=cut_off)
    stream = b"".join(blocks.frames(wire, reply, cut_off=cut_off, size=size))
    got_body, of_body = judged(wire, body, streamed=False, options=options)
    got_stream, of_stream = judged(wire, stream, streamed=True, options=options)
    assert of_body == of_stream
    assert (got_body == body) == (got_stream == stream)
    if ("other",) not in reply:  # which the strict readers do not know
        one, other = wire.read_whole(got_body), wire.read_stream(got_stream)
        assert (one.calls, one.finish) == (other.calls, other.finish)


@given(BLOCKS, st.booleans())
def test_the_apis_agree(given_blocks, fix):
    reply, options = in_the_order_of(Ollama, given_blocks), Options(fix_arguments=fix)
    results = [judged(w, blocks.whole(w, reply), streamed=False, options=options) for w in WIRES]
    calls = [wire.read_whole(got).calls for wire, (got, _) in zip(WIRES, results, strict=True)]
    assert calls == calls[:1] * 4 and [summary for _, summary in results] == [results[0][1]] * 4


@pytest.mark.parametrize("wire", [Messages, Responses])
def test_a_leak_that_another_block_and_reasoning_follow_stays(wire):
    reply = [("text", LEAK), ("other",), ("thought", "Hm.")]
    _, summary = judged(wire, blocks.whole(wire, reply), streamed=False)
    assert summary == [("xml-function", "not-at-end", [])]


def test_a_legacy_function_call_wins_too():
    legacy = {"function_call": {"name": "shelves", "arguments": "{}"}}
    said = [{"role": "assistant", "content": LEAK}, legacy]
    for streamed, sent in ((False, Chat.message(said[0] | legacy)), (True, Chat.deltas(said))):
        sent = b"".join(sent) if streamed else sent
        assert judged(Chat, sent, streamed=streamed) == (sent, [("xml-function", "structured", [])])


@pytest.mark.parametrize("wire", WIRES)
@pytest.mark.parametrize(
    ("given_calls", "needs_fixing", "calls"),
    [
        ([blocks.call("functions.tide")], False, [OBAN]),
        ([blocks.call('tide(port="Oban")', "{}")], False, [OBAN]),
        ([blocks.call(), blocks.call()], False, [OBAN]),
        ([blocks.call(arguments="{}"), blocks.call()], False, [OBAN]),
        ([blocks.call(), blocks.call("shelves", "{}")], False, [OBAN, ("shelves", {})]),
        ([blocks.call(), blocks.call(), blocks.call(call_id="b")], False, [OBAN] * 2),
        ([blocks.call(arguments='{"days": "3"}')], True, [("tide", {"days": 3})]),
        ([blocks.call(arguments='{"input": {"port": "Oban"}}')], True, [OBAN]),
    ],
)
def test_calls_are_mended_on_every_api(wire, given_calls, needs_fixing, calls):
    reply, options = [("text", "So."), *given_calls], Options(fix_arguments=needs_fixing)
    body, stream = blocks.whole(wire, reply), b"".join(blocks.frames(wire, reply))
    for seen in (
        wire.read_whole(judged(wire, body, streamed=False, options=options)[0]),
        wire.read_stream(judged(wire, stream, streamed=True, options=options)[0]),
    ):
        assert (seen.text, seen.calls, seen.finish) == ("So.", calls, wire.called)
        assert len(set(seen.ids)) == len(calls)
    assert (judged(wire, stream, streamed=True)[0] == stream) == needs_fixing


@pytest.mark.parametrize("wire", WIRES)
def test_a_call_with_half_a_surrogate_pair_is_not_made(wire):
    reply = [("text", LEAK.replace("Oban", "\ud83d"))]
    for streamed, sent in (
        (False, [blocks.whole(wire, reply)]),
        (True, blocks.frames(wire, reply)),
    ):
        got, summary = judged(wire, b"".join(sent), streamed=streamed)
        assert (got, summary) == (b"".join(sent), [("xml-function", "malformed", [])])


@pytest.mark.parametrize("wire", WIRES)
def test_long_numbers_keep_their_digits(wire):
    digits = "0.12345678901234567890123"
    text = f'<tool_call>{{"name": "shelves", "arguments": {{"x": {digits}}}}}</tool_call>'
    assert digits.encode() in judged(wire, wire.whole(text), streamed=False)[0]
    assert digits.encode() in judged(wire, b"".join(wire.stream([text])), streamed=True)[0]
