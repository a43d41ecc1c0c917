import json

import pytest

from tests.support.engine import open_stream, through_stream, through_whole
from tests.support.samples import LEAK, OBAN, REQUEST, cut
from tests.support.wire import DONE, USAGE, Chat, call_delta, data_of, encode
from toolmend import Options
from toolmend.repair.verdict import Ending
from toolmend.reply.offline import repair_recorded
from toolmend.wire.chat.request import read_request
from toolmend.wire.jsonio import Unreadable

ROLE = {"role": "assistant"}


def test_choices_are_independent():
    texts = [LEAK, "It is <b>high</b> at noon. " * 4, LEAK]
    rounds = zip(*(cut(text.ljust(120), 6) for text in texts), strict=True)
    events = [Chat.chunk(ROLE, index=index) for index in range(3)]
    events += [Chat.chunk({"content": p}, index=i) for row in rounds for i, p in enumerate(row)]
    events += [Chat.chunk({}, f, index=i) for i, f in enumerate(["stop", "stop", "length"])]
    got = through_stream([*events, DONE])
    seen = [Chat.read_stream(got, index) for index in range(3)]
    assert [(s.text.strip(), s.calls, s.finish) for s in seen] == [
        ("", [OBAN], "tool_calls"),
        (texts[1].strip(), [], "stop"),
        (LEAK, [], "length"),
    ]
    choices = [{"index": i, "message": ROLE | {"content": t}} for i, t in enumerate(texts[:2])]
    body = encode({"choices": [c | {"finish_reason": "stop"} for c in choices], "usage": USAGE})
    assert [Chat.read_whole(through_whole(body), i).calls for i in (0, 1)] == [[OBAN], []]


def test_two_choices_in_one_chunk():
    def chunk(first, second, finish=None):
        parts = enumerate([first, second])
        return Chat.chunk(
            {}, choices=[{"index": i, "delta": d, "finish_reason": finish} for i, d in parts]
        )

    events = [chunk(ROLE, ROLE), chunk({"content": "Hi"}, {"content": "So: " + LEAK}, "stop"), DONE]
    got = through_stream(events)
    assert Chat.read_stream(got, 0).text == "Hi"
    assert (Chat.read_stream(got, 1).text, Chat.read_stream(got, 1).calls) == ("So: ", [OBAN])


def test_other_fields_survive():
    extra = {"timings": {"n": 1.5}, "big": 10**30}
    events = [Chat.chunk(ROLE | {"content": LEAK[:9]}, probe=1), Chat.chunk({"content": LEAK[9:]})]
    got = through_stream([*events, Chat.chunk({}, "stop", **extra), DONE])
    chunks = [json.loads(data) for data in data_of(got)[:-1]]
    assert chunks[0]["probe"] == 1 and extra.items() <= chunks[-1].items()
    assert len(chunks) == 3 and Chat.read_stream(got).calls == [OBAN]
    body = encode(json.loads(Chat.whole(LEAK)) | extra | {"odd": float("-inf")})
    assert (extra | {"odd": float("-inf")}).items() <= json.loads(through_whole(body)).items()


@pytest.mark.parametrize("role", [{}, ROLE])
def test_the_role_comes_once_if_it_came_never_or_always(role):
    events = Chat.deltas([role | {"content": piece} for piece in cut(LEAK, 20)])
    assert Chat.read_stream(through_stream(events)).calls == [OBAN]
    plain = Chat.deltas([role | {"content": piece} for piece in "plain"])
    assert through_stream(plain) == b"".join(plain)


def test_usage_comes_after_the_calls_also_without_a_finish_reason():
    got = through_stream(Chat.deltas([ROLE, {"content": LEAK}], None, done=False))
    assert Chat.read_stream(got).finish == "tool_calls"
    assert json.loads(data_of(got)[-2])["usage"] == USAGE


def test_the_last_event_may_lack_its_blank_line():
    for done in (True, False):
        body = b"".join(Chat.deltas([ROLE, {"content": LEAK}], done=done))[:-1]
        assert Chat.read_stream(through_stream([body]) + b"\n" * done).calls == [OBAN]


def test_a_close_with_no_ending_needs_the_outer_closer():
    for text, repaired in ((LEAK, True), (LEAK.removesuffix("</tool_call>"), False)):
        events = [Chat.chunk(ROLE), Chat.chunk({"content": text})]
        assert (through_stream(events, ending=Ending.UNCERTAIN) != b"".join(events)) == repaired


def test_reasoning_under_both_names_is_cut_in_both():
    events = Chat.deltas([ROLE, {"reasoning": "Hm." + LEAK, "reasoning_content": "Hm." + LEAK}])
    got = through_stream([*events[:2], Chat.chunk({"content": "\n"}), *events[2:]])
    assert Chat.read_stream(got).calls == [OBAN] and b"<tool_call>" not in got


def test_held_reasoning_goes_when_the_answer_starts():
    stream = open_stream()
    thought, answer = Chat.chunk({"reasoning_content": LEAK}), Chat.chunk({"content": "No"})
    assert stream.feed(thought) == b"" and stream.feed(answer) == thought + answer


def test_structured_calls_win_in_a_stream():
    events = Chat.deltas(
        [ROLE, {"content": LEAK}, call_delta(0, "a", "shelves", "{}")], "tool_calls"
    )
    got, verdicts = repair_recorded(encode(REQUEST), b"".join(events), streamed=True)
    assert got == b"".join(events) and [v.rule for v in verdicts] == ["structured"]


def test_half_an_emoji_does_not_turn_repair_off():
    request = REQUEST | {"messages": [{"role": "tool", "content": "\ud83d"}]}
    events = Chat.stream(cut(LEAK.replace("Oban", "\ud83d\udcda"), 1))
    seen = Chat.read_stream(through_stream(events, request=request))
    assert seen.calls == [("tide", {"port": "📚"})]


def test_odd_requests():
    for body in (b"[]", b"{", b'{"tools": [{"function": {"name": "\xff"}}]}'):
        with pytest.raises(Unreadable):
            read_request(body)
    odd = {"tools": [5, {"function": 5}, {"function": {"name": 5}}], "tool_choice": [], "n": "2"}
    assert not read_request(encode(odd)).tools.names
    assert not read_request(b'{"tools": {"a": 1}}').tools.names
    halved = {"function": {"name": "tide", "description": "\ud83d", "parameters": {"a": 1}}}
    assert dict(read_request(encode({"tools": [halved]})).tools.parameters) == {"tide": {"a": 1}}
    history = read_request(b'{"messages": [{"role": "tool", "content": "a\xff"}]}').history()
    assert history.results == ["a\ufffd"]
    for number in range(40):  # more than the cache holds, and of equal lengths
        tools = [{"function": {"name": f"t{number:0{number // 2 + 2}}"}}]
        assert read_request(encode({"tools": tools})).tools.names == {tools[0]["function"]["name"]}


def test_allowed_tools_narrow_the_choice():
    for name, calls in (("tide", [OBAN]), ("note", [])):
        allowed = {"mode": "auto", "tools": [{"type": "function", "function": {"name": name}}]}
        request = REQUEST | {"tool_choice": {"type": "allowed_tools", "allowed_tools": allowed}}
        assert Chat.read_whole(through_whole(Chat.whole(LEAK), request=request)).calls == calls


@pytest.mark.parametrize(
    ("kinds", "in_content", "in_reasoning"), [({"text"}, 1, 0), ({"reasoning"}, 0, 1)]
)
def test_repair_can_be_narrowed(kinds, in_content, in_reasoning):
    options = Options(repair=frozenset(kinds))
    bodies = (Chat.whole(LEAK), Chat.whole(None, LEAK))
    counts = [len(Chat.read_whole(through_whole(body, options=options)).calls) for body in bodies]
    assert counts == [in_content, in_reasoning]
