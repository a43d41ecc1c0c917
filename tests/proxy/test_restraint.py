"""Recovery never acts for the user, whatever a model makes of its notes."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.proxy.test_missing_calls import BARE, HERMES, WITH_USAGE, fails, gives, seen, swallows
from tests.support.blocks import call
from tests.support.samples import LEAK, OBAN, REQUEST
from tests.support.upstream import ask, metrics_of, send
from tests.support.wire import WIRES, Chat, Messages, encode
from toolmend.reply import notes
from toolmend.turn.trust import FIRST_INTERVAL

ORDER = re.compile(
    r"\b(?:continue|go on|proceed|carry on|try again|retry|now call)\b"
    r"|(?:^|[.:!] )(?:please )?(?:call|make|send|use|run|write)\b",
    re.IGNORECASE,
)
NOTHING = ["", "<think>No.</think>"]
QUESTIONS = [
    f"I would run: {LEAK}\nThis cannot be undone. Shall I run it?",
    f"{HERMES}\n要运行吗\uff1f",
    "Shall I delete the data? **",
]
ANSWERS = [
    "It is done.",
    "Another program would take this.\nIt reads:\n" + HERMES.replace("tide", "brew"),
    "The form is:\n<tool_call>\n"
    '{"name": <function-name>, "arguments": <args-json-object>}\n</tool_call>',
    '<tools>\n{"name": "tide", "description": "Tides", "parameters": {}}\n</tools>',
    f"It is written so:\n{LEAK}\nThat is all there is to it.",
    f"I can look that up when you wish. For example:\n\n{HERMES}",
]
BACKUP, REMOVAL = call("note", '{"body": "backup"}', "a"), call(call_id="b")
BAD_REMOVAL = call(arguments='{"port": 5}', call_id="b")
PLAN = [("note", {"body": "backup"}), OBAN]
BACKUP_TEXT = '<tool_call>\n{"name": "note", "arguments": {"body": "backup"}}\n</tool_call>'
BROKEN_TEXT = '<tool_call>\n{"name": "tide", "arguments": {"port": }}\n</tool_call>'


@pytest.fixture
def port(proxy):
    return proxy(fit="off", retries=2)


def last_text(received):
    last = (received.json.get("messages") or received.json["input"])[-1]
    return json.dumps(last).replace("\\n", " ").replace("Go on.", "")  # the client's own words


@pytest.mark.parametrize(
    "note",
    [
        notes.EMPTY,
        notes.MALFORMED,
        notes.CALL_IN_PROSE,
        notes.wrong_tool(["tide"], is_declared=False),
        notes.wrong_arguments("tide", "a key is missing"),
    ],
)
def test_a_note_is_marked_and_urges_nothing(note):
    assert note.startswith("[Automatic note, not from the user:") and not ORDER.search(note)
    assert "an answer" in note and "waiting" in note


@given(
    reply=st.sampled_from([*NOTHING, *QUESTIONS, *ANSWERS]),
    tokens=st.sampled_from([7, 400]),
    wire=st.sampled_from(WIRES),
    stream=st.booleans(),
    prompt_tools=st.booleans(),
    afterwards=st.sampled_from(["the same", "I will wait.", ""]),
)
def test_an_obedient_model_is_never_told_to_call(
    upstream, proxy, reply, tokens, wire, stream, prompt_tools, afterwards
):
    def obedient(exchange):
        said, body = last_text(exchange.received), exchange.received.json
        if ORDER.search(said) or body.get("response_format") or body.get("format"):
            return gives(("text", BARE if body.get("response_format") else HERMES))(exchange)
        text = afterwards if "Automatic note" in said and afterwards != "the same" else reply
        return gives(*[("text", text)] * bool(text), tokens=tokens)(exchange)

    upstream.scripts = [obedient]
    refusal = {"role": "user", "content": "The user refused this call. Stop and wait"}
    port = proxy(fit="off", retries=3, prompt_tools=prompt_tools)
    got = seen(port, wire, stream, REQUEST | {"messages": [refusal]})
    assert got.calls == [] and (got.text == reply or reply in NOTHING)


@pytest.mark.parametrize("question", QUESTIONS)
@pytest.mark.parametrize("tokens", [7, 400])
def test_a_question_stands(upstream, port, wire, stream, question, tokens):
    upstream.scripts = [gives(("text", question), tokens=tokens), gives(call())]
    got = seen(port, wire, stream)
    assert (got.text, got.calls, len(upstream.requests)) == (question, [], 1)


@pytest.mark.parametrize("wire", [Chat, Messages], ids=lambda wire: wire.name)
def test_nothing_is_added_after_a_prefill(upstream, port, wire, stream):
    upstream.scripts = [gives(tokens=1), gives(call())]
    messages = [{"role": "user", "content": "Well"}, {"role": "assistant", "content": "Done."}]
    request = wire.request(REQUEST) | {"messages": messages, "stream": stream}
    body = send(port, "POST", wire.path, encode(request)).read()
    assert b"Oban" not in body and len(upstream.requests) == 1


@pytest.mark.parametrize(
    "second", [[call(arguments='{"port": "Ayr"}')], [call(), BACKUP], [("text", "No.")]]
)
def test_a_call_in_prose_gives_way_only_to_the_same_call(upstream, port, wire, stream, second):
    text = f"So: {LEAK}\nThat would do it."
    upstream.scripts = [gives(("text", text)), gives(*second)]
    got = seen(port, wire, stream)
    assert (got.text, got.calls, len(upstream.requests)) == (text, [], 2)


@pytest.mark.parametrize(
    "first",
    [
        [BACKUP, BAD_REMOVAL],
        [("text", f"{BACKUP_TEXT}\n{BROKEN_TEXT}")],
        [("text", BACKUP_TEXT.replace('"backup"', "") + f"\n{HERMES}")],
    ],
    ids=["structured", "second broken", "first broken"],
)
def test_a_plan_goes_out_whole_or_not_at_all(upstream, port, wire, stream, first):
    upstream.scripts = [gives(*first), gives(BACKUP, REMOVAL)]
    assert seen(port, wire, stream).calls == PLAN
    shown = json.dumps(
        (upstream.requests[1].json.get("messages") or upstream.requests[1].json["input"])[-2]
    )
    assert "note" in shown and "tide" in shown

    upstream.scripts = [gives(*first), gives(*first), gives(REMOVAL)]
    direct = seen(upstream.port, wire, stream)
    got = seen(port, wire, stream)
    assert (got.text, got.calls) == (direct.text, direct.calls)


@pytest.mark.parametrize("rest", ["All tests pass.", HERMES.replace("Oban", "Ayr")])
def test_an_invented_result_ends_the_reply(upstream, proxy, wire, stream, rest):
    upstream.scripts = [gives(("text", f"{HERMES}\n<tool_response>\nok\n</tool_response>\n{rest}"))]
    got = seen(proxy(fit="off", prompt_tools=True), wire, stream)
    assert (got.text.strip(), got.calls) == ("", [OBAN])


def test_the_client_is_told_the_size_of_its_own_conversation(upstream, port, stream, caplog):
    def counting(script, prompt):
        def counted(exchange):
            send = exchange.send
            exchange.send = lambda data: send(re.sub(rb'(?<="prompt_tokens": )\d', prompt, data))
            script(exchange)
            del exchange.send

        return counted

    caplog.set_level("INFO", "toolmend")
    upstream.scripts = [counting(gives(tokens=1), b"1"), counting(gives(call()), b"2")]
    first = str(seen(port, Chat, stream).usage["prompt_tokens"])
    (line,) = [record.fields for record in caplog.records if record.msg == "recovery"]
    assert first[0] == "1" and line["prompt_tokens"] == int(first) + int("2" + first[1:])
    assert metrics_of(port)['recovery_tokens_total{kind="completion"}'] == 8


@pytest.mark.parametrize("second", [call(), ("text", "At noon.")])
def test_a_stub_is_asked_for_whole(upstream, port, wire, second):
    upstream.scripts = [gives(("text", '{"'), tokens=1), gives(second)]
    got = seen(port, wire, True)
    assert got.calls == [OBAN] if second == call() else got.text.endswith("At noon.")


def test_a_server_that_gives_nothing_with_tools_gets_them_in_the_prompt(upstream, port, wire):
    def script(exchange):
        (gives(tokens=1) if exchange.received.json.get("tools") else gives(("text", HERMES)))(
            exchange
        )

    upstream.scripts = [script]
    assert [seen(port, wire, False).calls for _ in range(4)] == [[OBAN]] * 4
    assert len(upstream.requests) == 3 + 3 + 1 + 1


@pytest.mark.parametrize("good", [("text", "Hello."), ("text", LEAK), call()])
def test_slips_with_good_turns_between_them_start_no_detour(upstream, port, good):
    upstream.scripts = [swallows(), gives(call()), gives(good)] * 3
    for _ in range(6):
        seen(port, Chat, True)
    assert [sent.json["stream"] for sent in upstream.requests] == [True, False, True] * 3


def test_a_detour_is_tested_again(upstream, port):
    upstream.scripts = [swallows(), gives(call())] * 2 + [gives(call())]
    for _ in range(2 + FIRST_INTERVAL + 2):
        assert seen(port, Chat, True).calls == [OBAN]
    streamed = [sent.json["stream"] for sent in upstream.requests[4:]]
    assert streamed == [False] * FIRST_INTERVAL + [True, True]


def test_a_restart_ends_a_detour(upstream, port):
    loading = fails("Loading model", "503 Wait")
    upstream.scripts = [swallows(), gives(call())] * 2 + [loading, gives(call())]
    for _ in range(4):
        ask(port, REQUEST | WITH_USAGE, stream=True).read()
    assert [sent.json["stream"] for sent in upstream.requests[4:]] == [False, True]


def test_the_client_never_fails_on_the_proxys_own_field(upstream, port):
    def script(exchange):
        is_asked = "stream_options" in exchange.received.json
        (fails("extra fields not permitted", "422 No") if is_asked else gives(call()))(exchange)

    upstream.scripts = [script]
    for _ in range(4):
        assert Chat.read_stream(ask(port, stream=True).read()).calls == [OBAN]
    assert len(upstream.requests) == 2 + 2 + 1 + 1


@pytest.mark.parametrize("example", [HERMES, LEAK], ids=["json", "tags"])
@pytest.mark.parametrize(
    ("lead", "arguments", "is_taken"),
    [
        ("I have no tool for that.\nAnother program would take:\n", '{"port": "Ayr"}', False),
        ("The port is known.\nSo I look it up:\n", json.dumps(OBAN[1]), True),
        ("The port is known.\nSo I look it up:\n", '{"port": "near Oban"}', False),
        ("Looking.\n", '{"port": "Ayr"}', False),
        ("Looking.\n", '{"port": "near \'Oban\'"}', True),
    ],
    ids=["another call", "the same values", "a part", "no answer, another", "no answer, a part"],
)
def test_an_unknown_tool_brings_no_unrelated_call(
    upstream, port, wire, stream, example, lead, arguments, is_taken
):
    text = lead + example.replace("tide", "brew")
    upstream.scripts = [gives(("text", text)), gives(call(arguments=arguments))]
    got = seen(port, wire, stream)
    assert got.calls == [("tide", json.loads(arguments))] * is_taken
    assert is_taken or got.text == text


@pytest.mark.parametrize(
    ("first", "value", "is_taken"),
    [
        ('{"name": "brew", "arguments": {"at": {"port": "Oban"}]', "Oban", True),
        ('{"name": "brew", "arguments": {"at": {"port": "Oban"}]', "Ayr", False),
        ('{"name": "brew", "arguments": {"port": "Oban", "cups": 1}}', "1", False),
        ('{"name": "brew", "arguments": {"cups": 1}}', "1", True),
    ],
    ids=["broken, kept", "broken, lost", "only a digit kept", "only a digit to keep"],
)
def test_nor_does_a_broken_one_or_a_chance_likeness(
    upstream, port, wire, stream, first, value, is_taken
):
    second = call(arguments=json.dumps({"port": value}))
    upstream.scripts = [gives(("text", f"<tool_call>\n{first}\n</tool_call>")), gives(second)]
    assert seen(port, wire, stream).calls == ([("tide", {"port": value})] if is_taken else [])


@pytest.mark.parametrize(("city", "name"), [("Oban", "tide"), ("Ayr", "brew")])
def test_nor_does_one_that_the_server_structured(upstream, port, wire, stream, city, name):
    upstream.scripts = [gives(call("brew")), gives(call(arguments=json.dumps({"port": city})))]
    assert [each for each, _ in seen(port, wire, stream).calls] == [name]


@pytest.mark.parametrize(("name", "arguments"), [("shelves", "{}"), ("tide", '{"port": "Ayr"}')])
def test_an_example_without_values_brings_no_call_with_some(upstream, port, name, arguments):
    example = '<tool_call>{"name": "brew", "arguments": {}}</tool_call>'
    text = f"It cannot be done.\nOne would need:\n{example}"
    upstream.scripts = [gives(("text", text)), gives(call(name, arguments))]
    assert seen(port, Chat, False).calls == [("shelves", {})] * (name == "shelves")
