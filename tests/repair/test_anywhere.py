"""Calls that prose follows or separates: repaired by option, or held to be asked for again."""

from dataclasses import replace

import pytest

from tests.support.render import RENDER, UNMARKED
from tests.support.samples import LEAK, OBAN, cut
from tests.support.text import TIDES, calls_in, read
from toolmend import Options
from toolmend.repair.message import Message
from toolmend.repair.request import History
from toolmend.repair.verdict import Ending

ANYWHERE = Options(repair_anywhere=True)
RECOVERING = replace(TIDES, recovering=True)
WICK = ("tide", {"port": "Wick", "days": 3})
BROKEN = '<tool_call>{"name": "note", "arguments": {"body" "x"}}</tool_call>'
# What must stay as it is, and the rule that says why once prose is allowed.
NO_CALLS = [
    (f"```\n{LEAK}\n```\nSo.", "quoted"),
    (f"See <q>this one:\n{LEAK}\nand no more</q>.", "quoted"),
    (f"<!--\n{LEAK}\n-->", "quoted"),
    (f"{LEAK}\nI`ll go on.\n{LEAK}", "quoted"),
    (f"{BROKEN}\nThen:\n{LEAK}\nDone.", "malformed"),
    (f"So <tool_call>{{oops}}</tool_call> and\n{LEAK}\nDone.", "malformed"),
    (f"{LEAK}<|im_end|>\n</parameter>\n<parameter=days>", "malformed"),
    (f"{LEAK}<|im_end|> more\n</parameter>\n</function>", "malformed"),
    (f"{LEAK}<|im_end|> See {LEAK}\n</parameter>\n</function>", "malformed"),
    (f"{LEAK}\nThen <tool_call>{{oops", "malformed"),
    (f"{LEAK}\nThen:\n{BROKEN}\nDone.", "malformed"),
    (f"{LEAK}\nThen:\n{BROKEN}", "malformed"),
    (f"{LEAK}\nThen:\n{LEAK.replace('tide', 'brew')}\nDone.", "undeclared"),
    (f"{LEAK}\nmore of the value\n</parameter>\n</function>\n</tool_call>", "malformed"),
    ('[TOOL_CALLS]tide[ARGS]{"port": "Oban"}, "days": 3}', "malformed"),
    ('{"name": "tide", "arguments": {"port": "Oban"}}\nDone.', "not-at-end"),
    ("call:tide{port:Oban}\nDone.", "not-at-end"),
    (f"<think>\n{LEAK}\nNo.", "not-at-end"),
    (f"<think>\n{LEAK}\nNo.</think>It is high.", "not-at-end"),
    (f"{LEAK}\nNo.\n</think>\nIt is high.", "not-at-end"),
]


@pytest.mark.parametrize("family", [f for f in RENDER if f not in {*UNMARKED, "beam"}])
def test_every_marked_block_is_a_call_and_the_prose_stays(family):
    first, second = (RENDER[family]([call]).strip() for call in (OBAN, WICK))
    text = f"One:\n{first}\nTwo:\n{second}\n\nDone."
    verdict, kept = read(text, options=ANYWHERE)
    assert (calls_in(verdict), kept) == ([OBAN, WICK], "One:\n\nTwo:\n\n\nDone.")
    verdict, kept = read(text)
    assert (verdict.rule, verdict.option, kept) == ("earlier-call", "--repair-anywhere", text)


@pytest.mark.parametrize(
    ("sequel", "kept"),
    [
        ("\n<tool_response>\nhigh\n</tool_response>\n", "\n"),
        ("\nWait.\n[TOOL_RESULTS]high[/TOOL_RESULTS]", "\nWait.\n"),
        ("\nObservation: high\n", "\n"),
        (f"\n<tool_response>high</tool_response>\n{LEAK}", "\n"),
        ("<|im_end|>\n<|im_start|>user\nMore.\n</think>", ""),
        ("<|im_end|>\nuser\nMore.\n", ""),
    ],
)
def test_what_the_model_makes_up_ends_the_reply(sequel, kept):
    verdict, got = read(LEAK + sequel + BROKEN, options=ANYWHERE)
    assert (calls_in(verdict), got) == ([OBAN], kept)


@pytest.mark.parametrize(("text", "rule"), NO_CALLS)
def test_one_doubt_refuses_them_all(text, rule):
    verdict, kept = read(text, options=ANYWHERE)
    assert (verdict.rule, kept) == (rule, text)
    verdict, _ = read(text, RECOVERING)
    assert verdict.option != "--repair-anywhere" and not verdict.call_in_prose


@pytest.mark.parametrize(
    ("facts", "ending", "rule"),
    [
        ({}, Ending.CUT, "truncated"),
        ({"history": lambda: History(results=[LEAK])}, Ending.CLEAN, "echo"),
        ({"parallel": False}, Ending.CLEAN, "parallel"),
    ],
)
def test_the_other_rules_hold(facts, ending, rule):
    text = f"{LEAK}\nAnd:\n{RENDER['hermes']([WICK])}\nDone."
    assert read(text, replace(TIDES, **facts), ANYWHERE, ending)[0].rule == rule
    verdict, _ = read(text, replace(RECOVERING, **facts), ending=ending)
    assert (verdict.option, verdict.call_in_prose) == (None, False)


def test_held_prose_counts_towards_the_limit():
    verdict, _ = read(LEAK + " So." * 50, options=replace(ANYWHERE, max_held=200))
    assert (verdict.rule, verdict.option) == ("limit", "--max-held")


@pytest.mark.parametrize("rest", ["\nDone.", f"\nAnd:\n{LEAK}", f"\nAnd:\n{LEAK}\nDone."])
def test_recovery_gets_calls_in_prose_held_back(rest):
    text = f"So. {LEAK}{rest}"
    message = Message(RECOVERING, Options())
    assert max(message.feed("content", piece).safe for piece in cut(text, 1)) == len("So. ")
    verdict = message.settle(Ending.CLEAN)
    assert (verdict.call_in_prose, verdict.start, verdict.calls) == (True, len("So. "), ())
    scanner = message.scanners["content"]
    assert scanner.cuts.kept(text, 0) == text
    message.cut_from("content", verdict.start)
    assert (scanner.cuts.kept(text, 0), scanner.cuts.kept(text[9:], 9)) == ("So. ", "")
    assert not read(text)[0].call_in_prose
