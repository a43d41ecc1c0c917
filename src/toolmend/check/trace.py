"""Turns a judged trial into evidence that is safe to save: masked first, then bounded."""

import json
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from urllib.parse import urlsplit

from toolmend.check.apis.reply import Reply
from toolmend.check.http.events import TimedEvent
from toolmend.check.judging import strict_json
from toolmend.check.judging.finding import PASS
from toolmend.check.judging.strict_json import Json
from toolmend.check.trial import RequestEvidence
from toolmend.redact import MASK, Redactor, is_credential

TRACE_BYTES = 256 * 1024
REASON_CHARS = 1000

_REQUEST_BYTES = 112 * 1024
_VALUE_BYTES = 20 * 1024
_EVENT_BYTES = 16 * 1024
_HEADER_BYTES = 200
_MOST_HEADERS = 30
_LAST_EVENTS = 4  # the end of a stream says how it finished, so it is always kept
_SPARE_BYTES = 1024  # for the fields that the runner adds, and the marks of truncation
_TEXT_FIELDS = (
    *("content", "reasoning_content", "reasoning", "arguments"),
    *("text", "thinking", "partial_json", "delta"),
)


def safe_line(text: str, redactor: Redactor) -> str:
    """Text that may hold a server's words, as one short line without secrets."""
    line = " ".join(redactor.text(text).splitlines())
    if len(line) <= REASON_CHARS:
        return line
    # An error's cause is often at its end.
    return f"{line[: REASON_CHARS // 2]} … [truncated] … {line[-REASON_CHARS // 2 :]}"


def safe_url(url: str, redactor: Redactor) -> str:
    """Masks the path alone: a placeholder key such as "ollama" is often the host's name too."""
    path = urlsplit(url).path
    return url.removesuffix(path) + safe_line(path, redactor)


def trace_of(evidence: RequestEvidence, redactor: Redactor, secret_headers: Sequence[str]) -> Json:
    return _Tracer(redactor, secret_headers).trace(evidence)


def _size(value: Any) -> int:
    return len(json.dumps(value))


class _Tracer:
    def __init__(self, redactor: Redactor, secret_headers: Sequence[str]) -> None:
        self._redactor = redactor
        self._secret_headers = secret_headers
        self._truncated = False

    def trace(self, evidence: RequestEvidence) -> Json:
        redactor, reply, finding = self._redactor, evidence.reply, evidence.finding
        body = redactor.data(evidence.request)
        if _size(body) > _REQUEST_BYTES:
            body = self._fit(json.dumps(body, ensure_ascii=False), _REQUEST_BYTES)
        response: Json = {"status": reply.status, "headers": self._headers(evidence)}
        entry = {
            "label": evidence.label,
            "streamed": reply.streamed,
            "status": finding.status if finding else PASS,
            "reason": safe_line(finding.reason, redactor) if finding else "",
            "seconds": round(evidence.response.seconds, 3),
            "expected": self._pretty(_expected(reply, evidence.expected)),
            "received": self._pretty(_received(reply, evidence.expected)),
            "request": {
                "url": safe_url(evidence.url, redactor),
                "headers": dict.fromkeys(self._secret_headers, MASK),
                "body": body,
            },
            "response": response,
        }
        room = TRACE_BYTES - _SPARE_BYTES - _size(entry)
        if reply.events:
            response["events"] = self._events(reply.events, room)
        else:
            text = evidence.response.body.decode(errors="replace")
            response["body"] = self._fit(self._masked(text, _parsed(text)), room)
        return entry | {"truncated": self._truncated}

    def _fit(self, text: str, room: int) -> str:
        """The text, cut so that it takes at most `room` bytes as JSON."""
        if len(text) <= room and _size(text) <= room:
            return text
        self._truncated = True
        mark = f" … [truncated from {len(text)} characters]"
        kept = bisect_right(range(room), room, key=lambda count: _size(text[:count] + mark))
        return text[: max(0, kept - 1)] + mark

    def _pretty(self, value: Any) -> str:
        masked = self._redactor.data(value)
        text = (
            masked if isinstance(masked, str) else json.dumps(masked, indent=2, ensure_ascii=False)
        )
        return self._fit(text, _VALUE_BYTES)

    def _headers(self, evidence: RequestEvidence) -> list[list[str]]:
        headers = evidence.response.headers
        self._truncated |= len(headers) > _MOST_HEADERS
        given = {name.lower() for name in self._secret_headers}
        shown = (
            (name, MASK if is_credential(name) or name.lower() in given else value)
            for name, value in headers[:_MOST_HEADERS]
        )
        return [[self._fit(self._redactor.text(s), _HEADER_BYTES) for s in pair] for pair in shown]

    def _masked(self, text: str, value: Any) -> str:
        """`text` as it came if it holds no secret, or else `value` masked and written again."""
        if value is None:
            return self._redactor.text(text)
        masked = self._redactor.data(value)
        try:
            if masked == strict_json.parse(text):
                return text
        except strict_json.BadJSON:
            # A duplicate key is evidence, but it hides a value from the parser.
            if masked == strict_json.parse_leniently(text):
                return self._redactor.text(text)
        return json.dumps(masked, ensure_ascii=False)

    def _events(self, events: Sequence[TimedEvent], room: int) -> list[Json]:
        values = [_parsed(event.data) for event in events]
        _mask_across_events(values, self._redactor.pieces)
        texts = [event.data for event in events]
        unparsed = [index for index, value in enumerate(values) if value is None]
        for index, text in zip(
            unparsed, self._redactor.pieces([texts[index] for index in unparsed]), strict=True
        ):
            texts[index] = text

        kept: dict[int, Json] = {}
        last = max(0, len(events) - _LAST_EVENTS)
        for index in (*reversed(range(last, len(events))), *range(last)):
            event = events[index]
            data = self._fit(self._masked(texts[index], values[index]), _EVENT_BYTES)
            shown = {"at": round(event.at, 3), "data": data}
            if event.name != "message":
                shown["event"] = self._fit(self._redactor.text(event.name), _HEADER_BYTES)
            room -= _size(shown) + len(", ")
            if room < 0:
                self._truncated = True
                note = f"[truncated: {len(events) - len(kept)} events left out]"
                kept[index] = {"at": shown["at"], "data": note}
                break
            kept[index] = shown
        return [kept[index] for index in sorted(kept)]


def _expected(reply: Reply, expected: Any) -> Any:
    if isinstance(expected, dict) and "finish_reason" in expected:
        return expected | {"finish_reason": reply.spelt(expected["finish_reason"])}
    return expected


def _received(reply: Reply, expected: Any) -> Any:
    """The reply in the shape of what was expected, so that the two compare line by line."""
    if reply.problem:
        return reply.problem.message
    if isinstance(expected, dict) and "prompt_tokens" in expected:
        return {"prompt_tokens": reply.prompt_tokens}
    calls = []
    for call in reply.calls:
        try:
            calls.append({"name": call.name, "arguments": strict_json.parse(call.arguments)})
        except strict_json.BadJSON:
            calls.append({"name": call.name, "arguments": call.arguments})
    received: Json = {"reasoning": reply.reasoning} if reply.reasoning and not calls else {}
    if reply.content.strip() or (isinstance(expected, dict) and "content" in expected):
        received["content"] = reply.content
    return received | {"calls": calls, "finish_reason": reply.spelt(reply.finish)}


def _parsed(text: str) -> Any:
    """The JSON object or array in `text`, or None."""
    try:
        value = strict_json.parse(text)
    except strict_json.BadJSON:
        value = strict_json.parse_leniently(text)
    if '"logprobs"' in text:
        _mask_logprobs(value)
    return value if isinstance(value, dict | list) else None


def _mask_logprobs(value: Any) -> None:
    """Log probabilities spell the text out again, as tokens and as bytes."""
    if isinstance(value, dict) and value.get("logprobs"):
        value["logprobs"] = MASK
    if isinstance(value, dict | list):
        for member in value.values() if isinstance(value, dict) else value:
            _mask_logprobs(member)


def _mask_across_events(values: Sequence[Any], mask: Callable[[list[str]], list[str]]) -> None:
    """Masks secrets that a stream splits, in place: along each field, then along all the text."""
    fields: dict[tuple[str, ...], list[tuple[Any, Any]]] = defaultdict(list)
    all_text = []
    for value in values:
        # Messages and Responses say at the top of an event which block or item it belongs to.
        owner = (value.get("index"), value.get("item_id")) if isinstance(value, dict) else ()
        for path, holder, key in _strings(value, (str(owner),)):
            fields[path].append((holder, key))
            if key in _TEXT_FIELDS:
                all_text.append((holder, key))
    for places in (*fields.values(), all_text):
        pieces = [holder[key] for holder, key in places]
        for (holder, key), masked in zip(places, mask(pieces), strict=True):
            holder[key] = masked


def _strings(value: Any, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any, Any]]:
    """Each string's path, holder and key. A choice or a call is known by its `index`."""
    if not isinstance(value, dict | list):
        return
    for key, member in value.items() if isinstance(value, dict) else enumerate(value):
        step = member.get("index", key) if isinstance(member, dict) else key
        if isinstance(member, str):
            yield (*path, str(step)), value, key
        else:
            yield from _strings(member, (*path, str(step)))
