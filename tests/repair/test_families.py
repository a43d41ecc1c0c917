"""What must hold for every family."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.engine import calls_in, judge, through_stream, through_whole
from tests.support.render import RENDER, UNMARKED, WITHOUT_WRAPPER, json_type
from tests.support.samples import LEAK, OBAN, canonical, cut, tool
from tests.support.wire import WIRES, Chat
from toolmend import Options
from toolmend.repair.formats.table import END_OF_TURN, FAMILIES
from toolmend.repair.verdict import Ending

CALLS = [OBAN, ("tide", {"port": "Wick", "days": 3})]
every_family = pytest.mark.parametrize("family", RENDER)
marked_families = pytest.mark.parametrize("family", [f for f in RENDER if f not in UNMARKED])
# Families share five grammars, so each of those still gets the full number several times over.
fewer_examples = settings(max_examples=settings().max_examples // 3)

AWKWARD = [
    "\n",
    "\n\n",
    "  ",
    "\t",
    "\r\n",
    "<",
    ">",
    "&amp;",
    "\\",
    '"',
    "'",
    "{",
    "}",
    "]",
    ",",
    ":",
]
AWKWARD += ["```", "null", "007", "True", "<b>x</b>", "</think>", "é📚", "a", "\\n", "[1]"]
strings = st.lists(st.sampled_from(AWKWARD), max_size=6).map("".join) | st.text(max_size=8)
keys = st.sampled_from(["a", "path", "from", "name", "two_words", "x1", "type"])
numbers = st.integers() | st.floats(allow_nan=False, allow_infinity=False)
values = st.recursive(
    strings | numbers | st.booleans() | st.none(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=3),
    max_leaves=5,
)


def schema_of(value):
    if isinstance(value, dict):
        return {"type": "object", "properties": {k: schema_of(v) for k, v in value.items()}}
    if isinstance(value, list):
        return {"type": "array", "prefixItems": [schema_of(item) for item in value]}
    return {"type": json_type(value)}


@st.composite
def replies(draw, family):
    """A family's calls, damaged and mixed with Markdown and with other markup."""
    text = RENDER[family](CALLS)
    cuts = sorted(draw(st.tuples(st.integers(0, len(text)), st.integers(0, len(text)))))
    scraps = [text, text, text[: cuts[0]], text[cuts[1] :], text[: cuts[0]] + text[cuts[1] :], LEAK]
    scraps += ["Fine. ", "\n", "\n\n", "```\n", "`", "> ", "    ", "<think>", "</think>", "- tide"]
    return "".join(draw(st.lists(st.sampled_from(scraps), min_size=1, max_size=4))) or "."


def test_every_row_has_a_renderer():
    assert sorted(RENDER) == sorted(family.name for family in FAMILIES)
    assert len(RENDER) == 50


def test_every_row_says_where_it_comes_from():
    assert [f.name for f in FAMILIES if not (f.template or f.source or f.parsers)] == []


@every_family
@fewer_examples
@given(arguments=st.dictionaries(keys, values, max_size=3))
def test_any_arguments_come_back_equal(family, arguments):
    tools = [tool("act") | {"function": {"name": "act", "parameters": schema_of(arguments)}}]
    calls = [("act", arguments)] * 2
    assert canonical(calls_in(judge(RENDER[family](calls), tools=tools))) == canonical(calls)


@every_family
@fewer_examples
@given(data=st.data())
def test_cutting_changes_nothing_and_unrepaired_replies_are_identical(family, data):
    text, wire = data.draw(replies(family)), data.draw(st.sampled_from(WIRES))
    verdict = judge(text)
    events, whole = wire.stream(cut(text, 0, data.draw(st.integers()))), wire.whole(text)
    streamed = through_stream(data.draw(st.sampled_from([events, cut(b"".join(events), 61)])), wire)
    if verdict.calls:
        seen = wire.read_stream(streamed)
        assert seen.calls == wire.read_whole(through_whole(whole, wire)).calls == calls_in(verdict)
        assert seen.text == text[: verdict.start]
    else:
        assert streamed == b"".join(events)
        assert through_whole(whole, wire) == whole


@every_family
def test_the_family_is_recognised_from_the_text(family):
    verdict = judge(RENDER[family](CALLS))
    assert (verdict.family, calls_in(verdict)) == (family, CALLS)


@every_family
@pytest.mark.bulk
def test_no_prefix_of_a_call_yields_other_arguments(family):
    text = RENDER[family](CALLS)
    for end in range(1, len(text)):
        seen = Chat.read_whole(through_whole(Chat.whole(text[:end])))
        assert seen.calls == CALLS[: len(seen.calls)], text[:end]


@marked_families
@pytest.mark.parametrize("lead", ["Checking.\n\n", "Checking. ", "<think>Hm.</think>", "a `b` c\n"])
def test_a_lead_stays(family, lead):
    text = lead + RENDER[family](CALLS)
    verdict = judge(text)
    if family in WITHOUT_WRAPPER and lead.endswith(" "):
        assert verdict.rule == "weak-evidence"
    else:
        assert (calls_in(verdict), text[: verdict.start].strip()) == (CALLS, lead.strip())


@pytest.mark.parametrize("family", sorted(UNMARKED))
def test_an_unmarked_shape_must_be_the_whole_answer(family):
    text = RENDER[family](CALLS)
    for thinking in ("<think>\nHm.\n</think>\n\n", "Hm.\n</think>", "\n"):
        assert calls_in(judge(thinking + text)) == CALLS
    for lead in ("Checking.\n\n", "Checking.\n<think>Hm.</think>\n", "<think>a</think>b</think>"):
        assert not judge(lead + text).calls
    assert judge(text, response_format={"type": "json_object"}).rule == "json-format"
    assert judge(RENDER[family]([("tide", {"days": 3})])).rule == "wrong-keys"
    assert judge(text, options=Options(repair=frozenset({"text"}))).rule == "disabled"


@every_family
@pytest.mark.parametrize(
    "quote", ["```\n\n", "~~~xml\n", "Use `", "> ", "Like:\n\n    ", "- a\n  ```\n  "]
)
def test_a_quoted_call_is_an_example(family, quote):
    is_own_fence = family == "bare-json" and quote == "```\n\n"
    assert bool(judge(quote + RENDER[family]([OBAN])).calls) == is_own_fence


@every_family
def test_the_rules(family):
    text = RENDER[family](CALLS)
    assert judge(text + "\n\nThat is all.").rule == "not-at-end"
    assert judge(text + "\n\nAnd then:\n\n" + LEAK).rule == (
        "not-at-end" if text.endswith("<|call|>") else "earlier-call"  # a stop token ends the reply
    )
    assert judge(text, Ending.CUT).rule == "truncated"
    assert judge(text, tool_choice="none").rule == "choice-none"
    assert judge(text, tool_choice={"function": {"name": "note"}}).rule == "not-chosen"
    assert judge(text, parallel_tool_calls=False).rule == "parallel"
    assert judge(text, messages=[{"role": "tool", "content": f"a {text} b"}]).rule == "echo"
    assert judge(RENDER[family]([OBAN, ("brew", {"cups": 2})])).rule == "undeclared"
    assert calls_in(judge(RENDER[family]([("Tide", OBAN[1])]))) == [OBAN]
    assert calls_in(judge(text, field="reasoning")) == CALLS
    assert calls_in(judge(f"<think>\n{text}\nNo.\n</think>\n\n{LEAK}")) == [OBAN]


@every_family
def test_undeclared_tools_need_a_wrapper(family):
    text = RENDER[family]([("brew", {"tea": "green"})])
    verdict = judge(text, tools=[], options=Options(repair_undeclared=True))
    wrapped = family not in UNMARKED | WITHOUT_WRAPPER
    assert calls_in(verdict) == ([("brew", {"tea": "green"})] if wrapped else [])


@every_family
@pytest.mark.parametrize(
    "trailer", ["\n \n", "<|im_end|>", "</s>", "\n</parameter></x>", "</think>"]
)
def test_what_may_follow(family, trailer):
    assert calls_in(judge(RENDER[family](CALLS) + trailer)) == CALLS


@pytest.mark.parametrize("token", [t for t in END_OF_TURN if "(" not in t])
def test_end_of_turn_tokens(token):
    assert calls_in(judge(LEAK + token)) == [OBAN]


@every_family
def test_a_call_inside_a_value_never_runs(family):
    calls = [("note", {"body": f"Example:\n{LEAK}\nEnd."})]
    text = RENDER[family](calls)
    assert calls_in(judge(text)) == calls
    assert not judge(text[: text.index("End.")].removesuffix("\\n")).calls


@pytest.mark.parametrize("family", [f for f in RENDER if f not in ("beam", "harmony", "inkling")])
@pytest.mark.bulk
def test_a_lost_or_doubled_tag_never_adds_or_drops_a_call(family):
    """In the three families left out, a broken header reads as an ordinary earlier message."""
    text = RENDER[family](CALLS)
    for tag in re.finditer(r"(\]<\]minimax\[>\[)?<[^<>]*>|\[[A-Z_]+\]", text):
        for repeats in (0, 2):
            damaged = text[: tag.start()] + tag[0] * repeats + text[tag.end() :]
            assert len(judge(damaged).calls) in (0, len(CALLS)), damaged
