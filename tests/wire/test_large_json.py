import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from toolmend.fit.bodies import read_body
from toolmend.fit.fitted import Unfittable
from toolmend.wire import large_json
from toolmend.wire.jsonio import Unreadable, encoded, loads
from toolmend.wire.large_json import READ_AT_ONCE, TooManyObjects, decode_in_steps, decode_large

PIECES = ["\\ud83d", "\\ude00", "\\uD83D\\uDE00", "\\\\", '\\"', "\\n", "{", "é", "\\u00e9"]
BROKEN = ["\\u12", "\\x", "\n", '"', "\\uzzzz"]
NUMBERS = ["1.5", "-0.0", "1e2", "1e999", "NaN", str(2**70), "1."]


@pytest.fixture
def steps(monkeypatch):
    """The length of each text that the standard library decodes."""
    lengths, decode = [], json.JSONDecoder.decode

    def noting(decoder, text):
        lengths.append(len(text))
        return decode(decoder, text)

    monkeypatch.setattr(json.JSONDecoder, "decode", noting)
    return lengths


@given(
    st.sampled_from([0, *range(1018, 1025)]),
    st.lists(st.sampled_from(PIECES * 5 + BROKEN), max_size=8),
    st.sampled_from(NUMBERS),
    st.sampled_from([0, 100_000]),
)
def test_it_reads_the_same_wherever_a_step_ends(lead, pieces, number, spaces):
    string = "\\t" * lead + "".join(pieces)
    text = f'[{{"a": 1, "0": "", "a": ["{string}"]}}, {number}]' + " " * spaces
    try:
        expected = json.loads(text)
    except ValueError:
        for decode in (decode_large, decode_in_steps):
            with pytest.raises(ValueError):
                decode(text.encode(), math.inf)
    else:
        assert repr(decode_large(text.encode(), math.inf)) == repr(expected)
        assert repr(decode_in_steps(text.encode(), math.inf)) == repr(expected)


def test_no_step_of_the_slower_decoder_reads_all_of_a_long_string(steps):
    value = {"text": "a line\n" * 400_000 + "\ud83d"}
    assert loads(encoded(value)) == value
    assert 0 < max(steps) < READ_AT_ONCE


@given(st.lists(st.text('{}\\"\n', max_size=6), min_size=1, max_size=5), st.sampled_from([None, 0]))
def test_only_real_objects_count_towards_the_limit(texts, indent):
    value = [{text: text} if text else {} for text in texts]
    data = json.dumps(value, indent=indent).encode()
    assert decode_large(data, len(value)) == value
    with pytest.raises(TooManyObjects):
        decode_large(data, len(value) - 1)


@pytest.mark.parametrize(
    ("value", "is_needed"),
    [
        (['if {"a": 1} {\n' * 100_000], False),
        (["a" * READ_AT_ONCE, "\ud83d"], True),
        ([{"token": "a word"}] * 100_000, True),
    ],
    ids=["long text", "half a surrogate pair", "many objects"],
)
def test_the_slower_decoder_is_used_only_where_needed(steps, value, is_needed):
    assert loads(encoded(value)) == value
    assert bool(steps) == is_needed


def test_a_text_too_long_for_one_step_is_read_in_parts(monkeypatch, steps):
    monkeypatch.setattr(large_json, "_BYTES_AT_ONCE", READ_AT_ONCE)
    value = ["a line\n" * 400_000]
    assert loads(encoded(value)) == value
    assert 0 < max(steps) < READ_AT_ONCE


def test_nested_lists_count_as_values_though_they_need_no_comma():
    nested = b"[" * 100 + b"]" * 100
    with pytest.raises(Unfittable, match="too-large"):
        read_body(b'{"a": [%b]}' % b",".join([nested] * 10_001))


@pytest.mark.parametrize("start", [b'"', b"[", b'{"a":"\xff'])
def test_a_large_text_that_is_no_json(start):
    with pytest.raises(Unreadable):
        loads(start + start[-1:].replace(b'"', b"a") * 2 * READ_AT_ONCE)
