"""The workloads, and the rounds that alternate them between proxies."""

from __future__ import annotations

import argparse
import asyncio
import json
import statistics
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmarks import streams
from benchmarks.payloads import (
    ARGUMENTS,
    CHAT_ONLY,
    LEAK,
    BenchError,
    dumps,
    request_for,
    tokens_of,
    whole_reply,
)
from benchmarks.peers import HOST, Client, Mock
from benchmarks.processes import Proxy, argv_of, free_port, launch, nginx_argv
from benchmarks.streams import CHAT, Envelope, Script, streamed_calls, streamed_text

EVENT_GAP_S = 0.02
WORKLOAD_LIMIT_S = 60.0
OPEN_AT_ONCE = 50  # below common listen backlogs, so connects are not dropped
LARGE, FILE = 400_000, 22_000
FILE_STREAMS = 5
Workload = Callable[[Proxy], Awaitable[float]]


@dataclass
class Bench:
    mock: Mock
    mock_port: int
    options: argparse.Namespace
    small_body: bytes = request_for("chat", stream=False)

    async def series(
        self, port: int, body: bytes, most: int, api: str = "chat"
    ) -> tuple[list[float], set[bytes]]:
        """Send one request at a time, `most` times or for 1 s. Returns latencies and replies."""
        client = Client(port, self.options.api_key)
        latencies: list[float] = []
        replies: set[bytes] = set()
        deadline = time.perf_counter() + 1
        try:
            while len(latencies) < most and (start := time.perf_counter()) < deadline:
                replies.add(await client.post(body, api))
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
        for reply in replies - {whole_reply(len(body))}:
            proxy.notes.add("rewrites replies")
            calls = json.loads(reply)["choices"][0]["message"].get("tool_calls") or []
            if [call["function"]["name"] for call in calls] != ["tool_3"]:
                raise BenchError("a reply lost its tool call")
        return spent / len(latencies), statistics.median(latencies)

    @asynccontextmanager
    async def open_streams(
        self, proxy: Proxy, scripts: list[Script], api: str, model: str = "mock"
    ) -> AsyncIterator[dict[Client, asyncio.Task[bytes]]]:
        """Start a streamed request for each script, and wait until the mock holds them all."""
        count, body = len(scripts), request_for(api, stream=True, model=model)
        self.mock.streams, self.mock.opening = [], scripts[0].opening
        posts: dict[Client, asyncio.Task[bytes]] = {}
        try:
            seen, stalled_at = 0, time.monotonic() + 10
            while len(self.mock.streams) < count:
                while len(posts) < min(count, len(self.mock.streams) + OPEN_AT_ONCE):
                    client = Client(proxy.port, self.options.api_key)
                    posts[client] = asyncio.create_task(client.post(body, api))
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

    def end_streams(self, scripts: list[Script]) -> None:
        for writer, script in zip(self.mock.streams, scripts, strict=True):
            for data in (*script.ending, b""):
                self.mock.send(writer, data)

    async def play(
        self, proxy: Proxy, scripts: list[Script], api: str, model: str = "mock"
    ) -> tuple[float, list[bytes]]:
        """CPU per event, with the endings but not the requests, and the bodies that arrived."""
        count, tokens = len(scripts), len(scripts[0].deltas)
        gap = EVENT_GAP_S * count / self.options.streams  # events come at one rate in all
        async with self.open_streams(proxy, scripts, api, model) as posts:
            before, start = proxy.cpu_us(), time.monotonic()
            pairs = list(zip(self.mock.streams, scripts, strict=True))
            for step in range(tokens):
                for index, (writer, script) in enumerate(pairs):  # spread over the gap
                    wait = start + (step + index / count) * gap - time.monotonic()
                    if wait > 0:
                        await asyncio.sleep(max(wait, 0.001))
                    self.mock.send(writer, script.deltas[step])
            if not any(client.received for client in posts):
                proxy.notes.add("buffers streams")
            if time.monotonic() - start > tokens * gap * 1.25:
                proxy.notes.add("fell behind the pace")  # events arrive in batches, which flatters
            self.end_streams(scripts)
            bodies = await asyncio.gather(*posts.values())
            spent = proxy.cpu_us() - before
        return spent / (count * (tokens + len(scripts[0].ending))), bodies

    def scripts(self, envelope: Envelope, write: Callable[[int, int], list[str]]) -> list[Script]:
        tokens = (write(self.options.tokens, seed) for seed in range(self.options.streams))
        return list(map(envelope.script, tokens))

    async def warm_up(self, proxy: Proxy) -> float:
        for _ in range(2):  # the first series may be used up by lazy imports
            await self.whole(proxy, self.small_body, 50)
        return proxy.rss_mib()

    async def paced(self, envelope: Envelope, proxy: Proxy) -> float:
        scripts = self.scripts(envelope, streams.prose)
        cpu, bodies = await self.play(proxy, scripts, envelope.api)
        check_streams(proxy, bodies, scripts)
        return cpu

    async def translated(self, api: str, proxy: Proxy) -> float:
        scripts = self.scripts(CHAT, streams.prose)
        cpu, bodies = await self.play(proxy, scripts, api, CHAT_ONLY)
        check_texts(bodies, scripts)
        return cpu

    async def leaking(self, proxy: Proxy) -> float:
        cpu, bodies = await self.play(proxy, self.scripts(CHAT, streams.prose_then_leak), "chat")
        check_calls(bodies, ARGUMENTS)
        return cpu

    async def leaking_file(self, proxy: Proxy) -> float:
        text = streams.file_of(FILE)
        script = CHAT.script(tokens_of(LEAK.replace(ARGUMENTS["path"], text)))
        cpu, bodies = await self.play(proxy, [script] * FILE_STREAMS, "chat")
        check_calls(bodies, ARGUMENTS | {"path": text})
        return cpu

    async def small(self, proxy: Proxy) -> float:
        """Also notes the latency over calling the mock directly."""
        direct, _ = await self.series(self.mock_port, self.small_body, 300)
        cpu, p50 = await self.whole(proxy, self.small_body, 1000)
        proxy.samples["added_p50_us"].append(p50 - statistics.median(direct))
        return cpu

    async def large(self, proxy: Proxy) -> float:
        return (await self.whole(proxy, request_for("chat", stream=False, size=LARGE), 300))[0]

    async def fitted(self, api: str, proxy: Proxy) -> float:
        """The server has no such route, which the proxy has learnt from one refusal."""
        body = request_for(api, stream=False, size=LARGE, model=CHAT_ONLY)
        await self.series(proxy.port, body, 1, api)
        before = proxy.cpu_us()
        latencies, replies = await self.series(proxy.port, body, 150, api)
        spent = proxy.cpu_us() - before
        if len(self.mock.last_request) < LARGE * 0.9 or not all(b"tool_3" in r for r in replies):
            raise BenchError("a fitted request or its reply was not whole")
        return spent / len(latencies)

    async def idle(self, proxy: Proxy) -> float:
        """Memory with many streams open, each having sent a few tokens."""
        scripts = [CHAT.script(streams.prose(3, 0))] * self.options.idle_streams
        async with self.open_streams(proxy, scripts, "chat") as posts:
            for data in scripts[0].deltas:
                for writer in self.mock.streams:
                    self.mock.send(writer, data)
                await asyncio.sleep(0.1)
            rss = proxy.rss_mib()
            self.end_streams(scripts)
            check_streams(proxy, await asyncio.gather(*posts.values()), scripts)
        return rss

    def workloads(self, proxy_name: str) -> dict[str, Workload]:
        """Those that are repeated, by their measures. Other proxies need only speak Chat."""
        found: dict[str, Workload] = {
            "event_us": partial(self.paced, CHAT),
            "small_us": self.small,
            "large_us": self.large,
        }
        if proxy_name in ("nginx", "toolmend"):
            found |= {
                "messages_us": partial(self.paced, streams.MESSAGES),
                "ollama_us": partial(self.paced, streams.OLLAMA),
                "responses_us": partial(self.paced, streams.RESPONSES),
                "usage_us": partial(self.paced, streams.RUNNING_USAGE),
            }
        if proxy_name == "toolmend":
            found |= {
                "to_messages_us": partial(self.translated, "messages"),
                "to_responses_us": partial(self.translated, "responses"),
                "leak_us": self.leaking,
                "file_us": self.leaking_file,
                "fitted_messages_us": partial(self.fitted, "messages"),
                "fitted_responses_us": partial(self.fitted, "responses"),
            }
        return found


def check_streams(proxy: Proxy, bodies: list[bytes], scripts: list[Script]) -> None:
    if sorted(bodies) != sorted(script.body for script in scripts):
        proxy.notes.add("rewrites replies")
        check_texts(bodies, scripts)


def check_texts(bodies: list[bytes], scripts: list[Script]) -> None:
    if sorted(map(streamed_text, bodies)) != sorted(script.text for script in scripts):
        raise BenchError("a stream's text did not arrive whole")


def check_calls(bodies: list[bytes], arguments: object) -> None:
    wanted = [{"name": "tool_3", "arguments": dumps(arguments).decode()}]
    if any(streamed_calls(body) != wanted for body in bodies):
        raise BenchError("a leak was not repaired")


async def sample(proxy: Proxy, key: str, workload: Workload) -> None:
    if proxy.errors.keys() & {"start", key}:
        return
    try:
        proxy.samples[key].append(await asyncio.wait_for(workload(proxy), WORKLOAD_LIMIT_S))
    except (TimeoutError, BenchError, OSError, EOFError, ValueError, LookupError) as error:
        proxy.errors[key] = f"{type(error).__name__}: {error}"


async def measure(options: argparse.Namespace) -> list[Proxy]:
    mock = Mock()
    server = await asyncio.start_server(mock.serve, HOST, 0, backlog=2048, limit=2**20)
    bench = Bench(mock, server.sockets[0].getsockname()[1], options)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="bench-")))
        proxies = []
        for name, command in [("nginx", ""), *options.proxies]:
            port = free_port()
            argv = argv_of(command, port, f"http://{HOST}:{bench.mock_port}")
            argv = argv or nginx_argv(port, bench.mock_port, folder)
            proxies.append(proxy := stack.enter_context(launch(name, argv, port, folder)))
            try:
                await proxy.wait_ready()
            except BenchError as error:
                proxy.errors["start"] = str(error)
            await sample(proxy, "rest_mib", bench.warm_up)
        for key in options.only * options.rounds:
            for proxy in proxies:
                if workload := bench.workloads(proxy.name).get(key):
                    await sample(proxy, key, workload)
        for proxy in proxies if "open_mib" in options.only else []:
            await sample(proxy, "open_mib", bench.idle)
    server.close()
    for writer in list(mock.connections):
        writer.close()
    await asyncio.sleep(0.1)
    return proxies
