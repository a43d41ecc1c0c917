"""Streams of any length, in the envelopes of replies that real servers sent."""

from __future__ import annotations

import json
import random
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from benchmarks.payloads import LEAK, PROSE, dumps, tokens_of

TESTS = Path(__file__).parents[1] / "tests"
TOKENS_PER_SECOND = 50


def frames_in(body: bytes) -> list[bytes]:
    return re.findall(rb"(?s).+?\n\n" if body[:1] != b"{" else rb".+\n", body)


def objects_in(body: bytes) -> Iterator[dict[str, Any]]:
    lines = (line.removeprefix(b"data:").strip() for line in body.splitlines())
    return (json.loads(line) for line in lines if line.startswith(b"{"))


def streamed_text(body: bytes) -> str:
    """The answer's text, in a stream or a frame of any API."""
    pieces = []
    for frame in objects_in(body):
        if frame.get("type") == "response.output_text.delta":
            pieces.append(frame["delta"])
        elif frame.get("type") == "content_block_delta":
            pieces.append(frame["delta"].get("text"))
        elif "done" in frame:
            pieces.append(frame["message"]["content"])
        else:
            pieces += [choice["delta"].get("content") for choice in frame.get("choices", [])]
    return "".join(filter(None, pieces))


def streamed_calls(body: bytes) -> list[object]:
    deltas = (choice["delta"] for frame in objects_in(body) for choice in frame["choices"])
    return [call["function"] for delta in deltas for call in delta.get("tool_calls") or []]


def _with_clock(frame: bytes, number: int) -> bytes:
    seconds = 1798171431 + number // TOKENS_PER_SECOND
    return re.sub(rb'(?<="created":)\d+', b"%d" % seconds, frame)


def _with_nanoseconds(frame: bytes, number: int) -> bytes:
    nanoseconds = number * 20_013_577
    fraction = (b"%09d" % (nanoseconds % 10**9)).rstrip(b"0") or b"1"
    return re.sub(rb"\d\d\.\d+Z", b"%02d.%bZ" % (nanoseconds // 10**9 % 60, fraction), frame)


def _with_sequence_number(frame: bytes, number: int) -> bytes:
    return re.sub(rb'(?<="sequence_number":)\d+', b"%d" % number, frame)


def _with_running_usage(frame: bytes, number: int) -> bytes:
    """As vLLM adds it under `continuous_usage_stats`."""
    usage = {"prompt_tokens": 6000, "total_tokens": 6000 + number, "completion_tokens": number}
    return frame.replace(b"}]}\n", b'}],"usage":%b}\n' % dumps(usage))


@dataclass(frozen=True)
class Script:
    """One streamed reply: the frames before its text, one for each token, and those after."""

    text: str
    opening: list[bytes]
    deltas: list[bytes]
    ending: list[bytes]

    @property
    def body(self) -> bytes:
        return b"".join([*self.opening, *self.deltas, *self.ending])


@dataclass(frozen=True)
class Envelope:
    api: str
    capture: str
    stamp: Callable[[bytes, int], bytes] = lambda frame, _: frame  # what changes in every frame

    @cached_property
    def recorded(self) -> Script:
        frames = frames_in((TESTS / self.capture).read_bytes().partition(b"\r\n\r\n")[2])
        places = [place for place, frame in enumerate(frames) if streamed_text(frame)]
        first, end = places[0], places[-1] + 1
        text = streamed_text(b"".join(frames))
        return Script(text, frames[:first], frames[first:end], frames[end:])

    def script(self, tokens: list[str]) -> Script:
        recorded, text = self.recorded, "".join(tokens)
        model = recorded.deltas[0]
        before, after = model.split(dumps(streamed_text(model)))
        frames = [before + dumps(token) + after for token in tokens]
        frames += [frame.replace(dumps(recorded.text), dumps(text)) for frame in recorded.ending]
        frames = [self.stamp(f, n) for n, f in enumerate(frames, len(recorded.opening))]
        return Script(text, recorded.opening, frames[: len(tokens)], frames[len(tokens) :])


CHAT = Envelope("chat", "llama/captures/chat-plain-stream.http", _with_clock)
MESSAGES = Envelope("messages", "llama/captures/messages-plain-stream.http")
OLLAMA = Envelope("ollama", "captures/ollama/api-plain-stream.http", _with_nanoseconds)
RESPONSES = Envelope(
    "responses", "captures/vllm/responses-plain-stream.http", _with_sequence_number
)
RUNNING_USAGE = Envelope("chat", "captures/vllm/chat-plain-stream.http", _with_running_usage)


def prose(count: int, seed: int) -> list[str]:
    words = tokens_of(PROSE)
    start = random.Random(seed).randrange(len(words))
    return [words[(start + i) % len(words)] for i in range(count)]


def prose_then_leak(count: int, seed: int) -> list[str]:
    """`count` tokens, of which the last fifty or so are a call."""
    call, words = tokens_of(LEAK), tokens_of(PROSE.partition("`")[0])
    return [words[(seed + i) % len(words)] for i in range(count - len(call))] + call


def file_of(size: int) -> str:
    return (PROSE * (size // len(PROSE) + 1))[:size].strip()
