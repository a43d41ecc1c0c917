"""The notation of the family table."""

import pytest

from toolmend.repair.reading.cursor import Cursor
from toolmend.repair.reading.pattern import literal_prefixes, pattern, uncaptured

EXAMPLES = [
    ("a.b", "a.bc", "a.b"),
    ("a.b", "axb", None),
    ("a b", "ab", "ab"),
    ("a b", "a \n\tb!", "a \n\tb"),
    (r"a\ b", "ab", None),
    (r"f\(a\,b\)", "f(a,b)", "f(a,b)"),
    ("x(a,b(c,d))", "xbd", "xbd"),
    ("x(ab,)", "xa", "x"),
    ("x(ab,)", "xabc", "xab"),
    ("{ {quote}", "{\n'a'", "{\n'"),
    ("<{name}>", "<a.b-c>", "<a.b-c>"),
    ("<{name}>", f"<{'a' * 129}>", None),
    ("a{line_end}", "a\r\n", "a"),
    ("a{line_end}", "a", None),
    ("a{end}", "a", "a"),
    ("a{end}", "ab", None),
]


def result(reading, cursor, pieces):
    """What a reader answers, fed one piece each time that it waits."""
    waiting = list(pieces)
    try:
        while True:
            next(reading)
            cursor.feed(waiting.pop(0)) if waiting else setattr(cursor, "final", True)
    except StopIteration as stop:
        return stop.value and stop.value[0]


@pytest.mark.parametrize(("notation", "text", "matched"), EXAMPLES)
def test_a_match_is_the_same_whole_and_by_character(notation, text, matched):
    for pieces in ([text], text):
        cursor = Cursor()
        assert result(cursor.peek(pattern(notation)), cursor, pieces) == matched
        cursor = Cursor()
        assert result(cursor.find(pattern(notation)), cursor, ["~ ~", *pieces]) == matched


def test_groups():
    match = pattern("<{name}(:{number},){@body}>").exact.match("<f/g>")
    assert (match["name"], match["number"], match.start("body")) == ("f/g", None, 4)
    assert uncaptured("({key}{@first}>,<{key}{@second})").exact.match("<k").lastgroup == "second"


def test_literal_prefixes():
    assert literal_prefixes("<(a,b)(_,)c {name}") == {"<a_c", "<ac", "<b_c", "<bc"}
    assert literal_prefixes("(<s> ,){@x}<t>") == {"<s>", "<t>"}
    assert literal_prefixes("{name}[A]") == {""}
