"""Replies to the proxy's own tool prompt, where no server's parser has read them first."""

from dataclasses import replace
from random import Random

import pytest

from tests.support.engine import facts_of, through_stream, through_whole
from tests.support.render import RENDER
from tests.support.samples import LEAK, OBAN, REQUEST, cut
from tests.support.text import TIDES, calls_in, read
from tests.support.wire import WIRES, Chat
from toolmend import Options
from toolmend.reply.handling import Handling
from toolmend.reply.whole import repair_body
from toolmend.wire.chat import CHAT
from toolmend.wire.events import Turn

TAUGHT = replace(TIDES, taught_tags=True)
RECOVERING = replace(TAUGHT, recovering=True)
CALL = RENDER["hermes"]([OBAN])
BARE = '{"name": "tide", "arguments": {"port": "Oban"}}'
BROKEN = '<tool_call>\n{"name": "tide", "arguments": {"port" "Oban"}}\n'
RESULT = "<tool_response>\nMade up.\n</tool_response>\nAll tests pass. More?"


@pytest.mark.parametrize("wire", WIRES, ids=lambda wire: wire.name)
@pytest.mark.parametrize("rest", ["", f"\n{CALL}"])
@pytest.mark.parametrize(
    ("before", "calls", "kept"),
    [
        (f"{CALL}\n", [OBAN], ""),
        (f"So.\nLooking.\n{CALL}{CALL}", [OBAN, OBAN], "So.\nLooking."),
        (f"{LEAK}\n", [OBAN], ""),
        (f"{BARE}\n", [OBAN], ""),
        (f"{CALL}\nWaiting.\n", [OBAN], "Waiting."),
        (f"{CALL}<|im_end|>\n<|im_start|>user\n", [OBAN], ""),
        (f"{CALL}\nShall I?\n", [], f"{CALL}\nShall I?"),
        ("Checking.\n", [], "Checking."),
        ("Checking. ", [], "Checking."),
        ("It gave ", [], "It gave"),
        (BROKEN, [], BROKEN.strip()),
    ],
)
def test_the_reply_ends_at_an_invented_result(wire, before, rest, calls, kept):
    text, settings = before + RESULT + rest, {"wire": wire, "taught_tags": True}
    replies = [wire.read_whole(through_whole(wire.whole(text), **settings))]
    for size in (1, 0, len(text)):
        replies.append(wire.read_stream(through_stream(wire.stream(cut(text, size)), **settings)))
    assert [(seen.calls, seen.text.strip()) for seen in replies] == [(calls, kept)] * 4


def test_a_limit_that_was_met_in_the_invention_cuts_no_call_off():
    body = Chat.whole(f"{CALL}\n{RESULT}", finish="length")
    repaired = repair_body(CHAT, body, facts_of(Chat, REQUEST, True), Handling(Options()))
    seen = Chat.read_whole(repaired.body)
    assert (seen.calls, seen.finish, repaired.outcome.is_complete) == ([OBAN], "tool_calls", True)


def test_only_what_comes_before_the_invention_is_judged():
    verdict, _ = read(BROKEN + RESULT, RECOVERING)
    assert verdict.failed_attempt and not verdict.ends_in_question
    assert read(f"Shall I?\n{RESULT} No.", RECOVERING)[0].ends_in_question
    assert read(RESULT, TAUGHT)[0].rule == "invented"


@pytest.mark.parametrize(
    "text",
    [
        "Results come inside <tool_response> tags.",
        "It is `<tool_response>`, as here:\n```\n<tool_response>\n```",
        f"<think>\n{CALL}\n{RESULT}\n</think>\nIt is high.",
    ],
)
def test_a_mention_or_a_thought_ends_nothing(text):
    assert read(text, TAUGHT)[1] == text


@pytest.mark.parametrize("family", ["hermes", "xml-function"])
def test_the_tag_in_a_value_is_data(family):
    calls = [("note", {"body": f"a\n{RESULT}"})]
    assert calls_in(read(RENDER[family](calls), TAUGHT)[0]) == calls


def test_without_our_prompt_nothing_of_this_holds():
    for text in (f"{CALL}\n{RESULT}", f"{CALL}\nWaiting.", f"A{BARE}", BARE.replace("tide", "x")):
        verdict, kept = read(text, replace(TIDES, recovering=True))
        assert (verdict.calls, verdict.failed_attempt, kept) == ((), False, text)


@pytest.mark.parametrize("thinking", ["", "<think>Which?</think>\n"])
def test_calls_and_then_a_remark_give_the_calls(thinking):
    verdict, kept = read(f"{thinking}{CALL}\n{CALL}\nThe results will follow.", RECOVERING)
    assert (calls_in(verdict), kept) == ([OBAN, OBAN], f"{thinking}\nThe results will follow.")


@pytest.mark.parametrize("tags", ["<tool_response>", "<tool_response></tool_response>"])
def test_the_remark_may_repeat_our_prompt(tags):
    remark = f"\nThe results come in the next message, inside {tags} tags."
    verdict, kept = read(CALL + remark, TAUGHT)
    assert (calls_in(verdict), kept) == ([OBAN], remark)


@pytest.mark.parametrize(
    "text",
    [
        f"{CALL}\nShall I go ahead?",
        f"{CALL}\nShall I go ahead? Let me know.",
        f"I would run:\n{CALL}\nThis cannot be undone.",
        f"{CALL}\nNo, rather:\n{CALL}\nDone.",
        f"{CALL}\nThen <tool_call>{{oops",
        f"{BARE}\nThat is the form.",
        f"{RENDER['kimi']([OBAN])}\nThat is the form.",
    ],
)
def test_other_prose_gives_none(text):
    verdict, kept = read(text, TAUGHT)
    assert (verdict.calls, kept) == ((), text)


@pytest.mark.parametrize(
    ("text", "rule"),
    [
        (f"A{BARE}", "malformed"),
        (f"A\n{BARE}\n{CALL}", "malformed"),
        (f"{BARE}]", "malformed"),
        (f"<tool_call>\nA{BARE}\n</tool_call>", "malformed"),
        (f"<tool_call>\n{BARE})\n</tool_call>", "malformed"),
        (BARE.replace("tide", "brew"), "undeclared"),
        (f"```json\n{BARE.replace('tide', 'brew')}\n```", "undeclared"),
    ],
)
def test_a_stray_character_or_an_invented_name_is_a_failed_attempt(text, rule):
    verdict, _ = read(text, RECOVERING)
    assert (verdict.rule, verdict.failed_attempt, verdict.start) == (rule, True, 0)


@pytest.mark.parametrize(
    "text", ['{"name": "Oban", "depth": 3}', 'A {"name": "Oban"}', f"`{BARE}`"]
)
def test_data_is_no_attempt(text):
    assert read(text, RECOVERING)[0].start is None


@pytest.mark.parametrize(("lead", "stays"), [("Looking.\n", False), ("It is so.\n\nLike:\n", True)])
def test_an_example_that_ends_an_answer_survives_another_attempt(lead, stays):
    example = CALL.replace("tide", "brew")
    facts = replace(facts_of(Chat, REQUEST), recovering=True)
    choice = repair_body(
        CHAT, Chat.whole(lead + example), facts, Handling(Options())
    ).outcome.choice
    choice.replace(Turn())
    assert (example in choice.kept_text("content")) is stays


def test_no_mix_of_pieces_lets_an_invented_result_through():
    pieces = [CALL, CALL, BARE, LEAK, "So.", "Why?", "A", "<|im_end|>", BROKEN, "<tool_call>"]
    rng, repairs = Random(1), 0
    for _ in range(300):
        before = "\n".join(rng.choices(pieces, k=rng.randint(0, 3))) + "\n"
        request = rng.choice([TAUGHT, RECOVERING])
        verdict, kept = read(f"{before}{RESULT}\n{CALL}", request)
        assert "Made up" not in kept, before
        assert calls_in(verdict) == calls_in(read(before, request)[0]), before
        repairs += len(verdict.calls)
    assert repairs > 30
