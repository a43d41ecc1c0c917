"""What one huge or hostile reply does to the other streams, and to memory. Linux only.

A second stream ticks every few milliseconds while the reply goes through; its longest gap is the
stall. Each reply gets a fresh proxy whose data segment is capped.
"""

import asyncio
import itertools
import re
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from benchmarks.payloads import LEAK, dumps, event, request_for
from benchmarks.peers import HOST, Client, Mock
from benchmarks.processes import free_port, launch
from toolmend.proxy.server import run_loop

MIB = 2**20
TARGET_MS, TICK_S, MEMORY_CAP_MIB, LONGEST_S = 100, 0.005, 512, 300
HERMES = '<tool_call>{"name": "tool_3", "arguments": {"path": "a", "rows": %s}}</tool_call>'
Reply = bytes | Iterable[bytes]  # a whole body, or a stream's writes


def whole(text: str) -> bytes:
    return dumps({"choices": [{"message": {"content": text}, "finish_reason": "stop"}]})


def tiny_deltas(size: int, ending: str) -> Iterator[bytes]:
    before, after = LEAK.split("src/app.py")
    yield event({"content": before})
    yield from itertools.repeat(event({"content": "abcd"}) * 256, size // 1024)
    yield event({"content": after + ending}) + event({}, "stop") + b"data: [DONE]\n\n"


# A reply, and whether it should come out as a call.
REPLIES: dict[str, tuple[Callable[[], Reply], bool]] = {
    "8 MB argument, whole": (
        lambda: whole(LEAK.replace("src/app.py", "a < b\n" * 1_333_000)),
        True,
    ),
    "8 MB argument, 2M deltas": (lambda: tiny_deltas(8_000_000, ""), True),
    "the same, then prose": (lambda: tiny_deltas(8_000_000, " No."), False),
    "2 MB of small JSON values": (lambda: whole(HERMES % ("[" + "[1]," * 500_000 + "1]")), True),
    "8 MB of <": (lambda: whole("<" * 8_000_000), False),
    "1 MB of openers": (lambda: whole("<tool_call>" * 90_000), False),
    "1M levels of nesting": (lambda: whole(HERMES % ("[" * 10**6)), False),
    "64 MB whole reply": (lambda: whole("a" * 64 * MIB + LEAK), False),
    "64 MB event": (lambda: [b"data: ", *[b"a" * MIB] * 64, b"\n\n"], False),
    "64 MB of held text": (
        lambda: [event({"content": LEAK[:45]})] + [event({"content": "a" * 65536})] * 1024,
        False,
    ),
}


class Source(Mock):
    """Answers the first request with ticks and the second with the reply."""

    def __init__(self, reply: Reply) -> None:
        super().__init__()
        self.reply, self.tasks = reply, list[asyncio.Task[None]]()

    def answer(self, first: str, body: bytes, writer: asyncio.StreamWriter) -> None:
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
        self[:] = self[-400:] + part[-400:]
        return self


async def measure(name: str, reply: Reply, is_call: bool) -> None:
    source, port = Source(reply), free_port()
    server = await asyncio.start_server(source.serve, HOST, 0, limit=MIB)
    upstream = f"{HOST}:{server.sockets[0].getsockname()[1]}"
    command = [
        "prlimit",
        f"--data={MEMORY_CAP_MIB * MIB}",
        sys.executable,
        "-m",
        "toolmend",
        "proxy",
    ]
    command += ["--host", HOST, "--port", str(port), "--upstream", upstream]
    with (
        tempfile.TemporaryDirectory() as folder,
        launch(name, command, port, Path(folder)) as proxy,
    ):
        await proxy.wait_ready()
        ticker, client = Client(port, "", Tail), Client(port, "", Tail)
        ticking = asyncio.create_task(ticker.post(request_for("chat", stream=True)))
        await asyncio.sleep(0.3)
        start = time.perf_counter()
        tail = await asyncio.wait_for(
            client.post(request_for("chat", stream=not isinstance(reply, bytes))), LONGEST_S
        )
        took = time.perf_counter() - start
        await asyncio.sleep(0.1)
        assert isinstance(ticker.received, Tail)
        stall = max(b - a for a, b in itertools.pairwise(ticker.received.times)) * 1000
        peak = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{proxy.process.pid}/status").read_text())
        for task in (ticking, *source.tasks):
            task.cancel()
        for end in (ticker, client, server):
            end.close()
        if (b'"tool_calls"' in tail) != is_call or " error " in proxy.log.read_text():
            sys.exit(f"{name}: wrong result\n{proxy.log.read_text()}")
    await asyncio.sleep(0.1)
    met = "met" if stall <= TARGET_MS else "MISSED"
    print(
        f"{name}: {took:.1f} s, peak {int(peak[0]) // 1024} MiB, stall {stall:.0f} ms {met}",
        flush=True,
    )


def main() -> None:
    for name, (make, is_call) in REPLIES.items():
        if not sys.argv[1:] or sys.argv[1] in name:
            run_loop(measure(name, make(), is_call))


if __name__ == "__main__":
    main()
