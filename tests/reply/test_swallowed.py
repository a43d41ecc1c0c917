"""A plain answer is never taken for a swallowed call."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import blocks
from tests.support.engine import open_stream
from tests.support.samples import REQUEST
from tests.support.wire import WIRES, Chat, Messages, Responses
from toolmend.repair.verdict import Ending
from toolmend.reply.failures import missing_reply


def cause(wire, frames, request=REQUEST):
    stream = open_stream(wire, request)
    for frame in frames:
        stream.feed(frame)
    stream.close(Ending.CLEAN)
    missing = missing_reply(stream.outcome())
    return missing and missing.cause


@pytest.mark.parametrize("wire", WIRES)
@pytest.mark.parametrize("size", [1, 9999], ids=["by character", "in one delta"])
@pytest.mark.parametrize(
    "text",
    [
        "潮は正午に満ちます。" * 30,
        "🌊👨‍👩‍👧‍👦" * 40,
        "1 2 3 5 8 " * 50,
        "a\nb\nc\n" * 50,
        "0a9F3c" * 60,
        "4",
    ],
    ids=["cjk", "emoji", "digits", "letters", "hex", "short"],
)
def test_a_token_for_every_byte_is_explained(wire, size, text):
    tokens = len(text.encode()) + 4
    assert cause(wire, blocks.frames(wire, [("text", text)], tokens, size=size)) is None
    assert (
        cause(wire, blocks.frames(wire, [("text", text)], tokens * 2 + 20, size=size))
        == "swallowed"
    )


@given(st.text(min_size=1).filter(str.strip), st.text(), st.sampled_from(WIRES))
def test_a_tokenizer_that_knows_only_bytes_and_letter_pairs(answer, thought, wire):
    def count(text):
        tokens, data = 0, text.encode()
        while data:
            tokens, data = tokens + 1, data[2 if data[:2].isalpha() else 1 :]
        return tokens

    reply = [("thought", thought)] * bool(thought) + [("text", answer)]
    assert cause(wire, blocks.frames(wire, reply, count(answer) + count(thought) + 3)) is None


def test_a_token_for_every_delta_is_explained():
    text = "the tide is high at noon " * 40
    assert cause(Chat, blocks.frames(Chat, [("text", text)], len(text), size=1)) is None


def test_hidden_reasoning_is_no_swallowed_call():
    def frames(wire, usage=b"", reply=(("text", "At noon."),)):
        return [
            f.replace(b'"usage": {', b'"usage": {' + usage) for f in blocks.frames(wire, reply, 900)
        ]

    assert cause(Chat, frames(Chat)) == "swallowed"
    assert (
        cause(Chat, frames(Chat, b'"completion_tokens_details": {"reasoning_tokens": 890},'))
        is None
    )
    assert cause(Chat, frames(Chat, b'"reasoning_tokens": 890,')) is None
    assert cause(Chat, frames(Chat, b'"reasoning_tokens": 800,')) == "swallowed"
    assert cause(Chat, frames(Chat), REQUEST | {"include_reasoning": False}) is None
    assert cause(Chat, frames(Chat), REQUEST | {"reasoning": {"exclude": True}}) is None
    counted = b'"output_tokens_details": {"reasoning_tokens": 890},'
    assert (
        cause(Responses, frames(Responses, counted, [("thought", "Hm."), ("text", "No.")])) is None
    )
    assert cause(Messages, frames(Messages, reply=[("other",), ("text", "At noon.")])) is None
    omitted = Messages.stream(["At noon."], [""], signature="sig")
    assert cause(Messages, [f.replace(b'": 7', b'": 900') for f in omitted]) is None


@pytest.mark.parametrize("wire", WIRES)
def test_the_markup_of_a_healthy_call_is_explained(wire):
    arguments = json.dumps(dict.fromkeys("abcdefgh", 1) | {"port": "東京"}, ensure_ascii=False)
    # DeepSeek's is the longest: some 25 tokens for the call, and 15 more for each argument.
    assert cause(wire, blocks.frames(wire, [blocks.call(arguments=arguments)], 25 + 9 * 17)) is None


@pytest.mark.parametrize("wire", WIRES)
def test_a_reply_that_was_cut_off_is_neither_swallowed_nor_empty(wire):
    assert cause(wire, blocks.frames(wire, [], 900, cut_off=True)) is None
