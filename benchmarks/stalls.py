"""What one huge or hostile request or reply does to the other streams, and to memory. Linux only.

    python -m benchmarks.stalls [PART OF A NAME]

A second stream ticks every few milliseconds while the exchange goes through; its longest gap is the
stall. Each exchange gets a fresh proxy whose data segment is capped.
"""

import asyncio
import itertools
import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from benchmarks.payloads import CHAT_ONLY, LEAK, PROSE, doubling_schema, dumps, event, request_for
from benchmarks.peers import Client, Mock
from benchmarks.processes import MIB, toolmend_before
from toolmend.proxy.server import run_loop

TARGET_MS, TICK_S, MEMORY_CAP_MIB, LONGEST_S = 100, 0.005, 512, 300
HERMES = '<tool_call>{"name": "tool_3", "arguments": {"path": "a", "rows": %s}}</tool_call>'
HISTORY = 20_000_000
TAIL = 64 * 1024  # a Response repeats the request's tools after its output
Reply = bytes | Iterable[bytes]  # a whole body, or a stream's writes


def whole(text: str, **more: object) -> bytes:
    return dumps({"choices": [more | {"message": {"content": text}, "finish_reason": "stop"}]})


def tiny_deltas(size: int, ending: str) -> Iterator[bytes]:
    before, after = LEAK.split("src/app.py")
    yield event({"content": before})
    yield from itertools.repeat(event({"content": "abcd"}) * 256, size // 1024)
    yield event({"content": after + ending}) + event({}, "stop") + b"data: [DONE]\n\n"


def logprobs(size: int) -> object:
    likely = {"token": " word", "logprob": -0.3141592, "bytes": list(b" word")}
    token = likely | {"top_logprobs": [likely] * 5}
    return {"content": [token] * (size // len(dumps(token)))}


def with_surrogate(request: bytes) -> bytes:
    """Half of an emoji near the end, as when an agent cuts a tool's output short."""
    return b"\\ud83d".join(request.rsplit(b"pass without", 1))


def in_one_string(request: bytes, size: int) -> bytes:
    return request.replace(b'"Why does the loop stop early?"', dumps(PROSE * (size // len(PROSE))))


def to_fit(api: str, size: int = 0, schema: object = None) -> bytes:
    request = request_for(api, stream=False, size=size, model=CHAT_ONLY)
    if schema is None:
        return request
    tool = dumps({"name": "large", "input_schema": schema})
    return request.replace(b'"tools":[', b'"tools":[%b,' % tool)


class Case(NamedTuple):
    reply: Callable[[], Reply]
    is_call: bool  # what the reply should come out as
    request: Callable[[], bytes] | None = None
    api: str = "chat"


def leak() -> bytes:
    return whole(LEAK)


CASES = {
    "8 MB argument, whole": Case(
        lambda: whole(LEAK.replace("src/app.py", "a < b\n" * 1_333_000)), True
    ),
    "8 MB argument, 2M deltas": Case(lambda: tiny_deltas(8_000_000, ""), True),
    "the same, then prose": Case(lambda: tiny_deltas(8_000_000, " No."), False),
    "2 MB of small JSON values": Case(
        lambda: whole(HERMES % ("[" + "[1]," * 500_000 + "1]")), True
    ),
    "8 MB of <": Case(lambda: whole("<" * 8_000_000), False),
    "1 MB of openers": Case(lambda: whole("<tool_call>" * 90_000), False),
    "1M levels of nesting": Case(lambda: whole(HERMES % ("[" * 10**6)), False),
    "64 MB whole reply": Case(lambda: whole("a" * 64 * MIB + LEAK), False),
    "64 MB event": Case(lambda: [b"data: ", *[b"a" * MIB] * 64, b"\n\n"], False),
    "64 MB of held text": Case(
        lambda: [event({"content": LEAK[:45]})] + [event({"content": "a" * 65536})] * 1024, False
    ),
    "12 MB of logprobs": Case(lambda: whole(LEAK, logprobs=logprobs(12_000_000)), True),
    "20 MB history": Case(leak, True, lambda: request_for("chat", stream=False, size=HISTORY)),
    "20 MB history with a lone surrogate": Case(
        lambda: tiny_deltas(1024, ""),
        True,
        lambda: with_surrogate(request_for("chat", stream=True, size=HISTORY)),
    ),
    "20 MB history, fitted from Messages": Case(
        leak, True, lambda: to_fit("messages", HISTORY), "messages"
    ),
    "20 MB history with a lone surrogate, fitted from Responses": Case(
        leak, True, lambda: with_surrogate(to_fit("responses", HISTORY)), "responses"
    ),
    "the same in one string, fitted from Messages": Case(
        leak, True, lambda: with_surrogate(in_one_string(to_fit("messages"), HISTORY)), "messages"
    ),
    "5,000 definitions that double, fitted": Case(
        leak, True, lambda: to_fit("messages", schema=doubling_schema(5000)), "messages"
    ),
}
IS_CALL = re.compile(rb'"tool_calls"|"tool_use"|"function_call"')


class Source(Mock):
    """Answers the first request with ticks, and any other but a probe with the reply."""

    def __init__(self, reply: Reply) -> None:
        super().__init__()
        self.reply, self.tasks = reply, list[asyncio.Task[None]]()

    def answer(self, first: str, body: bytes, writer: asyncio.StreamWriter) -> None:
        if "/chat/completions" not in first or b"tool_39" not in body:
            super().answer(first, body, writer)
        else:
            self.tasks.append(asyncio.create_task(self.play(writer, is_ticker=not self.tasks)))

    async def play(self, writer: asyncio.StreamWriter, *, is_ticker: bool) -> None:
        reply = (
            itertools.repeat(event({"content": "Tick "}), int(LONGEST_S / TICK_S))
            if is_ticker
            else self.reply
        )
        kind = b"application/json" if isinstance(reply, bytes) else b"text/event-stream"
        if isinstance(reply, bytes):
            reply = [reply[start : start + 65536] for start in range(0, len(reply), 65536)]
        writer.write(self.OK % (kind, b"Transfer-Encoding: chunked"))
        for write in itertools.chain(reply, [b""]):
            self.send(writer, write)
            await writer.drain()
            await asyncio.sleep(TICK_S if is_ticker else 0)


class Tail(bytearray):
    """Keeps only the end of a body, and the times at which it grew."""

    def __init__(self) -> None:
        super().__init__()
        self.times: list[float] = []

    def __iadd__(self, part: bytes) -> "Tail":  # type: ignore[override,misc]
        self.times.append(time.perf_counter())
        self.extend(part[-TAIL:])
        del self[:-TAIL]
        return self


async def measure(name: str, case: Case) -> None:
    reply = case.reply()
    streams = not isinstance(reply, bytes)
    request = case.request() if case.request else request_for("chat", stream=streams)
    source = Source(reply)
    async with toolmend_before(source, "prlimit", f"--data={MEMORY_CAP_MIB * MIB}") as proxy:
        ticker, client = Client(proxy.port, "", Tail), Client(proxy.port, "", Tail)
        ticking = asyncio.create_task(ticker.post(request_for("chat", stream=True)))
        await asyncio.sleep(0.3)
        start = time.perf_counter()
        tail = await asyncio.wait_for(client.post(request, case.api), LONGEST_S)
        took = time.perf_counter() - start
        await asyncio.sleep(0.1)
        assert isinstance(ticker.received, Tail)
        stall = max(b - a for a, b in itertools.pairwise(ticker.received.times)) * 1000
        peak = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{proxy.process.pid}/status").read_text())
        for task in (ticking, *source.tasks):
            task.cancel()
        ticker.close()
        client.close()
        if bool(IS_CALL.search(tail)) != case.is_call or " error " in proxy.log.read_text():
            sys.exit(f"{name}: wrong result\n{proxy.log.read_text()}")
    met = "met" if stall <= TARGET_MS else "MISSED"
    print(
        f"{name}: {took:.1f} s, peak {int(peak[0]) // 1024} MiB, stall {stall:.0f} ms {met}",
        flush=True,
    )


def main() -> None:
    for name, case in CASES.items():
        if not sys.argv[1:] or sys.argv[1] in name:
            run_loop(measure(name, case))


if __name__ == "__main__":
    main()
