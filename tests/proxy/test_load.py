"""Heavy work stays off the loop's thread, and a large request is not kept too long."""

import asyncio
import gc
import http.client
import threading
import tracemalloc
import weakref
from contextlib import suppress

import pytest

from tests.support.render import RENDER
from tests.support.samples import LEAK, OBAN, REQUEST, cut
from tests.support.upstream import PATIENCE, ask, eventually, read_exactly, says
from tests.support.wire import Chat, Messages
from toolmend import Options
from toolmend.fit.forms import RequestForms
from toolmend.proxy.delivery import Delivery
from toolmend.repair.scanner import Scanner
from toolmend.reply import calls
from toolmend.reply.choice import Choice
from toolmend.reply.edited import EditedStream
from toolmend.wire import jsonio, requests

MEGABYTE = 1024 * 1024


def with_history(size, text="word "):
    result = {"role": "tool", "tool_call_id": "a", "content": text * (size // len(text))}
    return REQUEST | {"messages": [*REQUEST["messages"], result]}


def note_of(size):
    return RENDER["xml-function"]([("note", {"body": "line\n" * (size // 5)})])


@pytest.fixture
def threads_of(monkeypatch):
    """Watches a function, and gives the set of where it ran: "loop", "thread" or both."""

    def watch(owner, name):
        places, original = set(), getattr(owner, name)

        def watched(*arguments):
            try:
                asyncio.get_running_loop()
                places.add("loop")
            except RuntimeError:
                places.add("thread")
            return original(*arguments)

        monkeypatch.setattr(owner, name, watched)
        return places

    return watch


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(("size", "place"), [(1000, "loop"), (200_000, "thread")])
def test_only_a_large_call_is_judged_on_a_thread(upstream, proxy, threads_of, stream, size, place):
    places, text = threads_of(Scanner, "finish"), note_of(size)
    if stream:
        upstream.scripts = [lambda e: e.begin(*Chat.stream(cut(text, 2000)), b"")]
    else:
        upstream.scripts = [says(text)]
    assert b"tool_calls" in ask(proxy(), stream=stream).read() and places == {place}


def test_a_large_call_is_written_on_a_thread_also_after_a_backlog(upstream, proxy, threads_of):
    places = threads_of(Choice, "finale")
    upstream.scripts = [lambda e: e.begin(*Chat.stream(cut(note_of(100_000), 100)), b"")]
    assert b"tool_calls" in ask(proxy(), stream=True).read() and places == {"thread"}


def test_large_arguments_in_small_pieces_are_fixed_on_a_thread(upstream, proxy, threads_of):
    places, arguments = threads_of(calls, "fixed_arguments"), '{"body": "%s",}' % ("x" * 100_000)
    head = {"index": 0, "id": "a", "type": "function", "function": {"name": "note"}}
    pieces = [head, *({"index": 0, "function": {"arguments": p}} for p in cut(arguments, 5000))]
    deltas = [{"role": "assistant"}, *({"tool_calls": [piece]} for piece in pieces)]
    frames = Chat.deltas(deltas, "tool_calls")
    read, has_read = EditedStream.feed, threading.Event()

    def feed(stream, chunk):
        out = read(stream, chunk)
        if b",}" in chunk:
            has_read.set()
        return out

    upstream.scripts = [
        lambda e: (e.begin(*frames[:-3]), has_read.wait(PATIENCE), e.events(*frames[-3:], b""))
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(EditedStream, "feed", feed)
        body = ask(proxy(options=Options(fix_arguments=True)), stream=True).read()
    assert Chat.read_stream(body).calls == [("note", {"body": "x" * 100_000})]
    assert places == {"thread"}


def test_the_tokens_of_a_leaked_file_cost_no_thread_hops(upstream, proxy, threads_of):
    places, frames = threads_of(EditedStream, "feed"), Chat.stream(cut(note_of(22_000), 400))
    has_fed, feed = threading.Semaphore(0), EditedStream.feed
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(EditedStream, "feed", lambda *given: (feed(*given), has_fed.release())[0])

        def one_by_one(exchange):
            exchange.begin()
            for frame in frames:
                exchange.events(frame)
                has_fed.acquire(timeout=PATIENCE)
            exchange.events(b"")

        upstream.scripts = [one_by_one]
        assert Chat.read_stream(ask(proxy(), stream=True).read()).calls and places == {"loop"}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("text", ["word ", "half \ud83d "])
def test_a_long_history_is_read_on_a_thread(upstream, proxy, threads_of, stream, text):
    places, upstream.scripts = threads_of(requests, "read_list"), [says(LEAK)]
    body = ask(proxy(), with_history(2 * MEGABYTE, text), stream=stream).read()
    assert (Chat.read_stream if stream else Chat.read_whole)(body).calls == [OBAN]
    assert places == {"thread"}


def test_a_long_history_is_fitted_on_a_thread(upstream, proxy, threads_of):
    places = threads_of(RequestForms, "form")
    assert ask(proxy(via_chat=True, fit="off"), with_history(2 * MEGABYTE), Messages).status == 200
    assert places == {"thread"}


def test_a_large_decode_calls_back_so_that_other_threads_get_their_turn(monkeypatch):
    turns, rows = [], b'{"logprob": -0.5, "token": "\\ud83d"}, ' * (MEGABYTE // 30)
    monkeypatch.setattr("builtins.float", lambda digits: turns.append(digits))
    count = len(jsonio.loads(b"[%b{}]" % rows))
    monkeypatch.undo()
    assert len(turns) == count - 1


def test_no_keep_alive_touches_a_stream_while_a_thread_works_on_it(upstream, proxy, monkeypatch):
    is_working, rounds, intrusions = threading.Event(), threading.Semaphore(0), []
    finish, on_round, keep_alive = Scanner.finish, Delivery.keep_alive, EditedStream.keep_alive

    def slow_finish(*given):
        is_working.set()
        assert all(rounds.acquire(timeout=PATIENCE) for _ in range(30))  # three keep-alives' worth
        is_working.clear()
        return finish(*given)

    def counted_round(*given):
        on_round(*given)
        if is_working.is_set():
            rounds.release()

    def noted_keep_alive(stream):
        intrusions.extend([stream] * is_working.is_set())
        return keep_alive(stream)

    monkeypatch.setattr(Scanner, "finish", slow_finish)
    monkeypatch.setattr(Delivery, "keep_alive", counted_round)
    monkeypatch.setattr(EditedStream, "keep_alive", noted_keep_alive)
    upstream.scripts = [lambda e: e.begin(*Chat.stream(cut(note_of(200_000), 2000)), b"")]
    assert Chat.read_stream(ask(proxy(keep_alive=0.01), stream=True).read()).calls
    assert not intrusions


@pytest.fixture
def megabytes_held():
    """By the proxy, in large blocks, with the collector off."""

    def count():
        blocks = (t for t in tracemalloc.take_snapshot().traces if t.size > MEGABYTE // 2)
        return sum(t.size for t in blocks if "/src/toolmend/" in t.traceback[0].filename) >> 20

    gc.disable()
    tracemalloc.start()
    yield count
    tracemalloc.stop()
    gc.enable()


@pytest.mark.parametrize("who_leaves", ["client", "upstream", "nobody"])
def test_a_request_is_freed_as_it_ends(upstream, proxy, megabytes_held, who_leaves):
    frames, go_on = Chat.stream(["So", " it"]), threading.Event()
    endings = {
        "client": lambda e: e.wait_for_close(),
        "upstream": lambda e: e.hang_up(),
        "nobody": lambda e: e.events(*frames[3:], b""),
    }
    upstream.scripts = [
        lambda e: (e.begin(*frames[:3]), go_on.wait(PATIENCE), endings[who_leaves](e))
    ]
    reply = ask(proxy(), with_history(MEGABYTE), stream=True)
    read_exactly(reply, len(b"".join(frames[:3])))
    assert megabytes_held() == 1
    go_on.set()
    with suppress(http.client.IncompleteRead):
        reply.close() if who_leaves == "client" else reply.read()
    eventually(lambda: megabytes_held() == 0)


def test_a_stream_that_its_client_leaves_is_freed_without_the_collector(
    upstream, proxy, monkeypatch
):
    scanners, feed = weakref.WeakSet(), Scanner.feed
    monkeypatch.setattr(Scanner, "feed", lambda *given: (scanners.add(given[0]), feed(*given)))
    upstream.scripts = [lambda e: (e.begin(*Chat.stream(cut(LEAK, 9))[:4]), e.wait_for_close())]
    gc.disable()
    try:
        with ask(proxy(), stream=True):
            eventually(lambda: len(scanners))
        eventually(lambda: not len(scanners))
    finally:
        gc.enable()
