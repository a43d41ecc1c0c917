"""The rewrite that puts each result after its call."""

from itertools import groupby

from toolmend.fit.rewrites.history import matched
from toolmend.fit.rewrites.roles import merged
from toolmend.wire.chat.content import Messages, calls_in
from toolmend.wire.jsonio import as_text


def results_after_calls(messages: Messages) -> Messages:
    """Most templates show no ids, so a model can pair calls and results only by their places.

    No result moves past a reply of the model's, which keeps the start of the prompt as it was.
    """
    placed: Messages = []
    reply: Messages = []
    for is_reply, group in groupby(messages, lambda message: message.get("role") == "assistant"):
        if is_reply:
            reply = list(group)
        else:
            placed += _in_order_of_calls(reply, list(group))
            reply = []
    return placed + reply


def _in_order_of_calls(reply: Messages, following: Messages) -> Messages:
    results = [message for message in following if message.get("role") == "tool"]
    if not (reply and results):
        return reply + following
    matches = matched(calls_in(reply[-1]), results)
    unmatched = {as_text(result.get("tool_call_id")) for result, place in matches if place is None}
    # A client may have stored one reply as several messages.
    for start, message in enumerate(reply[:-1]):
        if any(as_text(call.get("id")) in unmatched for call in calls_in(message)):
            reply = [*reply[:start], merged(reply[start:])]
            matches = matched(calls_in(reply[-1]), results)
            break
    answers = {place: result for result, place in matches if place is not None}
    moved = set(map(id, answers.values()))
    others = [message for message in following if id(message) not in moved]
    return [*reply, *(answers[place] for place in sorted(answers)), *others]
