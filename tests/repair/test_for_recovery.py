"""What the engine tells recovery about a reply that it did not repair."""

from dataclasses import replace

import pytest

from tests.support.render import RENDER
from tests.support.samples import LEAK, OBAN
from tests.support.text import TIDES, read
from toolmend.repair.beginning import begins_call

RECOVERING = replace(TIDES, recovering=True)
WICK = ("tide", {"port": "Wick", "days": 3})


@pytest.mark.parametrize("lead", ["", f"I would run:\n{LEAK}\n", "<tool_call>\n{oops\n"])
@pytest.mark.parametrize(
    "question",
    [
        *("Shall I?", "**Shall I?**\n\n", '"Shall I?" ', "(Shall I?)", "Shall I?!", "„Soll ich?“"),
        *("Go on? (y/n)", "Go on? [Y/n]:", "Go on? 🙂", "Go on?<|im_end|>", "<b>Go on?</b>"),
        *("「削除しますか？」", "هل أحذف؟", "Να συνεχίσω;", "Շարունակե՞մ։", "ልቀጥል፧", "Go on ❓"),  # noqa: RUF001
    ],
)
def test_a_question_is_noticed(lead, question):
    assert read(lead + question, RECOVERING)[0].ends_in_question


@pytest.mark.parametrize(
    "text",
    ["Why? Because.", "x = 1;", "See /a?b=c", "**", '[note(body="Why?")]', '{"q": "Why?"}'],
)
def test_what_is_no_question(text):
    assert not read(text, RECOVERING)[0].ends_in_question


def test_a_question_in_reasoning_is_not_put_to_the_user():
    assert not read("Shall I?", RECOVERING, field="reasoning")[0].ends_in_question


def test_calls_in_prose_are_held_with_their_types():
    text = f"{LEAK}\nAnd:\n{RENDER['xml-function']([WICK])}\nDone."
    verdict, _ = read(text, RECOVERING)
    assert verdict.call_in_prose and not verdict.calls
    assert [(call.name, call.arguments) for call in verdict.held_calls] == [OBAN, WICK]
    assert read(text)[0].held_calls == read(LEAK, RECOVERING)[0].held_calls == ()


@pytest.mark.parametrize("family", RENDER)
def test_a_call_begins_whether_it_is_whole_or_cut_short(family):
    text = RENDER[family]([OBAN])
    assert begins_call(text, TIDES) and begins_call(text[: text.index("Oban") + 2], TIDES)
    assert not begins_call(text, replace(TIDES, forbids_calls=True))


@pytest.mark.parametrize(
    "text",
    [
        *("", "This XML is not well formed.", 'Use "tide" for that.', "A <tool_call> is a tag."),
        *(f"```\n{LEAK}\n```", f"I would run:\n{LEAK}\nShall I?", LEAK.replace("tide", "brew")),
        '{"name": "Oban", "depth": 3',
    ],
)
def test_what_begins_no_call(text):
    assert not begins_call(text, TIDES)
