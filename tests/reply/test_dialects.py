"""Where real servers and clients differ from the plainest use of each API."""

import json

import pytest

from tests.support import blocks
from tests.support.samples import LEAK, OBAN, REQUEST, TOOLS, cut
from tests.support.wire import Chat, Messages, Responses, encode, typed, typed_events
from toolmend import Options, repair_reply
from toolmend.reply.offline import repair_recorded
from toolmend.wire.registry import APIS

TIDE = {"type": "function"} | TOOLS[0]["function"]
NAMESPACE = {"type": "namespace", "name": "mcp__sea", "tools": [TIDE]}
PATCH = {"type": "custom", "name": "apply_patch"}
SEARCH = {"type": "tool_search", "execution": "client", "parameters": {"type": "object"}}


def hermes(name, **arguments):
    return f"<tool_call>{json.dumps({'name': name, 'arguments': arguments})}</tool_call>"


def through(request, sent, *, streamed, api="responses", **options):
    return repair_recorded(
        encode(request), sent, streamed=streamed, api=APIS[api], options=Options(**options)
    )


def call_items(request, reply):
    """The call items, which must be the same whole, in `done` frames and in the last frame."""

    def calls_in(items):
        kept = (item for item in items if item["type"] not in ("message", "reasoning"))
        return [{k: v for k, v in i.items() if k not in ("id", "call_id", "status")} for i in kept]

    body = json.loads(through(request, blocks.whole(Responses, reply), streamed=False)[0])
    sent = b"".join(blocks.frames(Responses, reply))
    events = typed_events(through(request, sent, streamed=True)[0])
    done = [event["item"] for event in events if event["type"] == "response.output_item.done"]
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    assert done == events[-1]["response"]["output"] and calls_in(done) == calls_in(body["output"])
    return calls_in(done)


@pytest.mark.parametrize("name", ["mcp__sea__tide", "mcp__sea.tide"])
def test_a_namespace_member_comes_back_with_its_names_apart(name):
    leak = LEAK.replace("tide", name).replace("port>\nOban", "days>\n3")
    item = {"type": "function_call", "name": "tide", "namespace": "mcp__sea"}
    for reply in ([("text", leak)], [blocks.call(name, '{"days":3}')]):
        assert call_items({"tools": [NAMESPACE]}, reply) == [item | {"arguments": '{"days":3}'}]


def test_a_healthy_namespace_call_passes():
    for sent in (
        blocks.frames(Responses, [blocks.call()]),
        [blocks.whole(Responses, [blocks.call()])],
    ):
        data = b"".join(sent).replace(b'"name"', b'"namespace": "mcp__sea", "name"')
        assert through({"tools": [NAMESPACE]}, data, streamed=len(sent) > 1) == (data, [])


def test_a_custom_tool_and_the_tool_search_come_back_as_their_own_items():
    request = {"tools": [PATCH, SEARCH]}
    patch = {"type": "custom_tool_call", "name": "apply_patch", "input": "*** x\n"}
    search = {"type": "tool_search_call", "execution": "client", "arguments": {"query": "sea"}}
    leaks = hermes("apply_patch", input="*** x\n") + hermes("tool_search", query="sea")
    structured = [
        blocks.call("apply_patch", '{"input": "*** x\\n"}', "a"),
        blocks.call("tool_search", '{"query": "sea"}', "b"),
    ]
    for reply in ([("text", leaks)], structured):
        assert call_items(request, reply) == [patch, search]


def test_the_servers_own_custom_call_passes_and_wins():
    reply = json.loads(Responses.whole(LEAK))
    patch = {"type": "custom_tool_call", "call_id": "a", "name": "apply_patch", "input": "x"}
    reply["output"].append(patch)
    request = {"tools": [PATCH, TIDE]}
    assert (
        repair_reply(request, reply, api="responses", options=Options(fix_arguments=True)) == reply
    )
    frames = Responses.stream([LEAK])
    frames.insert(-1, typed("response.output_item.done", item=patch))
    assert through(request, b"".join(frames), streamed=True)[0] == b"".join(frames)


@pytest.mark.parametrize("kind", ["tool_search_output", "additional_tools"])
def test_tools_that_the_conversation_adds_are_targets(kind):
    request = {"tools": [SEARCH], "input": [{"type": kind, "tools": [NAMESPACE]}]}
    (item,) = call_items(request, [("text", hermes("mcp__sea__tide", port="Oban"))])
    assert (item["namespace"], item["name"]) == ("mcp__sea", "tide")


@pytest.mark.parametrize(
    ("choice", "is_allowed"),
    [
        ({"type": "function", "name": "tide", "namespace": "mcp__sea"}, True),
        ({"type": "allowed_tools", "mode": "auto", "tools": [NAMESPACE]}, True),
        ({"type": "custom", "name": "apply_patch"}, False),
    ],
)
def test_a_choice_may_name_a_namespace(choice, is_allowed):
    request = {"tools": [NAMESPACE, PATCH], "tool_choice": choice}
    assert len(call_items(request, [("text", hermes("mcp__sea.tide", port="x"))])) == is_allowed


def test_messages_may_add_and_withdraw_tools():
    definition = {"name": "tide", "input_schema": TIDE["parameters"]}
    add = {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": definition}}
    reference = {"tool": {"type": "tool_reference", "name": "tide"}}
    remove, restore = ({"type": kind} | reference for kind in ("tool_removal", "tool_addition"))
    for changes, is_target in (([add], 1), ([add, remove], 0), ([add, remove, restore], 1)):
        other = {"name": "other", "input_schema": {}}
        request = {"tools": [other], "messages": [{"role": "system", "content": changes}]}
        got, (verdict,) = through(request, Messages.whole(LEAK), streamed=False, api="messages")
        assert (
            Messages.read_whole(got).calls == ([OBAN] if is_target else [])
            and verdict.option is None
        )


def with_summary(server, thought, answer):
    """Frames and body of a reply whose reasoning is streamed as a summary alone."""
    summary = [{"type": "summary_text", "text": thought}]
    item = {"type": "reasoning", "id": "rs_1"} | {
        "sglang": {
            "summary": summary,
            "content": [{"type": "reasoning_text", "text": thought}],
            "encrypted_content": "sglang-reasoning-v1.x",
        },
        "ollama": {"summary": summary, "encrypted_content": thought},
        "litellm": {"content": [{"type": "output_text", "text": thought}]},
    }[server]
    place = {"item_id": "rs_1", "output_index": 0, "summary_index": 0}
    first, *rest, last = typed_events(b"".join(Responses.stream(cut(answer, 7))))
    last["response"]["output"].insert(0, item)
    kind = "response.reasoning_summary"
    events = [
        first,
        {"type": "response.output_item.added", "item": {"type": "reasoning", "id": "rs_1"}},
        *({"type": f"{kind}_text.delta", "delta": piece} | place for piece in cut(thought, 7)),
        {"type": f"{kind}_text.done", "text": thought} | place,
        {"type": f"{kind}_part.done", "part": summary[0]} | place,
        {"type": "response.output_item.done", "item": item},
        *rest,
        last,
    ]
    return b"".join(typed(e.pop("type"), **e) for e in events), encode(last["response"])


@pytest.mark.parametrize("server", ["sglang", "ollama", "litellm"])
@pytest.mark.parametrize(
    ("thought", "answer"),
    [
        ("Short.", LEAK),
        (f"A draft: {LEAK} Yes.", LEAK),
        ("Hm.", '{"name": "tide", "arguments": {"port": "Oban"}}'),
        ("Hm." + LEAK, ""),
    ],
)
def test_reasoning_summaries(server, thought, answer):
    for streamed, sent in zip((True, False), with_summary(server, thought, answer), strict=True):
        got = through(Responses.request(REQUEST), sent, streamed=streamed)[0]
        reply = typed_events(got)[-1]["response"] if streamed else json.loads(got)
        assert Responses._seen(reply).calls == [OBAN]
        reasoning = reply["output"][0]
        texts = {part["text"] for key in ("summary", "content") for part in reasoning.get(key, [])}
        assert texts == {thought if answer or server != "litellm" else "Hm."}


def test_other_reasoning_in_the_last_frame_closes_only_the_reasoning():
    frames = Responses.stream([LEAK], ["Hm."])
    sent = b"".join([*frames[:-1], frames[-1].replace(b"Hm.", b"No.")])
    got = through(Responses.request(REQUEST), sent, streamed=True)[0]
    assert Responses._seen(typed_events(got)[-1]["response"]).calls == [OBAN]


def test_a_lead_that_only_the_last_frame_has_gets_its_item_frames():
    first, *_, last = Responses.stream(["Let me look.\n" + LEAK])
    last = last.replace(b'"sequence_number": 7', b'"sequence_number": 1')
    seen = Responses.read_stream(
        through(Responses.request(REQUEST), first + last, streamed=True)[0]
    )
    assert (seen.text, seen.calls) == ("Let me look.\n", [OBAN])


def test_a_call_that_comes_only_in_its_done_frame_is_mended():
    frames = blocks.frames(Responses, [blocks.call("Tide", '{"days": "3"}')])
    sent = b"".join([frames[0], *frames[-2:]])
    got = through(Responses.request(REQUEST), sent, streamed=True, fix_arguments=True)[0]
    _, done, last = typed_events(got)
    assert [done["item"]] == last["response"]["output"]
    assert Responses._seen(last["response"]).calls == [("tide", {"days": 3})]


def test_empty_arguments_on_responses():
    sent = b"".join(blocks.frames(Responses, [blocks.call("shelves", "")]))
    got = through(Responses.request(REQUEST), sent, streamed=True)[0]
    assert Responses.read_stream(got).calls == [("shelves", {})]


def test_content_as_a_list_of_parts():
    parts = [{"type": "text", "text": "a\nb" + LEAK[:20]}, {"type": "text", "text": LEAK[20:]}]
    reply = repair_reply(REQUEST, json.loads(Chat.message({"role": "assistant", "content": parts})))
    message = reply["choices"][0]["message"]
    assert [part["text"] for part in message["content"]] == ["a\nb", ""]
    assert message["tool_calls"][0]["function"]["name"] == "tide"


@pytest.mark.parametrize("signature", [None, "sig"])
def test_the_copy_in_reasoning_details_is_cut_unless_it_is_signed(signature):
    details = [{"type": "reasoning.text", "text": "Hm." + LEAK, "signature": signature}]
    said = {"role": "assistant", "reasoning": "Hm." + LEAK, "reasoning_details": details}
    got = through(REQUEST, Chat.message(said), streamed=False, api="chat")[0]
    assert Chat.read_whole(got).calls == [OBAN] and (b"<tool_call>" in got) == bool(signature)


def test_arguments_in_the_wrong_form():
    text = '{"port": "Oban"}'
    as_text = encode(text)
    body = blocks.whole(Responses, [blocks.call()]).replace(as_text, text.encode())
    got = through(Responses.request(REQUEST), body, streamed=False)[0]
    assert Responses.read_whole(got).calls == [OBAN]
    for wire in (Messages, blocks.Ollama):
        body = blocks.whole(wire, [blocks.call()]).replace(text.encode(), as_text)
        got = through(wire.request(REQUEST), body, streamed=False, api=wire.name)[0]
        assert wire.read_whole(got).calls == [OBAN]
