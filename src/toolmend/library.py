"""Repair inside your own program. `toolmend` exports these names."""

import json
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from toolmend.repair.message import Message
from toolmend.repair.options import Options
from toolmend.repair.verdict import CONTENT, Call, Ending
from toolmend.reply.edited import EditedStream
from toolmend.reply.handling import Handling
from toolmend.reply.offline import DEFAULT_OPTIONS, drained
from toolmend.reply.whole import repair_body
from toolmend.wire.chat import CHAT
from toolmend.wire.chat.encode import DONE
from toolmend.wire.codec import Api
from toolmend.wire.framing import FrameReader
from toolmend.wire.jsonio import loads
from toolmend.wire.registry import APIS
from toolmend.wire.requests import ClientRequest

Json = Mapping[str, Any]


@dataclass(frozen=True)
class TextRepair:
    """`text` is what stays: the lead if there are `calls`, and otherwise all of it."""

    text: str
    calls: tuple[Call, ...]
    family: str | None
    rule: str | None  # why call markup was left alone


def repair_text(
    text: str, tools: Iterable[Json], *, cut_off: bool = False, options: Options = DEFAULT_OPTIONS
) -> TextRepair:
    """Find the calls that end one message. `tools` are as in a Chat Completions request."""
    message = Message(_read_request(CHAT, {"tools": list(tools)}), options)
    scanner = message.feed(CONTENT, text)
    verdict = message.settle(Ending.CUT if cut_off else Ending.CLEAN)
    lead = scanner.cuts.kept(text, 0).rstrip() if verdict.calls else text
    return TextRepair(lead, verdict.calls, verdict.family, verdict.rule and str(verdict.rule))


def repair_reply(
    request: Json, reply: Json, *, api: str = "chat", options: Options = DEFAULT_OPTIONS
) -> dict[str, Any]:
    """A repaired copy of a reply that was not streamed.

    `api` is chat, messages, responses or ollama.
    Raises ValueError for an unknown `api`, and TypeError for values that are not JSON.
    """
    wire = _api(api)
    facts = _read_request(wire, request)
    body = repair_body(wire, _encode(reply), facts, Handling(facts.narrow(options))).body
    repaired: dict[str, Any] = loads(body)
    return repaired


class StreamRepairer:
    """Repairs the bytes of a stream as they arrive: server-sent events, or Ollama's JSON lines.

    Raises as `repair_reply` does. A fault inside the repair code is not raised: the original
    bytes come out from then on.
    """

    def __init__(
        self, request: Json, *, api: str = "chat", options: Options = DEFAULT_OPTIONS
    ) -> None:
        self._stream = _open_stream(request, _api(api), options)

    def feed(self, data: bytes) -> bytes:
        """Take the next bytes, cut anywhere, and return those that can be passed on."""
        return drained(self._stream, self._stream.feed(data))

    def close(self, *, broken: bool = False) -> bytes:
        """Return the rest. Say if the connection broke, as then nothing may be repaired."""
        return drained(self._stream, self._stream.close(Ending.CUT if broken else Ending.CLEAN))


def repair_stream(
    request: Json, chunks: Iterable[Json], *, api: str = "chat", options: Options = DEFAULT_OPTIONS
) -> Iterator[dict[str, Any]]:
    """Repair a stream's decoded chunks or events, live.

    If `chunks` raises, what was held comes out unrepaired, and then the error is raised.
    """
    repairer = _DecodedRepairer(request, _api(api), options)
    try:
        for chunk in chunks:
            yield from repairer.feed(chunk)
    except Exception:
        yield from repairer.close(Ending.CUT)
        raise
    yield from repairer.close()


async def repair_stream_async(
    request: Json,
    chunks: AsyncIterable[Json],
    *,
    api: str = "chat",
    options: Options = DEFAULT_OPTIONS,
) -> AsyncIterator[dict[str, Any]]:
    """`repair_stream`, for an asynchronous source."""
    repairer = _DecodedRepairer(request, _api(api), options)
    try:
        async for chunk in chunks:
            for repaired in repairer.feed(chunk):
                yield repaired
    except Exception:
        for held in repairer.close(Ending.CUT):
            yield held
        raise
    for repaired in repairer.close():
        yield repaired


class _DecodedRepairer:
    def __init__(self, request: Json, api: Api, options: Options) -> None:
        self._framing = api.framing
        self._stream = _open_stream(request, api, options)

    def feed(self, chunk: Json) -> list[dict[str, Any]]:
        return self._decode(self._stream.feed(self._framing.format(loads(_encode(chunk)))))

    # SDKs hide `[DONE]`, so without a finish reason the stream may have been cut off.
    def close(self, ending: Ending = Ending.UNCERTAIN) -> list[dict[str, Any]]:
        return self._decode(self._stream.close(ending))

    def _decode(self, first: bytes) -> list[dict[str, Any]]:
        frames = FrameReader(self._framing).feed(drained(self._stream, first))
        return [loads(data) for _, _, data in frames if data != DONE]


def _open_stream(request: Json, api: Api, options: Options) -> EditedStream:
    facts = _read_request(api, request)
    return EditedStream(api, facts, Handling(facts.narrow(options)))


def _api(name: str) -> Api:
    if name not in APIS:
        raise ValueError(f"unknown api {name!r}; choose from {', '.join(APIS)}")
    return APIS[name]


def _encode(value: Json) -> bytes:
    if not isinstance(value, Mapping):
        raise TypeError(f"expected a dict, not {type(value).__name__}; SDK objects have .to_dict()")
    return json.dumps(dict(value), default=_sdk_object).encode()


def _sdk_object(value: object) -> object:
    """Agent loops put the SDK's own message objects back into their requests."""
    if to_dict := getattr(value, "to_dict", None):
        return to_dict()
    if model_dump := getattr(value, "model_dump", None):  # Ollama's
        return model_dump(exclude_none=True)
    raise TypeError(f"{type(value).__name__} is not JSON")


def _read_request(api: Api, request: Json) -> ClientRequest:
    return api.read_request(_encode(request))
