"""When text is let go, and what it costs to decide."""

import sys

import pytest

from tests.support.engine import calls_in, judge
from tests.support.render import M3, RENDER
from tests.support.samples import LEAK, OBAN, cut
from tests.support.text import TIDES
from toolmend import Options
from toolmend.repair.formats.markers import Markers
from toolmend.repair.formats.table import FAMILIES
from toolmend.repair.scanner import Scanner
from toolmend.repair.verdict import Ending


def scanned(text, size=1):
    scanner = Scanner("content", TIDES, Options())
    for piece in cut(text, size):
        scanner.feed(piece)
    return scanner


@pytest.mark.parametrize(
    "text",
    [
        "I am going to",
        "Here is a function",
        "if a < b",
        "<div>",
        "<think>",
        "See [1] and",
        '{"title',
        '{"name": "jam-labels", "v',
        '{"name": "Ada L',
        '[{"name": "tide", "arguments": {"port": "Oban"}}, {"tot',
        "[1",
        "[a link]" + "(",
        "```python",
        '```json\n{"a"',
        ">>> x",
        "The <tool_call> tag i",
        "tides",
        LEAK + "\nThat i",
        "<tool_call>\n<function=brew>\n<parameter=cups>\n2",
        "```\n<tool_call>\n<function=tide>\n<parameter=port>\nOb",
    ],
)
def test_text_goes_as_soon_as_it_cannot_be_a_call(text):
    assert scanned(text).safe >= len(text)


@pytest.mark.parametrize("held", ["<", "<tool_", "[TOOL", LEAK[:40], LEAK, LEAK + "\n\n"])
def test_only_the_possible_call_waits(held):
    assert scanned("Some text " + held).safe == len("Some text ")


def test_the_whole_message_is_watched_in_bounded_memory():
    scanner = scanned("```\ncode\n```\n" + "Some words here.\n" * 20_000, 7)
    assert scanner._cursor.offset - scanner._cursor.kept_from < 40_000
    scanner.feed(LEAK)
    assert calls_in(scanner.finish(Ending.CLEAN)) == [OBAN]
    assert (
        not scanned("```\n" + "Some words here.\n" * 20_000 + LEAK, 999).finish(Ending.CLEAN).calls
    )


def test_limits():
    def nested(family, depth):
        value = 1
        for _ in range(depth):
            value = {"a": value}
        return RENDER[family]([("shelves", value)])

    for family in ("hermes", "xml-function", "gemma", "minimax-m3", "lfm"):
        assert judge(nested(family, 200)).calls
        assert judge(nested(family, 201)).rule == "limit"
    assert judge(LEAK, options=Options(max_held=len(LEAK))).calls
    assert judge(LEAK, options=Options(max_held=len(LEAK) - 1)).rule == "limit"


def steps_to_read(text):
    """Python-level calls: a count of work that, unlike time, is the same on every run."""
    steps = 0

    def count(frame, event, argument):
        nonlocal steps
        steps += 1

    sys.setprofile(count)
    try:
        scanned(text, 5).finish(Ending.CLEAN)
    finally:
        sys.setprofile(None)
    return steps


@pytest.mark.parametrize(
    ("head", "unit"),
    [
        ("", "<"),
        ("", "<tool_call>"),
        ("", "<tool_call>\n"),
        ("", "<tool_call><function=tide><parameter=port>"),
        ("", '<tool_call>{"name": "tide", "arguments": {'),
        ("", "`<function=tide></function>` "),
        ("", LEAK),
        ("", "[TOOL_CALLS]["),
        ("", f"{LEAK} So.\n"),
        (LEAK, " So </b> <i></i>"),
        ("", "<a>\n{}<tool_call>{x"),
        ("<|tool_call>call:note{body:", "{a}, b"),
        ("<tool_call><function=note><body>", "</a>"),
        ("<tool_call><function=note><parameter=body>", "</parameter> x "),
        ('<tool_call>{"name": "note", "arguments": {"body": "', "\\n<"),
        ("<|tool_call>call:tide{", "a:1,"),
        (f'{M3}<tool_call>{M3}<invoke name="tide">', f"{M3}<a>1{M3}</a>"),
    ],
    ids=lambda value: value[:24],
)
def test_work_is_linear(head, unit):
    steps_to_read(head + unit * 3)  # compiles the patterns
    assert steps_to_read(head + unit * 300) <= 12 * steps_to_read(head + unit * 30)


def test_going_back_over_unclosed_values_is_rationed():
    block = "<tool_call><function=note>" + ("<parameter=body>\n" + "x" * 2000 + "\n") * 150
    assert scanned(block + "</function>", 9999).finish(Ending.CLEAN).rule == "limit"


def test_more_families_add_no_stops_to_ordinary_text():
    text = "The quick brown fox wants to find a function, then call: it."
    assert Markers(FAMILIES).regex.search(text) is None


@pytest.mark.parametrize("bad", [{"repair": {"txt"}}, {"max_held": 0}, {"max_depth": 999}])
def test_bad_options(bad):
    with pytest.raises(ValueError, match=r"txt|max_"):
        Options(**bad)
