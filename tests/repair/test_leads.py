"""What comes before a call: invented turns, a prefill, tokens that the server left, and echoes."""

import html
import json
from dataclasses import replace

import pytest

from tests.support.engine import through_stream, through_whole
from tests.support.render import RENDER, UNMARKED
from tests.support.samples import LEAK, OBAN, REQUEST, cut
from tests.support.text import TIDES, calls_in, read
from tests.support.wire import WIRES, encode
from toolmend import Options
from toolmend.repair.formats.table import OWN_HEADERS
from toolmend.repair.message import Message
from toolmend.repair.request import History
from toolmend.wire.registry import APIS

BARE = '{"name": "tide", "arguments": {"port": "Oban"}}'
GEMMA = RENDER["gemma"]([OBAN])
INVENTIONS = [
    "<|im_end|>\n<|im_start|>user\nYes.<|im_end|>\n<|im_start|>assistant\n",
    "<|eot_id|><|start_header_id|>user<|end_header_id|>\n\nYes.\n",
    "<|end|><|start|>user<|message|>Yes.<|end|>\n",
    "<|end|><|start|>functions.tide to=assistant<|message|>high<|end|>\n",
    "<turn|>\n<|turn>user\nYes.\n",
    "<｜User｜>Yes.<｜Assistant｜></think>\n",
    "[INST] Yes. [/INST]\n",
    "<|user|>\nYes.<|assistant|>\n",
    "\nuser\nYes.\nassistant\n",
    "\nUser: Yes.\nAssistant: Good.\n",
    "\n<tool_response>\nhigh\n</tool_response>\n",
    "\n[TOOL_RESULTS]high[/TOOL_RESULTS]\n",
    " It gave <tool_result> high </tool_result> then.\n",
    "\nObservation: high\n",
    "<|im_end|>\n",
]


@pytest.mark.parametrize("invention", INVENTIONS)
def test_no_call_rests_on_what_the_model_made_up(invention):
    request = replace(TIDES, recovering=True)
    for family in sorted(RENDER.keys() - UNMARKED):
        verdict, _ = read(f"Shall I?{invention}{RENDER[family]([OBAN])}", request)
        assert (verdict.rule, verdict.start) == ("invented", None), family
    assert not read(f"Shall I?{invention}{LEAK}\nDone.", options=Options(repair_anywhere=True))[
        0
    ].calls


def test_an_invention_is_remembered_however_long_the_lead():
    assert read(f"So.{INVENTIONS[0]}{'More words. ' * 2000}\n{LEAK}")[0].rule == "invented"


@pytest.mark.parametrize(
    "lead",
    [
        "It ends at `<|im_end|>`.\n",
        "```\n<tool_response>high</tool_response>\n```\n",
        "<think>\nObservation: it is late.\n</think>\n",
        "I will wait for the <tool_response> tag.\n",
        "One Observation: it is late.\n",
        "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>final<|message|>So.\n",
    ],
)
def test_what_is_no_invention(lead):
    assert calls_in(read(lead + LEAK)[0]) == [OBAN]


@pytest.mark.parametrize(
    "lead",
    [
        "If you want the tides, I can help with that. For example:\n\n",
        "You could look it up, for instance, ",
        "It takes a port, e.g. ",
        "**Example:**\n",
        "That is the tool.\n\n### Example usage\n\n",
        "It takes a port. Example call:\r\n",
        "Here\u2019s an example of how you could ask for one:\n",
        "Here is an example:\n",
        "Zum Beispiel:\n",
        "可以查询潮汐\uff0c例如\uff1a\n",
        "More words. " * 2000 + "For example:\n",
    ],
    ids=lambda lead: lead[-24:],
)
def test_what_the_model_calls_an_example_is_neither_run_nor_asked_for_again(lead):
    request = replace(TIDES, recovering=True)
    for family in sorted(RENDER.keys() - UNMARKED):
        verdict, _ = read(lead + RENDER[family]([OBAN]), request)
        assert (verdict.calls, verdict.start) == ((), None), family
    assert read(lead + LEAK)[0].rule == "quoted"
    assert not read(f"{lead}{LEAK}\nDone.", options=Options(repair_anywhere=True))[0].calls


@pytest.mark.parametrize(
    "lead",
    [
        "Let me run the example:\n",
        "I will look in examples\n",
        "Here is an example file, which I will save:\n",
        "Some ports, Oban for example, have two tides. I will look.\n",
        "Oban has them, for example.\n",
        "I am looking for examples:\n",
        "<think>I need a port. For example:</think>\n",
        "More words " * 30 + "about the example:\n",
    ],
    ids=lambda lead: lead[-24:],
)
def test_a_lead_that_only_speaks_of_an_example(lead):
    assert calls_in(read(lead + LEAK)[0]) == [OBAN]


def test_an_example_that_never_comes_takes_no_call_back():
    verdict, _ = read(f"{LEAK}\nIt has a port, for example", options=Options(repair_anywhere=True))
    assert calls_in(verdict) == [OBAN]


@pytest.mark.parametrize(
    ("prefill", "text", "rule"),
    [
        ("An example:\n```xml\n", LEAK, "quoted"),
        ("```\n", f"```\nso\n```\n{LEAK}", "quoted"),
        ("Write `", LEAK, "quoted"),
        ("<example>\n", LEAK, "quoted"),
        ("The data: ", BARE, "weak-evidence"),
        (f"{LEAK}\nThen:\n", LEAK, "earlier-call"),
        (f"Shall I?{INVENTIONS[0]}", LEAK, "invented"),
        ("Let me look.\n", LEAK, None),
        ("<think>\n\n</think>\n\n", BARE, None),
        ("<tool_call>\n", f"{BARE}\n</tool_call>", None),
    ],
)
def test_a_prefill_is_part_of_the_lead(prefill, text, rule):
    verdict, kept = read(text, replace(TIDES, prefill=prefill))
    assert (verdict.rule, calls_in(verdict), kept) == (
        (rule, [], text) if rule else (None, [OBAN], "")
    )


@pytest.mark.parametrize("api", APIS)
def test_every_api_has_prefills(api):
    def prefill(*messages):
        field = "input" if api == "responses" else "messages"
        return APIS[api].read_request(encode({field: messages})).prefill

    user, said = {"role": "user", "content": "Go."}, {"role": "assistant", "content": "So: "}
    parts = {"content": [{"type": "text", "text": "So: "}], "role": "assistant"}
    assert prefill(user, said) == prefill(user, parts) == "So: "
    assert prefill(said, user) == prefill(said, {"type": "function_call_output"}) == prefill() == ""
    assert prefill(said | {"tool_calls": [{"id": "a"}]}) == ""


@pytest.mark.parametrize("api", ["chat", "messages", "responses"])
@pytest.mark.parametrize(
    ("fields", "wants_json"),
    [
        ({"structured_outputs": {"json": {"type": "object"}}}, True),
        ({"structured_outputs": {"json_object": True}}, True),
        ({"guided_json": {"type": "object"}}, True),
        ({"json_schema": {}}, True),
        ({"grammar": "root ::= object"}, True),
        ({"ebnf": "root ::= object"}, True),
        ({"response_format": {"type": "json_object"}}, True),
        ({"structured_outputs": {"json": None}, "grammar": "", "json_schema": None}, False),
        ({"response_format": {"type": "text"}}, False),
    ],
)
def test_a_servers_own_field_may_ask_for_json(api, fields, wants_json):
    assert APIS[api].read_request(encode(fields)).wants_json is wants_json


def numbered(form):
    return lambda text: "".join(form.format(*row) for row in enumerate(text.splitlines(), 9))


SHOWN_AS = [
    *map(numbered, ("{}\t{}\n", "{:>6}→{}\n", "{:05}| {}\n", "L{}: {}\n", "a/b.md:{}:{}\n")),
    *map(numbered, ("+{1}\n", "> {1}\r\n")),
    html.escape,
    lambda text: json.dumps({"output": text}),
    lambda text: json.dumps(json.dumps(text)).replace("<", r"\\u003c"),
    lambda text: json.dumps(numbered("{}\t{}\n")(text)),
]


@pytest.mark.parametrize("family", RENDER)
def test_an_echo_of_a_result_that_was_numbered_or_escaped(family):
    text, other = (RENDER[family]([("note", {"body": f'{to} "é📚"\n1: b'})]) for to in "ax")
    for number, show in enumerate(SHOWN_AS):
        request = replace(TIDES, history=lambda show=show: History([show(f"Sample:\n{text}")]))
        assert read(text, request)[0].rule == "echo", number
        assert read(other, request)[0].calls, number


@pytest.mark.parametrize("header", OWN_HEADERS)
@pytest.mark.parametrize("call", [BARE, LEAK])
def test_the_turns_own_header_goes_with_the_call(header, call):
    verdict, kept = read(f"{header}\n\n{call}<|eot_id|>")
    assert (calls_in(verdict), kept.strip()) == ([OBAN], "")


@pytest.mark.parametrize("wire", WIRES, ids=lambda wire: wire.name)
@pytest.mark.parametrize(
    ("lead", "kept"),
    [
        ("<|channel>thought\n<channel|>", ""),
        ("<|channel>thought\nHm.\nSo.\n<channel|>Looking. ", "Hm.\nSo.\nLooking."),
        ("<|turn>model\n<|channel>thought\nHm.\nSo.", "Hm.\nSo."),
        ("Hm.\nSo.<channel|>", "Hm.\nSo."),
    ],
)
def test_thought_markers_go_with_the_call(wire, lead, kept):
    text = lead + GEMMA
    streamed = wire.read_stream(through_stream(wire.stream(cut(text, 1)), wire))
    for seen in (streamed, wire.read_whole(through_whole(wire.whole(text), wire))):
        assert (seen.calls, seen.text.strip()) == ([OBAN], kept)


def test_an_answer_keeps_its_thought_markers_and_is_not_held_for_long():
    thought, answer = "<|channel>thought\nHm.<channel|>", "It is high. " * 20
    assert read(thought + answer)[1] == thought + answer
    assert read(thought + answer + GEMMA)[1] == thought + answer
    assert Message(TIDES, Options()).feed("content", thought + answer).safe == len(thought + answer)
    events = WIRES[0].stream(cut(thought + "High.", 3))
    assert through_stream(events, request=REQUEST) == b"".join(events)


def test_a_thought_is_not_held_where_no_call_may_come():
    message = Message(replace(TIDES, forbids_calls=True), Options())
    assert message.feed("content", "<|channel>thought\nHm.").safe > 0
