"""What is told of one turn, while it runs and afterwards."""

import threading
from typing import get_args

import pytest
from msgspec import structs

from tests.support.pages import (
    Page,
    ended_turn,
    errs,
    page_of_last_turn,
    refusing_tools,
    turns_of,
)
from tests.support.samples import LEAK, REQUEST
from tests.support.upstream import PATIENCE, ask, eventually, raw, read_exactly, says
from tests.support.wire import DONE, WIRES, Chat, encode
from toolmend.fit.rewrites.table import Rewrite
from toolmend.proxy.delivery import Delivery
from toolmend.proxy.settings import Settings
from toolmend.proxy.telemetry.pages import vocabulary
from toolmend.proxy.telemetry.pages.sentences import describe
from toolmend.proxy.telemetry.pages.story import Narrator
from toolmend.proxy.telemetry.pages.timeline import ACTIVITIES, Activity, timeline
from toolmend.proxy.telemetry.turn_list import ListedTurn
from toolmend.repair.verdict import Rule
from toolmend.reply.failures import FailureCause
from toolmend.turn import record
from toolmend.turn.record import Closing, Detour, Entry, Reason, TurnRecord
from toolmend.wire.causes import Cause
from toolmend.wire.codec import ApiName
from toolmend.wire.events import Usage

MODEL = ("http://server/v1/chat/completions", "m")


def sent(number=0, reason=Reason.FIRST):
    return record.Sent(number, reason, MODEL, "chat", (), True)


ANSWER = record.Taken(is_complete=True)
SAMPLES = [
    sent(),
    record.Began(200),
    ANSWER,
    record.Erred(400, Cause.BUSY),
    record.Dropped("timeout", "it was silent"),
    record.Probed(1),
    record.ProbesRefused(MODEL, "chat"),
    record.Repaired("structured", 0, (), ("id",)),
    record.NearMiss(None, "echo", None),
    record.Failed(FailureCause.EMPTY),
    record.Retried(1, FailureCause.EMPTY),
    record.Escalated(FailureCause.EMPTY),
    record.Concluded(True, None),
    record.Detoured(MODEL, (Detour.WHOLE,)),
    record.NotFitted("too-deep"),
    record.Unread("compressed-reply"),
    record.TextLost(MODEL, "it cut the context"),
    record.Waiting(),
    record.Mapped("model", "qwen", "qwen:8b", True),
    record.WindowSet(4096, 16384),
    record.UsageEstimated(Usage(1200, 5)),
    record.OwnFault("KeyError", "relay.py:1"),
    record.Chosen(0),
    record.Ended(Closing.COMPLETE, 200),
]


@pytest.mark.parametrize(
    ("names", "words"),
    [
        (Rewrite, vocabulary.REWRITES),
        (Cause, vocabulary.CAUSES),
        (FailureCause, vocabulary.FAILURES),
        (Reason, vocabulary.REASONS),
        (Rule, vocabulary.RULES),
        (Detour, vocabulary.DETOURS),
        (ApiName, vocabulary.API_TITLES),
        (Activity, ACTIVITIES),
    ],
)
def test_every_name_has_plain_words(names, words):
    assert [name for name in names if not words.get(name)] == []
    assert len(set(words.values())) == len(words)


def test_every_entry_has_a_sentence_of_its_own():
    assert {type(sample) for sample in SAMPLES} == set(get_args(Entry))
    sentences = [describe(sample) for sample in SAMPLES]
    sentences += [describe(record.Ended(c)) for c in Closing if c is not Closing.COMPLETE]
    assert all(text[0].isupper() and text.endswith(".") for text in sentences)
    assert len(set(sentences)) == len(sentences)


def story_of(*entries, **given):
    turn = TurnRecord("chat", "m")
    turn.entries = list(enumerate(entries))
    return Narrator(Settings(upstream="http://server", **given)).story(ListedTurn(turn))


def test_a_turn_that_waited_was_mapped_and_got_a_larger_window():
    story = story_of(
        sent(),
        record.Erred(404, Cause.MODEL_MISSING),
        record.Mapped("model", "qwen", "qwen:8b", False),
        sent(1, Reason.ADDRESS),
        record.Erred(503, Cause.LOADING),
        record.Waiting(),
        record.Waiting(),
        record.WindowSet(4096, 16384),
        sent(2, Reason.LOADED),
        ANSWER,
        record.UsageEstimated(Usage(1200, 5)),
        record.Chosen(2),
        record.Ended(Closing.COMPLETE, 200),
    )
    assert story.notes == [
        "The server has no model qwen, so the proxy used qwen:8b.",
        "The proxy waited for the server to load the model.",
        "Ollama was asked for a context of 16,384 tokens in place of 4,096, which reloads it.",
        "The server counted no tokens, so the client got an estimate: 1,200 read and 5 written.",
    ]
    assert [(a.reason.name, a.status) for a in story.attempts] == [
        ("first", 404),
        ("address", 503),
        ("loaded", None),
    ]
    assert story.option is None and story.client.attempt == 3
    assert [s.seconds for s in story.time if s.activity is Activity.LOADING] == [3]


@pytest.mark.parametrize(
    ("entries", "start"),
    [
        ((), "Calibrating"),
        ((sent(), record.Erred(400, Cause.OTHER), record.Probed(1)), "Calibrating"),
        ((sent(), record.Erred(503, Cause.LOADING), record.Waiting()), "Waiting for the server"),
        ((sent(), record.Began(200)), "No text yet"),
        ((sent(), ANSWER), "The proxy is checking"),
        ((sent(), ANSWER, record.Chosen(0)), "The client is getting"),
    ],
)
def test_what_an_open_turn_waits_for(entries, start):
    assert story_of(*entries).summary.startswith(start)


@pytest.mark.parametrize(
    ("entry", "given", "option"),
    [
        (record.Erred(401, Cause.AUTHENTICATION), {}, "--upstream-key-env"),
        (record.Erred(503, Cause.LOADING), {}, "--fit always"),
        (record.Erred(503, Cause.LOADING), {"fit": "always"}, None),
        (record.Erred(400, Cause.SCHEMA_REFUSED), {}, None),
        (record.Erred(500, Cause.PARSER_FAILED), {}, "--retries"),
        (record.Failed(FailureCause.EMPTY), {"retries": 1}, "--escalate-model"),
        (record.Failed(FailureCause.EMPTY), {"escalate_model": "big"}, None),
        (record.Failed(FailureCause.EMPTY), {"observe": True}, None),
        (record.NearMiss("hermes", "malformed", None), {}, "--retries"),
        (record.NearMiss("hermes", "quoted", None), {}, None),
    ],
)
def test_the_option_that_would_help(entry, given, option):
    ending = record.Chosen(0), record.Ended(Closing.COMPLETE, 200)
    assert story_of(sent(), entry, *ending, **given).option == option


def test_an_overflow_past_the_largest_window():
    overflow = record.Erred(400, Cause.CONTEXT_OVERFLOW)
    entries = record.WindowSet(None, 65536), sent(), overflow, record.Chosen(0, error=overflow)
    story = story_of(*entries, record.Ended(Closing.COMPLETE, 400))
    assert (story.state, story.option) == ("failed", "--max-context")
    assert story.summary.endswith("its own: the conversation is too long for the model.")


@pytest.mark.parametrize(
    ("taken", "text"),
    [
        (record.Taken(), "The server answered, and the proxy did not read the reply."),
        (record.Taken(calls=("tide",), call_count=1, is_complete=False), "The reply was cut off"),
        (structs.replace(ANSWER, call_count=1), "The model made 1 call of no offered tool."),
        (structs.replace(ANSWER, calls=("a",), call_count=9), "The model made 9 calls, among"),
    ],
)
def test_what_the_model_did(taken, text):
    assert describe(taken).startswith(text)


def test_the_time_is_split_by_what_was_awaited():
    entries = [(3, record.Probed(2)), (4, sent()), (9, record.Began(200)), (16, ANSWER)]
    stretches = timeline([*entries, (16, record.Chosen(0))], 17)
    assert [(s.activity, s.seconds) for s in stretches] == [
        ("proxy", 1),
        ("calibrating", 2),
        ("proxy", 1),
        ("waiting", 5),
        ("writing", 7),
        ("proxy", 1),
    ]
    shown = [vocabulary.duration(seconds) for seconds in (0.0123, 0.9999, 59.99, 754)]
    assert shown == ["12 ms", "1.0 s", "1 min 0 s", "12 min 34 s"]


def test_a_refused_turn(upstream, proxy):
    def answers(exchange):
        usage = {"prompt_tokens": 1500, "completion_tokens": 30}
        usage["prompt_tokens_details"] = {"cached_tokens": 1200}
        choice = {"message": {"role": "assistant", "content": LEAK}, "finish_reason": "stop"}
        exchange.whole(encode({"choices": [choice], "usage": usage}))

    upstream.scripts = [refusing_tools(answers)]
    port = proxy()
    ask(port).read()
    turn, page = ended_turn(port), page_of_last_turn(port)
    first, second = turn["attempts"]
    assert (first["status"], first["error"]["name"], first["rewrites"]) == (
        400,
        "no-tool-support",
        [],
    )
    assert (second["reason"]["name"], second["calls"]) == ("refused", ["tide"])
    assert second["tokens"] == {"prompt": 1500, "cached": 1200, "completion": 30}
    assert (turn["state"], turn["option"], turn["client"]["attempt"]) == ("answered", None, 2)
    assert sum(s["seconds"] for s in turn["time"]) == pytest.approx(turn["seconds"], abs=0.002)
    for words in (
        "(HTTP 400): it does not take tools for this model.",
        "Attempt 2 Why The server refused the request in its last form.",
        "Described the tools in the system prompt. describe-tools",
        "1,500 read, of which 1,200 were cached, and 30 written.",
        "What the client got HTTP 200, with the reply to attempt 2.",
        "start the proxy with --trace DIR",
    ):
        assert words in page.text
    assert not page.refreshes and page.links == ["../"]


@pytest.mark.parametrize("wire", WIRES, ids=lambda wire: wire.name)
@pytest.mark.parametrize("stream", [False, True])
def test_a_retried_turn(upstream, proxy, wire, stream):
    upstream.scripts = [says("", wire), says(LEAK, wire)]
    port = proxy(retries=1, fit="off")
    ask(port, wire=wire, stream=stream).read()
    turn = ended_turn(port)
    first, second = turn["attempts"]
    assert (turn["api"], first["failure"]["name"]) == (wire.name, "empty")
    assert second["reason"] == {
        "name": "retry",
        "text": "An earlier reply was of no use: it was empty, or held only thinking.",
    }
    assert turn["summary"].startswith("The model called tide, on attempt 2")
    assert turn["notes"] == ["Asking again brought a usable reply."]


def test_observing_claims_no_repair(upstream, proxy):
    upstream.scripts = [says(LEAK)]
    port = proxy(observe=True)
    ask(port).read()
    assert "the proxy would have turned text into" in ended_turn(port)["summary"]


def test_a_running_turn_shows_its_progress(upstream, proxy):
    go_on = threading.Semaphore(0)

    def slowly(exchange):
        if not exchange.received.json.get("stream"):  # a probe
            return exchange.whole(Chat.whole("Hello."))
        go_on.acquire(timeout=PATIENCE)
        exchange.begin(Chat.chunk({"role": "assistant"}))
        while go_on.acquire(timeout=PATIENCE) and not upstream.closed.is_set():
            exchange.events(Chat.chunk({"content": "tée "}))
        return exchange.events(Chat.chunk({}, "stop"), DONE, b"")

    def summary():
        return [turn["summary"] for turn in turns_of(port)]

    port, body = proxy(), encode(REQUEST | {"stream": True})
    Page(port)
    upstream.scripts = [refusing_tools(slowly)]
    head = f"POST {Chat.path} HTTP/1.1\r\nHost: h\r\nContent-Length: {len(body)}\r\n\r\n"
    with raw(port, head.encode() + body):
        eventually(lambda: "Attempt 2: no reply yet" in str(summary()))
        go_on.release()
        for words in range(1, 9):  # the later ones take the short way through the proxy
            go_on.release()
            wanted = [f"Attempt 2: writing, {5 * words} bytes so far."]
            eventually(lambda wanted=wanted: summary() == wanted)
        path = f"turns/{turns_of(port)[0]['id']}"
        assert "40 bytes so far" in Page(port).text.partition("Recent turns")[0]
        assert Page(port, path).refreshes and not Page(port, f"{path}?paused").refreshes
        upstream.closed.set()
        go_on.release()
        assert ended_turn(port)["state"] == "answered"
    assert "No turn is running" in Page(port).text


def test_a_turn_that_is_calibrating_and_whose_client_leaves(upstream, proxy):
    upstream.scripts = [lambda exchange: exchange.wait_for_close()]
    port, body = proxy(fit="always"), encode(REQUEST)
    head = f"POST {Chat.path} HTTP/1.1\r\nHost: h\r\nContent-Length: {len(body)}\r\n\r\n"
    with raw(port, head.encode() + body):
        eventually(lambda: upstream.requests)
        assert turns_of(port)[0]["summary"].startswith("Calibrating")
    turn = ended_turn(port)
    assert (turn["state"], turn["client"]["status"]) == ("left", None)


def test_a_client_that_hangs_up_at_the_closing_frame_has_not_left(upstream, proxy):
    frames = Chat.stream(["Hello."])
    upstream.scripts = [lambda exchange: (exchange.begin(*frames), exchange.wait_for_close())]
    port = proxy()
    with ask(port, stream=True) as reply:
        assert read_exactly(reply, len(b"".join(frames))).endswith(DONE)
    assert ended_turn(port)["state"] == "answered"


def test_a_server_that_falls_silent_in_mid_reply(upstream, proxy):
    start = Chat.chunk({"role": "assistant", "content": "Hel"})
    upstream.scripts = [lambda exchange: (exchange.begin(start), exchange.wait_for_close())]
    port = proxy(timeout=0.2)
    with ask(port, stream=True):
        turn = ended_turn(port)
    assert turn["summary"].startswith("The server was silent for too long")
    assert (turn["state"], turn["option"]) == ("failed", "--timeout")
    assert turn["client"]["text"] == "HTTP 200, and only the start of a reply."


def test_a_fault_of_the_proxy_ends_the_turn(upstream, proxy, monkeypatch):
    monkeypatch.setattr(Delivery, "finish", None)
    upstream.scripts = [errs(429, "")]
    port = proxy()
    assert ask(port).status == 500
    turn = ended_turn(port)
    assert turn["summary"] == "A fault in the proxy ended the turn."
    assert "TypeError at" in turn["cautions"][0]
