import json

import pytest

from tests.support import blocks
from tests.support.engine import open_stream, through_stream, through_whole
from tests.support.samples import LEAK, OBAN, REQUEST, cut
from tests.support.wire import Responses, encode, typed, typed_events
from toolmend import Options, repair_reply

BASE = Responses.request(REQUEST)


def repaired(reply, **request):
    return repair_reply(BASE | request, reply, api="responses") != reply


def test_output_that_reaches_the_limit_counts_as_cut_off():
    reply = json.loads(Responses.whole(LEAK))
    assert [repaired(reply, max_output_tokens=limit) for limit in (7, 8)] == [False, True]


def test_a_server_that_cannot_report_a_cut_off_needs_the_outer_closer():
    for text in (LEAK, LEAK.removesuffix("</tool_call>")):
        reply = json.loads(Responses.whole(text))
        assert repaired(reply)
        del reply["incomplete_details"]
        assert repaired(reply) == (text == LEAK)


@pytest.mark.parametrize("kind", ["function_call", "web_search_call"])
def test_a_leak_before_another_kind_of_item_stays(kind):
    reply = json.loads(Responses.whole(LEAK))
    item = {"type": kind, "call_id": "a", "name": "shelves", "arguments": "{}"}
    reply["output"].append(item)
    assert not repaired(reply)
    events = Responses.stream([LEAK])
    events.insert(-1, typed("response.output_item.added", item=item))
    assert through_stream(events, Responses) == b"".join(events)


def test_a_call_that_ends_encrypted_reasoning_is_added_and_the_reasoning_stays():
    def signed(data):
        return data.replace(b'"summary": []', b'"encrypted_content": "x"')

    seen = Responses.read_whole(through_whole(signed(Responses.whole("", LEAK)), Responses))
    assert (seen.thought, seen.calls) == (LEAK, [OBAN])
    events = list(map(signed, Responses.stream([], [LEAK])))
    got = through_stream(events, Responses)
    assert got.startswith(b"".join(events[:-1])) and Responses.read_stream(got).calls == [OBAN]


def test_nothing_is_repaired_without_a_matching_last_event():
    events = Responses.stream(cut(LEAK, 9))
    for sent in (events[:-1], [*events[:-1], events[-1].replace(b"Oban", b"Ayr")]):
        assert through_stream(sent, Responses) == b"".join(sent)


def test_text_that_comes_without_deltas():
    events = [event for event in Responses.stream([LEAK]) if b"text.delta" not in event]
    got = through_stream(events, Responses)
    assert b"<tool_call>" not in got
    assert Responses.read_whole(encode(typed_events(got)[-1]["response"])).calls == [OBAN]


def test_the_keep_alive_repeats_the_last_number():
    stream = open_stream(Responses)
    sent = typed_events(b"".join(map(stream.feed, Responses.stream(["Hm. ", LEAK])[:-1])))
    (event,) = typed_events(stream.keep_alive())
    assert (event["type"], event["response"]) == ("response.in_progress", sent[0]["response"])
    assert event["sequence_number"] == sent[-1]["sequence_number"]


def test_tool_kinds_and_choices():
    reply = json.loads(Responses.whole("a\nb\n" + LEAK)) | {"output_text": "a\nb\n" + LEAK}
    tools = [{"type": "web_search"}, {"type": "tide"}]
    options = Options(repair_undeclared=True)
    assert repair_reply({"tools": tools}, reply, api="responses", options=options) == reply
    assert repair_reply(BASE, reply, api="responses")["output_text"] == "a\nb"
    allowed = {
        "type": "allowed_tools",
        "mode": "auto",
        "tools": [{"type": "function", "name": "note"}],
    }
    assert not repaired(reply, tool_choice=allowed)
    assert not repaired(reply, tool_choice={"type": "web_search"})


@pytest.mark.parametrize("before", [[], [None], [{"type": "refusal"}]])
def test_an_odd_message_that_only_the_last_frame_has(before):
    response = json.loads(Responses.whole(""))
    response["output"] = [{"type": "message", "content": [*before, {"text": "So.\n" + LEAK}]}]
    frames = typed_events(
        through_stream([typed("response.completed", response=response)], Responses)
    )
    deltas = [frame["delta"] for frame in frames if frame["type"] == "response.output_text.delta"]
    assert deltas == ["So.\n"] and frames[-1]["response"]["output"][-1]["name"] == OBAN[0]


PATCH = {"tools": [{"type": "custom", "name": "apply_patch"}]}


@pytest.mark.parametrize("fixes", [False, True])
@pytest.mark.parametrize("is_leaked", [False, True])
def test_a_custom_call_never_goes_out_without_its_further_arguments(is_leaked, fixes):
    def output(arguments):
        leak = f'<tool_call>\n{{"name": "apply_patch", "arguments": {arguments}}}\n</tool_call>'
        block = ("text", leak) if is_leaked else blocks.call("apply_patch", arguments)
        reply, options = json.loads(blocks.whole(Responses, [block])), Options(fix_arguments=fixes)
        return repair_reply(PATCH, reply, api="responses", options=options)["output"]

    (item,) = output('{"input": "+x"}')
    assert (item["type"], item["input"]) == ("custom_tool_call", "+x")
    (item,) = output('{"input": "+x", "workdir": "/srv"}')
    assert item["type"] != "custom_tool_call" and "/srv" in json.dumps(item)
