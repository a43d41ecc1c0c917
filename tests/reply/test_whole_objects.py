"""What the writers make is complete, by the official SDKs' own types."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import blocks
from tests.support.official import validate_strictly
from tests.support.samples import LEAK, REQUEST
from tests.support.wire import EVENT_WIRES, Chat, Messages, Responses, encode, typed_events
from toolmend import Options
from toolmend.repair.verdict import Ending
from toolmend.reply.handling import Handling
from toolmend.reply.translated import TranslatedStream, translated_error, writable
from toolmend.reply.whole import repair_body
from toolmend.wire.causes import Cause, ServerError
from toolmend.wire.chat import CHAT
from toolmend.wire.registry import APIS

HANDLING = Handling(Options(fix_arguments=True))
SCHEMA = {"type": "object", "properties": {}}
FUNCTION = {"type": "function", "name": "bare", "parameters": SCHEMA}
TOOLS = [
    *Responses.request(REQUEST)["tools"],
    {"type": "namespace", "name": "ns", "tools": [FUNCTION]},
    {"type": "custom", "name": "patch"},
    {"type": "tool_search", "execution": "client", "parameters": SCHEMA},
    {"type": "web_search"},
]
SETTINGS = {
    "instructions": "Be brief",
    "tool_choice": {"type": "function", "name": "tide"},
    "parallel_tool_calls": False,
    "max_output_tokens": 99,
    "max_tool_calls": 3,
    "temperature": 0,
    "top_p": 0.5,
    "presence_penalty": 0.1,
    "frequency_penalty": 0.2,
    "truncation": "auto",
    "store": False,
    "metadata": {"run": "7"},
    "safety_identifier": "s",
    "prompt_cache_key": "k",
    "reasoning": {"effort": "low", "summary": "auto"},
    "text": {"format": {"type": "text"}, "verbosity": "low"},
}
THOUGHT_AND_CALL = [("thought", "Hm, so"), ("text", "Look."), blocks.call()]
both_ways = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


def writer_for(wire, **fields):
    api = APIS[wire.name]
    return api.writer(api.read_request(encode(wire.request(REQUEST) | fields)))


def written(wire, writer, reply, stream, edit=lambda sent: sent, **more):
    """What the client gets for a Chat server's reply, which has passed the SDK's types."""
    api, request = APIS[wire.name], writer.request
    if stream:
        live = TranslatedStream(CHAT, request, HANDLING, api, writer)
        *frames, last = map(edit, blocks.frames(Chat, reply, **more))
        out = b"".join(map(live.feed, frames[:-2])) + live.keep_alive()
        out += b"".join(map(live.feed, [*frames[-2:], last])) + live.close(Ending.CLEAN)
    else:
        body = edit(blocks.whole(Chat, reply, **more))
        turn = repair_body(CHAT, body, request, HANDLING).outcome.turn()
        out = encode(writer.body(writable(turn, api)))
    validate_strictly(wire, out, stream=stream)
    return out


def response_of(reply, stream, **fields):
    out = written(Responses, writer_for(Responses, **fields), reply, stream)
    return typed_events(out)[-1]["response"] if stream else json.loads(out)


words = st.lists(st.sampled_from(["a", " ", "\n", "<tool", "🌊", '"', "\\", "\ud83c"])).map("".join)
calls = st.builds(
    blocks.call,
    st.sampled_from(["tide", "ns__bare", "patch", "tool_search", "undeclared"]),
    st.sampled_from(['{"port": "Oban"}', '{"input": "+x"}', "{}", "", '{"cut', "[1]"]),
    st.sampled_from(["a", "b", None]),
)
texts = st.tuples(st.sampled_from(["thought", "text"]), words | st.just(LEAK))
finishes = st.sampled_from([b"length", b"content_filter", b"stop", b"tool_calls", b"novel"])
settings = st.sets(st.sampled_from(list(SETTINGS))).map(lambda keys: {k: SETTINGS[k] for k in keys})


@both_ways
@pytest.mark.parametrize("wire", EVENT_WIRES, ids=lambda wire: wire.name)
@given(reply=st.lists(texts | calls, max_size=4), finish=finishes, fields=settings)
def test_every_body_and_event_is_of_the_sdks_type(wire, stream, reply, finish, fields):
    def with_finish(sent):
        return sent.replace(b'"length"', b'"%b"' % finish)

    writer = writer_for(wire, **(fields | {"tools": TOOLS} if wire is Responses else {}))
    assert written(wire, writer, reply, stream, with_finish, cut_off=True)


def test_the_strict_check_can_fail():
    response = response_of([("text", "Hi")], False)
    del response["usage"]["input_tokens_details"]["cache_write_tokens"]
    with pytest.raises(ValueError, match="cache_write_tokens"):
        validate_strictly(Responses, encode(response), stream=False)


@pytest.mark.parametrize("wire", [Messages, Responses], ids=lambda wire: wire.name)
@pytest.mark.parametrize("cause", [cause for cause in Cause if cause is not Cause.CONTEXT_OVERFLOW])
@pytest.mark.parametrize("status", [200, 400, 401, 429, 503])
def test_so_is_every_error_event(wire, cause, status):
    writer = writer_for(wire)
    _, body = translated_error(ServerError(status, cause, "It broke"), APIS[wire.name])
    out = writer.begin() + writer.error(body)
    validate_strictly(wire, out, stream=True)
    assert b"It broke" in out


@pytest.mark.parametrize(
    ("cause", "code"),
    [
        (Cause.CRASHED, "server_error"),
        (Cause.BUSY, "rate_limit_exceeded"),
        (Cause.TEMPLATE_REFUSED, "invalid_prompt"),
        (Cause.CONTEXT_OVERFLOW, "context_length_exceeded"),
    ],
)
def test_a_failed_response_has_the_apis_code(cause, code):
    writer = writer_for(Responses)
    _, body = translated_error(ServerError(500, cause, "x"), APIS["responses"])
    (event,) = typed_events(writer.error(body))
    assert (event["type"], event["response"]["error"]["code"]) == ("response.failed", code)


@both_ways
def test_a_response_repeats_the_requests_settings(stream):
    response = response_of([("text", "Hi")], stream, tools=[FUNCTION], **SETTINGS)
    assert {key: response[key] for key in SETTINGS} == SETTINGS
    assert response["tools"] == [FUNCTION | {"description": None, "strict": None}]
    assert response["completed_at"] >= response["created_at"]


@pytest.mark.parametrize(
    "odd", [None, [[]], float("nan"), json.loads('{"a":' * 400 + "1" + "}" * 400)], ids=type
)
def test_a_setting_that_cannot_be_repeated_gets_its_default(odd):
    keys = [*SETTINGS, "tools"]
    usual = response_of([("text", "Hi")], False, **dict.fromkeys(keys))
    response = response_of([("text", "Hi")], True, **dict.fromkeys(keys, odd))
    assert [response[key] for key in keys] == [usual[key] for key in keys]


@both_ways
@pytest.mark.parametrize(
    ("asked", "key", "other"),
    [
        ({"summary": "auto"}, "summary", "content"),
        ({"generate_summary": "concise"}, "summary", "content"),
        ({"effort": "low", "summary": None}, "content", "summary"),
    ],
)
def test_reasoning_comes_as_a_summary_if_one_is_asked_for(stream, asked, key, other):
    item = response_of(THOUGHT_AND_CALL, stream, reasoning=asked)["output"][0]
    assert [part["text"] for part in item[key]] == ["Hm, so"] and not item.get(other)
    sent_back = APIS["responses"].to_chat({"input": [item]})
    assert sent_back["messages"][0]["reasoning_content"] == "Hm, so"


def test_a_summary_has_its_own_events():
    writer = writer_for(Responses, reasoning={"summary": "auto"})
    out = written(Responses, writer, THOUGHT_AND_CALL, True)
    kinds = [event["type"] for event in typed_events(out) if "summary_index" in event]
    stages = ("part.added", "text.delta", "text.done", "part.done")
    assert kinds == [f"response.reasoning_summary_{stage}" for stage in stages]
    assert Responses.read_stream(out).thought == "Hm, so"


@both_ways
def test_the_writer_keeps_what_it_sent_under_ids_that_cannot_be_guessed(stream):
    ids = []
    for _ in range(2):
        writer = writer_for(Responses)
        assert writer.finished_response is None
        out = written(Responses, writer, THOUGHT_AND_CALL, stream)
        response = typed_events(out)[-1]["response"] if stream else json.loads(out)
        assert writer.finished_response == response
        ids += [each["id"] for each in (response, *response["output"])]
    assert len(set(ids)) == 8 and all(re.fullmatch("[a-z]+_[0-9a-f]{48}", each) for each in ids)


@both_ways
def test_tokens_that_were_written_to_the_cache(stream):
    def counted(sent):
        details = b'"prompt_tokens_details": {"cached_tokens": 5, "cache_write_tokens": 4}, '
        return sent.replace(b'"usage": {', b'"usage": {' + details)

    def usage(wire):
        out = written(wire, writer_for(wire), [("text", "Hi")], stream, counted)
        return (wire.read_stream if stream else wire.read_whole)(out).usage

    assert usage(Responses)["input_tokens_details"] == {"cached_tokens": 5, "cache_write_tokens": 4}
    cached = {"cache_read_input_tokens": 5, "cache_creation_input_tokens": 4}
    assert usage(Messages) == {"input_tokens": 2, "output_tokens": 7} | cached


@both_ways
@pytest.mark.parametrize(
    ("named", "reason", "sequence"),
    [
        (b'"stop_reason": "END"', "stop_sequence", "END"),
        (b'"matched_stop": "END"', "stop_sequence", "END"),
        (b'"stop_reason": 151645', "end_turn", None),
        (b'"stop_reason": "<tool_response>"', "end_turn", None),
    ],
)
def test_messages_names_the_clients_own_stop_sequence(stream, named, reason, sequence):
    def naming(sent):
        return sent.replace(b'"finish_reason": "stop"', b'"finish_reason": "stop", ' + named)

    writer = writer_for(Messages, stop_sequences=["END"])
    out = written(Messages, writer, [("text", "Hi")], stream, naming)
    ending = typed_events(out)[-2]["delta"] if stream else json.loads(out)
    assert (ending["stop_reason"], ending["stop_sequence"]) == (reason, sequence)
