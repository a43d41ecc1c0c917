"""Rewrites of who says what, and of the form of a message's content."""

from itertools import groupby
from operator import eq

from toolmend.wire.chat.content import (
    PARAGRAPH,
    REASONING_KEYS,
    SYSTEM_ROLES,
    Content,
    Messages,
    automatic_note,
    calls_in,
    is_blank,
    is_image,
    is_text,
    joined,
    leading_systems,
    left_out,
    media_in,
    parts_of,
    said,
)
from toolmend.wire.jsonio import Object, as_text

_SYSTEM_BEGINS = automatic_note("A system message follows.")
_SYSTEM_ENDS = automatic_note("The system message ends here.")
_EMPTY = automatic_note("This message is empty.")
_BEGINNING = automatic_note("The conversation begins here.")
# The last result may be the user's refusal, so this must not read as leave to go on.
_AFTER_RESULTS = automatic_note("The results are above. The user has added nothing.")


def flatten_content(messages: Messages) -> Messages:
    return [
        message
        if isinstance(message.get("content"), str | None)
        else message | {"content": joined([message["content"]])}
        for message in messages
    ]


def files_as_notes(messages: Messages) -> Messages:
    return media_as_notes(messages, keeps_images=True)


def media_as_notes(messages: Messages, *, keeps_images: bool = False) -> Messages:
    def noted(part: Object) -> Object:
        if is_text(part) or (keeps_images and is_image(part)):
            return part
        return left_out("An image is" if is_image(part) else "A file is")

    return [
        message | {"content": joined([list(map(noted, parts_of(message["content"])))])}
        if any(noted(part) is not part for part in media_in(message.get("content")))
        else message
        for message in messages
    ]


def is_empty(message: Object) -> bool:
    return not message.get("tool_calls") and is_blank(message.get("content"))


def fill_empty(messages: Messages) -> Messages:
    """The model's own turn is not marked as automatic, or it would learn to write that mark."""
    return [
        message | {"content": "(empty)" if message.get("role") == "assistant" else _EMPTY}
        if is_empty(message)
        else message
        for message in messages
    ]


def developer_as_system(messages: Messages) -> Messages:
    return [m | {"role": "system"} if m.get("role") == "developer" else m for m in messages]


def merge_leading_systems(messages: Messages) -> Messages:
    count = leading_systems(messages)
    return [merged(messages[:count]), *messages[count:]] if count > 1 else messages


def late_systems_in_place(messages: Messages) -> Messages:
    """Moved to the front, such a message would cost the server its cache of the prompt.

    It joins the result before it, or else is the user's. A user's message after every result
    would need a reply to each, and the model would learn to stop there.
    """
    count = leading_systems(messages)
    if not [message for message in messages[count:] if message.get("role") in SYSTEM_ROLES]:
        return messages
    placed = messages[:count]
    for is_system, group in groupby(messages[count:], lambda m: m.get("role") in SYSTEM_ROLES):
        run = list(group)
        if not is_system:
            placed += run
        elif placed[-1].get("role") == "tool":
            content = joined([placed[-1].get("content"), _labelled(run)])
            placed[-1] = placed[-1] | {"content": content}
        else:
            placed.append(said("user", _labelled(run)))
    return merge_new(placed, messages)


def _labelled(systems: Messages) -> Content:
    """Without the labels, it would read as a file's last line or as the user's words."""
    content = joined(message.get("content") for message in systems)
    return content if is_blank(content) else joined([_SYSTEM_BEGINS, content, _SYSTEM_ENDS])


def system_as_user(messages: Messages) -> Messages:
    count = leading_systems(messages)
    first = [said("user", _labelled(messages[:count]))] if count else []
    rest = late_systems_in_place(messages)[count:]
    return merge_new(first + rest, rest)


def merge_neighbours(messages: Messages) -> Messages:
    return merge_new(messages, [])


def merge_new(messages: Messages, old: Messages) -> Messages:
    """Joins neighbours of one role, unless both are among the `old` messages."""
    roles = [message.get("role") for message in messages]
    if not any(map(eq, roles, roles[1:])):
        return messages
    known = set(map(id, old))
    runs: list[Messages] = []
    for message in messages:
        role = message.get("role")
        before = runs[-1][-1] if runs else {}
        same = role == before.get("role") and role in ("user", "assistant")
        # A message's text stands before its calls, so no text can follow them.
        keeps_order = not before.get("tool_calls") or is_blank(message.get("content"))
        if same and keeps_order and not (id(message) in known and id(before) in known):
            runs[-1].append(message)
        else:
            runs.append([message])
    return [merged(run) if len(run) > 1 else run[0] for run in runs]


def merged(run: Messages) -> Object:
    message = run[0] | {"content": joined(message.get("content") for message in run)}
    if calls := [call for each in run for call in calls_in(each)]:
        message["tool_calls"] = calls
    for key in REASONING_KEYS:
        if thoughts := [text for each in run if (text := as_text(each.get(key)))]:
            message[key] = PARAGRAPH.join(thoughts)
    return message


def reply_before_user(messages: Messages) -> Messages:
    """Templates that make roles alternate do not count calls and results as a turn."""
    replied: Messages = []
    for message in messages:
        if message.get("role") == "user" and replied and replied[-1].get("role") == "tool":
            replied.append(said("assistant", "(I have the results.)"))
        replied.append(message)
    return replied


def user_first(messages: Messages) -> Messages:
    count = leading_systems(messages)
    if count < len(messages) and messages[count].get("role") == "user":
        return messages
    return [*messages[:count], said("user", _BEGINNING), *messages[count:]]


def user_last(messages: Messages) -> Messages:
    ends_with_result = messages and messages[-1].get("role") == "tool"
    return [*messages, said("user", _AFTER_RESULTS)] if ends_with_result else messages
