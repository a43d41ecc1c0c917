"""The store and the readers around it, with no socket."""

import gc
import json
import tracemalloc
from itertools import count

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.samples import cut
from tests.support.wire import Responses, encode, typed, typed_events
from toolmend.proxy.responses.store import LONGEST_IDLE, FinishedTurn, Owner, ServersCopy, TurnStore
from toolmend.wire.jsonio import Unreadable
from toolmend.wire.responses.continuation import read_continuation
from toolmend.wire.responses.sent import PreviousIdEcho, ResponseReader

ANN, BOB = Owner("ann", "here"), Owner("bob", "here")


def keep(store, name, conversation, owner=ANN):
    turn = FinishedTurn(name, b"{}", {f"item-{name}": conversation[-1]}, ServersCopy.SAME)
    return store.keep(owner, turn, conversation)


def chain(turns, limit=10**9):
    """Each turn brings the whole conversation anew, as a client that resends it does."""
    store = TurnStore(limit)
    for number in range(turns):
        keep(store, f"resp_{number:032}", [b"%1000d" % n for n in range(2 * number + 2)])
    return store


def test_memory_grows_with_the_number_of_turns_and_is_all_counted():
    tracemalloc.start()
    try:
        store = chain(200)
        gc.collect()
        taken = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert store.size == 2 * chain(100).size and store.size / 2 < taken <= store.size


def test_the_last_turn_of_a_chain_outlives_the_earlier_ones():
    store = chain(20, limit=60_000)
    assert store.response(ANN, f"resp_{0:032}") is None
    assert len(store.response(ANN, f"resp_{19:032}").conversation()) == 40


def test_a_turn_is_dropped_a_day_after_it_was_last_named():
    now = [0]
    store = TurnStore(10**6, lambda: now[0])
    keep(store, "used", [b"a"])
    keep(store, "idle", [b"b"])
    now[0] = LONGEST_IDLE - 1
    assert store.turn_with_item(ANN, "item-used")
    now[0] = LONGEST_IDLE
    assert store.response(ANN, "used") and not store.response(ANN, "idle")
    now[0] = 2 * LONGEST_IDLE
    store.drop_idle()
    assert (len(store), store.size) == (0, 0)


def test_a_short_id_that_was_dropped_does_not_lead_to_the_next_turn_that_gets_it():
    store = TurnStore(10**6)
    keep(store, "resp_7", [b"first"])
    store.drop(store.response(ANN, "resp_7"))
    keep(store, "resp_7", [b"second"])
    assert store.response(ANN, "resp_7") is None


def test_a_very_long_conversation_can_be_dropped():
    store = TurnStore(10**9)
    keep(store, "long", [b"1"] * 100_000)
    store.drop(store.response(ANN, "long"))
    assert store.size == 0


STEP = st.tuples(
    st.sampled_from(["continue", "begin", "delete", "wait"]),
    st.sampled_from([ANN, BOB]),
    st.integers(0, 11),
    st.sampled_from([b"same", b"x" * 900, b"y" * 7000]),
)


@given(st.lists(STEP, max_size=60), st.sampled_from([0, 6000, 20_000, 10**6]))
def test_any_sequence_stays_in_bounds_and_gives_each_its_own_conversation(steps, limit):
    now, numbers, told = [0], count(), {}
    store = TurnStore(limit, lambda: now[0])
    for action, owner, pick, item in steps:
        kept = store.response(owner, f"resp_{pick}")
        if kept:
            assert [kept.conversation()] == told[owner, f"resp_{pick}"]
        if action == "wait":
            now[0] += LONGEST_IDLE / 3
        elif action == "delete" and kept:
            store.drop(kept)
        else:
            before = kept.conversation() if kept and action == "continue" else []
            name = f"resp_{next(numbers) % 12}"
            if keep(store, name, [*before, item], owner):
                told.setdefault((owner, name), []).append([*before, item])
        assert store.size <= limit
    now[0] += LONGEST_IDLE + 1
    store.drop_idle()
    assert store.size == 0 and not any(store.is_anothers(BOB, name) for _, name in told)


HOSTILE = st.lists(
    st.sampled_from(['"response.completed"', '"response":', "\n\n", "data: {}", "é", "\\", "{"])
).map("".join)


@given(HOSTILE, st.integers(1, 300))
def test_a_stream_is_read_and_echoed_however_it_is_cut(text, size):
    sent = b"".join(Responses.stream([text, "."]))
    reader, echo = ResponseReader(10**6), PreviousIdEcho("before")
    found = [response for piece in cut(sent, size) if (response := reader.feed(piece))]
    expected = typed_events(sent)
    assert found == [expected[-1]["response"]]
    for event in (expected[0], expected[-1]):
        event["response"]["previous_response_id"] = "before"
    assert typed_events(b"".join(map(echo.in_stream, cut(sent, size))) + echo.rest()) == expected


def test_items_count_though_the_last_frame_leaves_them_out():
    item, reader = {"type": "message", "id": "a"}, ResponseReader(1000)
    reader.feed(typed("response.output_item.done", item=item))
    assert reader.feed(typed("response.completed", response={"id": "r"}))["output"] == [item]


@pytest.mark.parametrize(("deltas", "texts"), [(2, ["So, So, "]), (20_000, [])])
def test_a_message_that_the_server_never_finishes_is_kept_unless_it_is_long(deltas, texts):
    reader, output = ResponseReader(10**6), [{"type": "reasoning"}, {"type": "function_call"}]
    reader.feed(typed("response.output_item.added", item={"type": "message", "id": "a"}))
    reader.feed(typed("response.output_text.delta", delta="So, ") * deltas)
    response = reader.feed(typed("response.completed", response={"output": output}))
    first, *messages, last = reader.conversation_items(response)
    assert [first, last] == output
    assert [(m["id"], m["content"][0]["text"]) for m in messages] == [("a", t) for t in texts]


@pytest.mark.parametrize("sent", [b"data: " + b"x" * 200, Responses.whole("x" * 200)])
def test_the_reader_holds_no_more_than_it_may(sent):
    reader = ResponseReader(100)
    assert not any(map(reader.feed, cut(sent, 10))) and not reader.whole()
    assert reader.is_too_large and reader.body_size <= 110


VALUES = st.recursive(
    st.none() | st.booleans() | st.floats(allow_nan=False) | st.sampled_from(["", "a", "\ud800"]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["id", "type", "role"]), inner)
    ),
    max_leaves=8,
)


@given(st.lists(VALUES, max_size=4), VALUES)
def test_any_input_is_written_out_as_it_came(items, store):
    body = json.dumps({"input": items, "store": store, "previous_response_id": "r"})
    asked = read_continuation(body.replace("Infinity", "1").encode())
    written = json.loads(asked.body_with(asked.items(), keeps_previous=True))
    assert written == json.loads(body.replace("Infinity", "1"))


@pytest.mark.parametrize("request_", [{"input": 5}, {"input": "a", "previous_response_id": [1]}])
def test_a_wrong_type_is_left_to_the_server(request_):
    with pytest.raises(Unreadable):
        read_continuation(encode(request_))


def test_countless_items_are_kept_as_one():
    asked = read_continuation(encode({"input": [{}] * 600_000}))
    assert len(items := asked.items()) == 1
    assert len(json.loads(asked.body_with(items, keeps_previous=False))["input"]) == 600_000
