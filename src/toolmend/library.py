"""Repair inside your own program. `toolmend` exports these names."""

import json
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from toolmend.apis.api import Api
from toolmend.apis.chat import CHAT
from toolmend.apis.recorded import DEFAULT_OPTIONS, drained
from toolmend.apis.registry import APIS
from toolmend.apis.stream import DONE
from toolmend.apis.whole import WholeReply
from toolmend.repair.options import Options
from toolmend.repair.request import Request
from toolmend.repair.verdict import CONTENT, Call, Ending
from toolmend.wire.jsonio import loads
from toolmend.wire.sse import EventReader, format_event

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
    reply = WholeReply({CONTENT: text}, _read_request(CHAT, {"tools": list(tools)}), options)
    ending = Ending.CUT if cut_off else Ending.CLEAN
    verdict = reply.cut_calls([(CONTENT, reply.body, CONTENT)], ending)
    lead = text[: verdict.start].rstrip() if verdict.calls else text
    return TextRepair(lead, verdict.calls, verdict.family, verdict.rule and str(verdict.rule))


def repair_reply(
    request: Json, reply: Json, *, api: str = "chat", options: Options = DEFAULT_OPTIONS
) -> dict[str, Any]:
    """A repaired copy of a reply that was not streamed. `api` is chat, messages or responses.

    Raises ValueError for an unknown `api`, and TypeError for values that are not JSON.
    """
    wire = _api(api)
    facts = _read_request(wire, request)
    body, _ = wire.repair_body(_encode(reply), facts, facts.narrow(options))
    repaired: dict[str, Any] = loads(body)
    return repaired


class StreamRepairer:
    """Repairs the bytes of a server-sent event stream as they arrive.

    Raises as `repair_reply` does. A fault inside the repair code is not raised: the original
    bytes come out from then on.
    """

    def __init__(
        self, request: Json, *, api: str = "chat", options: Options = DEFAULT_OPTIONS
    ) -> None:
        wire = _api(api)
        facts = _read_request(wire, request)
        self._stream = wire.stream(facts, facts.narrow(options))

    def feed(self, data: bytes) -> bytes:
        """Take the next bytes, cut anywhere, and return those that can be passed on."""
        return drained(self._stream, self._stream.feed(data))

    def close(self, *, broken: bool = False) -> bytes:
        """Return the rest. Say if the connection broke, as then nothing may be repaired."""
        return drained(self._stream, self._stream.close(Ending.CUT if broken else Ending.CLEAN))


def repair_stream(
    request: Json, chunks: Iterable[Json], *, options: Options = DEFAULT_OPTIONS
) -> Iterator[dict[str, Any]]:
    """Repair decoded Chat Completions chunks, live.

    If `chunks` raises, what was held comes out unrepaired, and then the error is raised.
    """
    repairer = StreamRepairer(request, options=options)
    try:
        for chunk in chunks:
            yield from _decode(repairer.feed(format_event(_encode(chunk))))
    except Exception:
        yield from _decode(repairer.close(broken=True))
        raise
    yield from _decode(_close_decoded(repairer))


async def repair_stream_async(
    request: Json, chunks: AsyncIterable[Json], *, options: Options = DEFAULT_OPTIONS
) -> AsyncIterator[dict[str, Any]]:
    """`repair_stream`, for an asynchronous source."""
    repairer = StreamRepairer(request, options=options)
    try:
        async for chunk in chunks:
            for repaired in _decode(repairer.feed(format_event(_encode(chunk)))):
                yield repaired
    except Exception:
        for held in _decode(repairer.close(broken=True)):
            yield held
        raise
    for repaired in _decode(_close_decoded(repairer)):
        yield repaired


def _close_decoded(repairer: StreamRepairer) -> bytes:
    # SDKs hide `[DONE]`, so without a finish reason the stream may have been cut off.
    stream = repairer._stream
    return drained(stream, stream.close(Ending.UNCERTAIN))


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
    raise TypeError(f"{type(value).__name__} is not JSON")


def _read_request(api: Api, request: Json) -> Request:
    return api.read_request(_encode(request))


def _decode(events: bytes) -> list[dict[str, Any]]:
    return [loads(data) for _, _, data in EventReader().feed(events) if data != DONE]
