import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from toolmend.wire.jsonio import Unreadable, encoded, loads
from toolmend.wire.large_json import READ_AT_ONCE, decode_in_steps

ESCAPES = ["\\ud83d", "\\ude00", "\\uD83D\\uDE00", "\\\\", '\\"', "\\n", "u", "é", "\\u00e9"]
BROKEN = ["\\u12", "\\x", "\n", '"', "\\uzzzz"]


@given(st.integers(1018, 1024), st.lists(st.sampled_from(ESCAPES * 5 + BROKEN), max_size=8))
def test_a_long_string_reads_the_same_wherever_a_step_ends(lead, escapes):
    text = '["' + "\\t" * lead + "".join(escapes) + '", 1.5, NaN]'
    try:
        expected = json.loads(text)
    except ValueError:
        with pytest.raises(ValueError):
            decode_in_steps(text, dict)
    else:
        assert repr(decode_in_steps(text, dict)) == repr(expected)


def test_no_step_reads_all_of_a_long_string(monkeypatch):
    value, steps, read = {"text": "a line\n" * 400_000 + "\ud83d"}, [], json.loads
    monkeypatch.setattr(json, "loads", lambda text: steps.append(len(text)) or read(text))
    assert loads(encoded(value)) == value
    assert 0 < max(steps) < READ_AT_ONCE


@pytest.mark.parametrize("start", [b'"', b"[", b'{"a":"\xff'])
def test_a_large_text_that_is_no_json(start):
    with pytest.raises(Unreadable):
        loads(start + start[-1:].replace(b'"', b"a") * 2 * READ_AT_ONCE)
