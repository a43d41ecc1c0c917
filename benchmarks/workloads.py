"""The workloads, and the rounds that alternate them between proxies."""

from __future__ import annotations

import argparse
import asyncio
import json
import shlex
import statistics
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmarks.payloads import (
    WHOLE_REPLY,
    BenchError,
    Script,
    chat_request,
    streamed_calls,
    streamed_text,
    tool_call,
)
from benchmarks.peers import HOST, Client, Mock
from benchmarks.processes import STARTUP_LIMIT_S, Proxy, free_port, launch, nginx_argv

EVENT_GAP_S = 0.02
WORKLOAD_LIMIT_S = 60.0
OPEN_AT_ONCE = 50  # below common listen backlogs, so connects are not dropped


@dataclass
class Bench:
    mock: Mock
    mock_port: int
    options: argparse.Namespace
    small_body: bytes = chat_request(stream=False)
    large_body: bytes = chat_request(stream=False, size=400_000)
    stream_body: bytes = chat_request(stream=True)

    async def series(self, port: int, body: bytes, most: int) -> tuple[list[float], set[bytes]]:
        """Send one request at a time, `most` times or for 1 s. Returns latencies and replies."""
        client = Client(port, self.options.api_key)
        latencies: list[float] = []
        replies: set[bytes] = set()
        deadline = time.perf_counter() + 1
        try:
            while len(latencies) < most and (start := time.perf_counter()) < deadline:
                replies.add(await client.post(body))
                latencies.append((time.perf_counter() - start) * 1e6)
        finally:
            client.close()
        return latencies, replies

    async def whole(self, proxy: Proxy, body: bytes, most: int) -> tuple[float, float]:
        """Returns CPU per request and p50 latency, in microseconds."""
        before = proxy.cpu_us()
        latencies, replies = await self.series(proxy.port, body, most)
        spent = proxy.cpu_us() - before
        if self.mock.last_request != body:
            proxy.notes.add("rewrites requests")
        for reply in replies - {WHOLE_REPLY}:
            proxy.notes.add("rewrites replies")
            calls = json.loads(reply)["choices"][0]["message"].get("tool_calls") or []
            if [call["function"]["name"] for call in calls] != ["tool_3"]:
                raise BenchError("a reply lost its tool call")
        return spent / len(latencies), statistics.median(latencies)

    @asynccontextmanager
    async def open_streams(
        self, proxy: Proxy, count: int
    ) -> AsyncIterator[dict[Client, asyncio.Task[bytes]]]:
        """Start `count` streamed requests and wait until the mock holds them all."""
        self.mock.streams = []
        posts: dict[Client, asyncio.Task[bytes]] = {}
        try:
            seen, stalled_at = 0, time.monotonic() + 10
            while len(self.mock.streams) < count:
                while len(posts) < min(count, len(self.mock.streams) + OPEN_AT_ONCE):
                    client = Client(proxy.port, self.options.api_key)
                    posts[client] = asyncio.create_task(client.post(self.stream_body))
                await asyncio.sleep(0.005)
                for post in posts.values():
                    if post.done():
                        post.result()
                        raise BenchError("answered without streaming from the upstream")
                if len(self.mock.streams) > seen:
                    seen, stalled_at = len(self.mock.streams), time.monotonic() + 10
                elif time.monotonic() > stalled_at:
                    raise BenchError(f"only {seen} of {count} streams reached the upstream")
            await asyncio.sleep(0.1)  # let the opening events through
            yield posts
        finally:
            for client, post in posts.items():
                post.cancel()
                client.close()
            await asyncio.gather(*posts.values(), return_exceptions=True)

    @staticmethod
    def check_streams(proxy: Proxy, bodies: list[bytes], scripts: list[Script]) -> None:
        if sorted(bodies) != sorted(b"".join(script.events) for script in scripts):
            proxy.notes.add("rewrites replies")
            if sorted(map(streamed_text, bodies)) != sorted(script.text for script in scripts):
                raise BenchError("a stream's text did not arrive whole")

    async def warm_up(self, proxy: Proxy) -> None:
        for _ in range(2):  # the first series may be used up by lazy imports
            await self.whole(proxy, self.small_body, 50)
        proxy.samples["rest_mib"].append(proxy.rss_mib())

    async def paced(self, proxy: Proxy) -> None:
        """CPU per event."""
        scripts = [Script.of(self.options.tokens, seed) for seed in range(self.options.streams)]
        cpu, bodies = await self.play(proxy, scripts)
        self.check_streams(proxy, bodies, scripts)
        proxy.samples["event_us"].append(cpu)

    async def leaking(self, proxy: Proxy) -> None:
        """CPU per event when every stream ends in a leak."""
        tokens, count = self.options.tokens, self.options.streams
        cpu, bodies = await self.play(proxy, [Script.leaking(tokens, n) for n in range(count)])
        if any(streamed_calls(body) != [tool_call("")["function"]] for body in bodies):
            if proxy.name == "toolmend":
                raise BenchError("a leak was not repaired")
            proxy.notes.add("does not repair leaks")
        proxy.samples["leak_us"].append(cpu)

    async def play(self, proxy: Proxy, scripts: list[Script]) -> tuple[float, list[bytes]]:
        """CPU per event, not counting the requests, and the bodies that arrived."""
        count, tokens = len(scripts), len(scripts[0].events) - 3
        async with self.open_streams(proxy, count) as posts:
            before, start = proxy.cpu_us(), time.monotonic()
            pairs = list(zip(self.mock.streams, scripts, strict=True))
            for step in range(1, tokens + 1):
                for index, (writer, script) in enumerate(pairs):  # spread over the gap
                    wait = start + (step - 1 + index / count) * EVENT_GAP_S - time.monotonic()
                    if wait > 0:
                        await asyncio.sleep(max(wait, 0.001))
                    self.mock.send(writer, script.events[step])
            if not any(client.received for client in posts):
                proxy.notes.add("buffers streams")
            for writer, script in pairs:
                for data in (*script.events[-2:], b""):
                    self.mock.send(writer, data)
            bodies = await asyncio.gather(*posts.values())
            spent, took = proxy.cpu_us() - before, time.monotonic() - start
        if took > tokens * EVENT_GAP_S * 1.25:
            proxy.notes.add("fell behind the pace")  # events arrive in batches, which flatters
        return spent / (count * (tokens + 2)), bodies

    async def small(self, proxy: Proxy) -> None:
        """CPU per small request, and latency over calling the mock directly."""
        direct, _ = await self.series(self.mock_port, self.small_body, 300)
        cpu, p50 = await self.whole(proxy, self.small_body, 1000)
        proxy.samples["small_us"].append(cpu)
        proxy.samples["added_p50_us"].append(p50 - statistics.median(direct))

    async def large(self, proxy: Proxy) -> None:
        """CPU per 400 KB request."""
        cpu, _ = await self.whole(proxy, self.large_body, 150)
        proxy.samples["large_us"].append(cpu)

    async def idle(self, proxy: Proxy) -> None:
        """Memory with many streams open, each having sent a few tokens."""
        count, script = self.options.idle_streams, Script.of(3, 0)
        async with self.open_streams(proxy, count) as posts:
            for data in script.events[1:-2]:
                for writer in self.mock.streams:
                    self.mock.send(writer, data)
                await asyncio.sleep(0.1)
            rss = proxy.rss_mib()
            for writer in self.mock.streams:
                for data in (*script.events[-2:], b""):
                    self.mock.send(writer, data)
            bodies = await asyncio.gather(*posts.values())
        self.check_streams(proxy, bodies, [script] * count)
        proxy.samples["open_mib"].append(rss)


async def attempt(proxy: Proxy, name: str, work: Callable[[], Awaitable[None]]) -> None:
    if proxy.errors.keys() & {"start", name}:
        return
    limit = STARTUP_LIMIT_S + 5 if name == "start" else WORKLOAD_LIMIT_S
    try:
        await asyncio.wait_for(work(), limit)
    except (TimeoutError, BenchError, OSError, EOFError, ValueError, LookupError) as error:
        proxy.errors[name] = f"{type(error).__name__}: {error}"


async def measure(options: argparse.Namespace) -> list[Proxy]:
    mock = Mock()
    server = await asyncio.start_server(mock.serve, HOST, 0, backlog=2048, limit=2**20)
    bench = Bench(mock, server.sockets[0].getsockname()[1], options)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="bench-")))
        proxies = []
        for name, command in [("nginx", ""), *options.proxies]:
            port = free_port()
            command = command.replace("{port}", str(port))
            command = command.replace("{upstream}", f"http://{HOST}:{bench.mock_port}")
            argv = shlex.split(command) or nginx_argv(port, bench.mock_port, folder)
            proxies.append(proxy := stack.enter_context(launch(name, argv, port, folder)))
            await attempt(proxy, "start", proxy.wait_ready)
        timed = [bench.paced, bench.leaking, bench.small, bench.large]
        for workload in [bench.warm_up, *timed * options.rounds, bench.idle]:
            for proxy in proxies:
                await attempt(proxy, workload.__name__, partial(workload, proxy))
    server.close()
    for writer in list(mock.connections):
        writer.close()
    await asyncio.sleep(0.1)
    return proxies
