import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.engine import open_stream, through_stream, through_whole
from tests.support.samples import OBAN, REQUEST, cut
from tests.support.wire import Chat, call_delta
from toolmend import Options

ROLE = {"role": "assistant"}
PORT = '{"port": "Oban"}'
FIX = Options(fix_arguments=True)


def streamed(deltas, finish="tool_calls", **settings):
    events = Chat.deltas(deltas, finish)
    return b"".join(events), through_stream(events, **settings)


def whole(name="tide", arguments=PORT, finish="tool_calls", role=ROLE, **more):
    call = {"id": "a", "type": "function", "function": {"name": name, "arguments": arguments}}
    return Chat.message(role | {"content": None, "tool_calls": [call | more]}, finish)


@pytest.mark.parametrize(
    "deltas",
    [
        [call_delta(0, "a", "tide", ""), call_delta(0, arguments=PORT, type="function")],
        [
            call_delta(0, "a", "tide", PORT),
            {"tool_calls": [{"index": 0, "id": None, "function": {"name": None}}]},
        ],
        [
            call_delta(0, "a", "tide", "{"),
            call_delta(1, "b", "shelves", "{}"),
            call_delta(0, arguments="}"),
        ],
        [call_delta(0, "a", "ti"), call_delta(0, name="de"), call_delta(0, arguments=PORT)],
        [call_delta(0, "a", "tide"), call_delta(0, name="_table"), call_delta(0, arguments=PORT)],
        [call_delta(0, "a", "unknown_tool", PORT)],
        [call_delta(0, "a", "ti")],
        [{"tool_calls": [{"index": 0, "id": "a", "type": "custom", "custom": {"input": "x"}}]}],
    ],
)
def test_healthy_streams_pass(deltas):
    for options in (None, FIX):
        sent, got = streamed([ROLE, *deltas], options=options)
        assert got == sent


def test_healthy_calls_are_not_delayed():
    stream = open_stream()
    for event in Chat.deltas(
        [ROLE, call_delta(0, "a", "tide", "{"), call_delta(arguments=PORT[1:])], "tool_calls"
    ):
        assert stream.feed(event) == event


@pytest.mark.parametrize(
    ("deltas", "count"),
    [
        ([call_delta(1, "a", "tide", PORT)], 1),
        ([call_delta(0, "a", "tide", json.loads(PORT))], 1),
        ([call_delta(0, "a", "tide", PORT), call_delta(0, "a", "tide", "")], 1),
        ([call_delta(0, "a", "tide", PORT[:3]), call_delta(0, "b", arguments=PORT[3:])], 1),
        (
            [
                call_delta(0, name="tide", arguments=PORT[:3]),
                call_delta(0, "a", arguments=PORT[3:]),
            ],
            1,
        ),
        (
            [
                call_delta(0, "a", "functions."),
                call_delta(0, name="tide"),
                call_delta(0, arguments=PORT),
            ],
            1,
        ),
        ([call_delta(0, "a", "Tide", PORT[:3]), call_delta(0, name="Tide", arguments=PORT[3:])], 1),
        ([call_delta(0, "a", "<|channel|>functions.tide:0", PORT)], 1),
        ([call_delta(0, "a", "", PORT), call_delta(0, name="tide")], 1),
        ([call_delta(0, "a", "tide", PORT), call_delta(1, "a", "tide", PORT)], 1),
        ([call_delta(0, "a", "tide", PORT), call_delta(0, "b", "tide", PORT)], 2),
        ([call_delta(0, "a", "tide"), call_delta(0, arguments=PORT)] * 2, 1),
        ([call_delta(0, None, "tide"), call_delta(0, arguments=PORT)] * 2, 2),
        ([call_delta(0, "a", "tide", PORT), *[call_delta(0, arguments=PORT)] * 2], 1),
        ([call_delta(0, "a", "tide", "{}"), call_delta(0, arguments=PORT)], 1),
        ([call_delta(0, "a", "tide", "{}" + PORT[:3]), call_delta(0, arguments=PORT[3:])], 1),
        ([call_delta(0, "a", "tide", "{"), *(call_delta(arguments=p) for p in ("}", PORT))], 1),
        ([call_delta(0, "a", "tide", "{}"), call_delta(1, "a", "tide", PORT)], 1),
        ([call_delta(0, None, "tide", "{}"), call_delta(0, None, "tide", PORT)], 1),
        ([call_delta(0, "a", "tide", p) for p in ("{}", "{}", PORT, PORT)], 1),
        ([call_delta(n, "aab"[n], "tide", PORT) for n in range(3)], 2),
        ([call_delta(0, "a", 'tide(port="Oban")', "")], 1),
        ([call_delta(0, "a", 'tide(port="Oban")'), call_delta(arguments="{}")], 1),
        ([call_delta(0, "a", 'tide(port="Oban")', PORT)], 1),
        (
            [call_delta(None, i, "tide", "{") for i in "ab"]
            + [call_delta(None, i, None, PORT[1:]) for i in "ab"],
            2,
        ),
    ],
)
def test_mended_streams(deltas, count):
    for options in (None, FIX):
        seen = Chat.read_stream(streamed([ROLE, *deltas], options=options)[1])
        assert seen.calls == [OBAN] * count and len(set(seen.ids)) == count


@settings(max_examples=300)
@given(
    # Equal arguments under one id are a resent call, and `{}` is a placeholder.
    st.lists(st.text('a{}"\\ ', max_size=6), min_size=1, max_size=3, unique=True).map(
        lambda ports: [{"port": port} for port in ports]
    ),
    st.sampled_from([lambda n: n, lambda n: 0, lambda n: None, lambda n: n + 1]),
    st.sampled_from([lambda n: f"id{n}", lambda n: None, lambda n: "same"]),
    st.sets(st.sampled_from(["id", "name", "role"])),
    st.sampled_from(["tool_calls", "stop", None]),
    st.integers(1, 9),
)
def test_any_mix_of_faults_is_mended(arguments, index, call_id, repeated, finish, size):
    deltas = []
    for n, values in enumerate(arguments):
        for place, piece in enumerate(cut(json.dumps(values), size)):
            given_id = call_id(n) if not place or "id" in repeated else None
            name = "tide" if not place or "name" in repeated else None
            deltas.append(
                call_delta(index(n), given_id, name, piece) | (ROLE if "role" in repeated else {})
            )
    seen = Chat.read_stream(streamed(deltas, finish)[1])
    assert seen.calls == [("tide", values) for values in arguments]
    assert (seen.finish, len(set(seen.ids))) == ("tool_calls", len(arguments))


@pytest.mark.parametrize("finish", ["length", "stop", None])
@pytest.mark.parametrize("arguments", ['{"port": "Ob', '{"port": "Oban"', ""])
def test_a_cut_off_call_never_looks_finished(finish, arguments):
    for options in (None, FIX):
        events = Chat.deltas([ROLE, call_delta(0, "a", "tide", arguments)], finish, done=False)
        assert through_stream(events, options=options) == b"".join(events)
        body = whole(arguments=arguments, finish=finish)
        assert through_whole(body, options=options) == body


def test_empty_arguments_wait_for_a_finish_reason():
    for options in (None, FIX):
        for finish, mended in (("stop", True), ("length", False), (None, False)):
            sent, got = streamed([ROLE, call_delta(0, "a", "shelves", "")], finish, options=options)
            assert Chat.read_stream(got).calls == [("shelves", {})] if mended else got == sent
            sent = whole("shelves", None, finish)
            got = through_whole(sent, options=options)
            assert Chat.read_whole(got).calls == [("shelves", {})] if mended else got == sent


@pytest.mark.parametrize(
    "body", [whole(role={}), whole(finish="stop"), whole(id=""), whole("tide\n<")]
)
def test_mended_whole_replies(body):
    seen = Chat.read_whole(through_whole(body))
    assert (seen.calls, seen.finish, all(seen.ids)) == ([OBAN], "tool_calls", True)


def test_what_is_left_alone():
    off = Options(repair=frozenset({"text"}))
    assert through_whole(whole(id=""), options=off) == whole(id="")
    assert through_whole(whole(id=""), request={}) == whole(id="")
    assert through_whole(whole(type="custom"), options=FIX) == whole(type="custom")
    assert through_whole(whole(), options=FIX) == whole()
    sent, got = streamed([call_delta(None, None, "tide", PORT)], options=off)
    assert got == sent
    named = REQUEST | {"tool_choice": {"function": {"name": "tide"}}}
    sent, got = streamed([ROLE, call_delta(0, "a", "tide", PORT)], "stop", request=named)
    assert got == sent


def test_arguments_past_the_limit_are_let_go():
    stream = open_stream(options=Options(fix_arguments=True, max_held=400))
    events = Chat.deltas(
        [ROLE, call_delta(0, "a", "tide", "{")] + [call_delta(arguments=" " * 99)] * 5
    )
    assert b"".join(map(stream.feed, events[:7])) == b"".join(events[:7])
    assert b"".join(map(stream.feed, events[7:])) == b"".join(events[7:])
