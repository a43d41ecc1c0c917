"""Rewrites of past calls and their results."""

import hashlib
import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass

from toolmend.fit.rewrites.roles import merge_new
from toolmend.wire.chat.content import (
    Messages,
    arguments_object,
    automatic_note,
    calls_in,
    function_of,
    is_blank,
    is_text,
    joined,
    media_in,
    parts_of,
    said,
    text_part,
    tool_result,
    with_function,
    without,
)
from toolmend.wire.jsonio import Object, as_object, as_text, json_object, json_text

_ID_LENGTH = 9  # the strictest templates take nine letters or digits, and no others
# Only a whole tag: a model copies an escape back into code such as `i < tool_responses.length`.
_RESULT_TAG = re.compile(
    r"""<(?= \s{0,20} /? \s{0,20} tool_response
        (?: \s{1,20} [\w-]{1,40} = (?: "[^"<]{0,200}" | '[^'<]{0,200}' | [\w-]{1,200} ) ){0,8}
        \s{0,20} /? > )""",
    re.IGNORECASE | re.VERBOSE,
)
_NO_RESULT = automatic_note("This call has no result.")
_LEAD_FOLLOWS = automatic_note("With this call you wrote what follows.")
_RESULT_FOLLOWS = automatic_note("The result follows.")
_ATTACHED_BELOW = automatic_note("An attachment of this result is below.")
_ATTACHMENTS_FOLLOW = automatic_note("These are attached to the results above.")


@dataclass(slots=True)
class Round:
    """A message, and the results that follow it if it has calls."""

    message: Object
    calls: list[Object]
    results: list[tuple[Object, int | None]]  # each with the place of its call, if it has one

    @property
    def pairs(self) -> list[tuple[Object, Object | None]]:
        """Each call with its result, in the order in which the model made the calls."""
        answered = {place: result for result, place in self.results}
        return [(call, answered.get(place)) for place, call in enumerate(self.calls)]

    @property
    def strays(self) -> Messages:
        return [result for result, place in self.results if place is None]


def rounds(messages: Messages) -> Iterator[Round]:
    """A result that follows no calls is a round of its own."""
    end = 0
    while end < len(messages):
        message, start = messages[end], end + 1
        end = start
        calls = calls_in(message)
        while calls and end < len(messages) and messages[end].get("role") == "tool":
            end += 1
        yield Round(message, calls, matched(calls, messages[start:end]) if calls else [])


def matched(calls: list[Object], results: Messages) -> list[tuple[Object, int | None]]:
    """By id. Ollama's API may give none, and then the name or the order decides."""
    if [call.get("id") or 0 for call in calls] == [r.get("tool_call_id") for r in results]:
        return list(zip(results, range(len(results)), strict=True))
    waiting: dict[tuple[str, str], deque[int]] = defaultdict(deque)
    for place, call in enumerate(calls):
        name = as_text(function_of(call).get("name"))
        for key in (("id", str(call.get("id") or "")), ("name", name), ("name", "")):
            waiting[key].append(place)
    taken: set[int] = set()

    def take(kind: str, value: str) -> int | None:
        places = waiting[kind, value]
        while places:
            if (place := places.popleft()) not in taken:
                taken.add(place)
                return place
        return None

    def place_of(result: Object) -> int | None:
        if not (call_id := str(result.get("tool_call_id") or "")):
            place = take("name", as_text(result.get("name")))
            return take("name", "") if place is None else place
        place = take("id", call_id)
        return take("id", "") if place is None else place

    return [(result, place_of(result)) for result in results]


def has_valid_arguments(call: Object) -> bool:
    arguments = function_of(call).get("arguments")
    return isinstance(arguments, str) and json_object(arguments) is not None


def valid_arguments(messages: Messages) -> Messages:
    def valid(call: Object) -> Object:
        if has_valid_arguments(call) or "function" not in call:
            return call
        return with_function(call, arguments=json_text(arguments_object(call)))

    return [
        message | {"tool_calls": list(map(valid, calls))}
        if "tool_calls" in message and (calls := calls_in(message))
        else message
        for message in messages
    ]


def pair_orphans(messages: Messages) -> Messages:
    """A call without a result gets one, and a result without a call becomes the user's text."""
    paired = []
    for each in rounds(messages):
        if each.message.get("role") == "tool":
            paired.append(_result_as_text(each.message))
            continue
        paired.append(each.message)
        paired += [result or _no_result(call) for call, result in each.pairs]
        paired += map(_result_as_text, each.strays)
    return merge_new(paired, messages)


def _no_result(call: Object) -> Object:
    return tool_result(call.get("id"), _NO_RESULT)


def is_short_id(call_id: object) -> bool:
    text = as_text(call_id)
    return len(text) == _ID_LENGTH and text.isascii() and text.isalnum()


def short_ids(messages: Messages) -> Messages:
    """A new id depends only on the old one and on what came before, so it never changes."""
    uses: Counter[str] = Counter()

    def short(call_id: object) -> str:
        old = str(call_id)
        uses[old] += 1
        if uses[old] == 1 and is_short_id(call_id):
            return old
        seed = f"{uses[old]} {old}".encode(errors="surrogatepass")
        return hashlib.blake2s(seed).hexdigest()[:_ID_LENGTH]

    renamed = []
    latest: dict[str, str] = {}  # by the old id, for a result that stands apart from its call
    for each in rounds(messages):
        calls = [call | {"id": short(call.get("id"))} for call in each.calls]
        if calls:
            renamed.append(each.message | {"tool_calls": calls})
        else:
            renamed.append(_answering(each.message, latest))
        for result, place in each.results:
            if place is None:
                renamed.append(_answering(result, latest))
            else:
                renamed.append(result | {"tool_call_id": calls[place]["id"]})
        for old, new in zip(each.calls, calls, strict=True):
            latest[as_text(old.get("id"))] = new["id"]
    return renamed


def _answering(message: Object, new_ids: dict[str, str]) -> Object:
    old = as_text(message.get("tool_call_id"))
    return message | {"tool_call_id": new_ids[old]} if old and old in new_ids else message


def named_results(messages: Messages) -> Messages:
    named = []
    for each in rounds(messages):
        named.append(each.message)
        for result, place in each.results:
            name = None if place is None else function_of(each.calls[place]).get("name")
            named.append(result | {"name": name} if name else result)
    return named


def calls_in_turn(messages: Messages) -> Messages:
    single = []
    for each in rounds(messages):
        if len(each.calls) < 2:
            single += [each.message, *(result for result, _ in each.results)]
            continue
        for number, (call, result) in enumerate(each.pairs):
            single.append(
                (said("assistant", "") if number else each.message) | {"tool_calls": [call]}
            )
            single.append(result or _no_result(call))
        single += each.strays
    return single


def lead_into_result(messages: Messages) -> Messages:
    """Text as a message of its own would teach the model to stop before it calls."""
    moved = []
    for each in rounds(messages):
        results = [result for result, _ in each.results]
        lead = each.message.get("content")
        if not results or is_blank(lead):
            moved += [each.message, *results]
            continue
        quoted = [_LEAD_FOLLOWS, lead, _RESULT_FOLLOWS, results[0].get("content")]
        moved.append(each.message | {"content": ""})
        moved += [results[0] | {"content": joined(quoted)}, *results[1:]]
    return moved


def result_images_to_user(messages: Messages) -> Messages:
    """Chat takes images from the user only. They follow the last of the results."""
    if not [message for message in messages if isinstance(message.get("content"), list)]:
        return messages
    moved: Messages = []
    images: list[Object] = []
    for message in [*messages, {}]:
        is_result = message.get("role") == "tool"
        if images and not is_result:
            moved.append(said("user", [text_part(_ATTACHMENTS_FOLLOW), *images]))
            images = []
        if is_result and (media := media_in(message.get("content"))):
            images += media
            attached = text_part(_ATTACHED_BELOW)
            parts = [part if is_text(part) else attached for part in parts_of(message["content"])]
            message = message | {"content": joined([parts])}
        moved.append(message)
    return moved[:-1]


def history_as_text(messages: Messages) -> Messages:
    written = []
    for each in rounds(messages):
        if each.message.get("role") == "tool":
            written.append(_result_as_text(each.message))
        elif not each.calls:
            written.append(each.message)
        else:
            pairs = each.pairs
            calls = "\n".join(_call_as_text(call) for call, _ in pairs)
            content = joined([each.message.get("content"), calls])
            written.append(without(each.message, "tool_calls") | {"content": content})
            written += [_result_as_text(result or _no_result(call)) for call, result in pairs]
            written += map(_result_as_text, each.strays)
    return merge_new(written, messages)


def _call_as_text(call: Object) -> str:
    name = (function_of(call) or as_object(call.get("custom"))).get("name")
    arguments = arguments_object(call) or without(as_object(call.get("custom")), "name")
    written = json_text({"name": name, "arguments": arguments})
    return "<tool_call>\n{}\n</tool_call>".format(written.replace("</tool_call", "<\\/tool_call"))


def _result_as_text(result: Object) -> Object:
    content = result.get("content")
    content = content if isinstance(content, str) else joined([content])
    if isinstance(content, str):
        return said("user", f"<tool_response>\n{_escaped(content)}\n</tool_response>")
    parts = [text_part(_escaped(part["text"])) if is_text(part) else part for part in content]
    return said("user", joined(["<tool_response>", parts, "</tool_response>"]))


def _escaped(text: str) -> str:
    """A result must not be able to end its own markup, and go on as the user."""
    return _RESULT_TAG.sub("&lt;", text)
