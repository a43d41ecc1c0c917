"""Notices output that the server counted and did not deliver."""

import re

from toolmend.check.apis.reply import Reply

# No usual tokenizer needs more than a token for three letters, or for any other byte.
_SMALLEST_TOKEN = re.compile(rb" ?[A-Za-z]{1,3}|.", re.S)
# What may be counted and rightly left out: the end of the turn, and the tags around a part.
_END_TOKENS = 6
_REASONING_TAG_TOKENS = 12
_CALL_MARKUP_TOKENS = 12


def undelivered_tokens(reply: Reply) -> int:
    """How many more tokens the server counted than its reply can account for."""
    explained = _END_TOKENS + _most_tokens(reply.content)
    if reply.reasoning or reply.reasoning_tokens:
        reasoning = max(_most_tokens(reply.reasoning), reply.reasoning_tokens or 0)
        explained += _REASONING_TAG_TOKENS + reasoning
    for call in reply.calls:
        explained += _CALL_MARKUP_TOKENS + _most_tokens(call.name + call.arguments)
    return max(0, (reply.completion_tokens or 0) - explained)


def _most_tokens(text: str) -> int:
    return len(_SMALLEST_TOKEN.findall(text.encode(errors="replace")))
