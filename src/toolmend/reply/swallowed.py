"""Whether the server counted far more tokens than it delivered, as when its parser eats a call.

The bound holds for any tokenizer that has a token for each byte and for pairs of letters.
"""

import re

from toolmend.repair.verdict import CONTENT
from toolmend.reply.call import StructuredCall
from toolmend.reply.outcome import Outcome

_LETTER_PAIR = re.compile(rb"[A-Za-z ][a-z]")
_KEY_END = re.compile(r'"\s*:')
# Tokens that a server's parser takes out of a healthy reply.
_AROUND_ANSWER, _AROUND_REASONING, _AROUND_CALL, _AROUND_ARGUMENT = 6, 16, 20, 10
_SHORTEST_CALL = 9
_MARGIN = 1.3
_LONGEST_ESCAPE = 12


def is_swallowed(outcome: Outcome) -> bool:
    usage, choice = outcome.usage, outcome.choice
    if usage is None or choice.has_other_block or choice.has_foreign_call:
        return False
    fields = list(choice.fields.values())
    reasoning = [field for field in fields if field.name != CONTENT]
    is_hidden = outcome.request.hides_reasoning or (choice.is_signed and not reasoning)
    if any(field.overflowed for field in fields) or (is_hidden and not usage.reasoning):
        return False
    tokens = usage.completion - usage.reasoning
    # The same reasoning may come under two names, and the server's own count of it is best.
    texts = [field for field in fields if field.name == CONTENT]
    texts += [] if usage.reasoning else sorted(reasoning, key=lambda f: len(f.written))[-1:]
    if tokens < _SHORTEST_CALL or tokens * 2 <= sum(len(field.written) for field in texts):
        return False
    explained = sum(max(_most_tokens(field.written), field.pieces) for field in texts)
    if choice.structured:
        explained += sum(map(_most_tokens_of_call, choice.structured.calls))
    unseen = _AROUND_ANSWER + (_AROUND_REASONING if reasoning or usage.reasoning else 0)
    return tokens > max(explained + unseen, explained * _MARGIN)


def _most_tokens(text: bytes | bytearray) -> int:
    return len(_LETTER_PAIR.sub(b"-", text))


def _most_tokens_of_call(call: StructuredCall) -> int:
    written = call.arguments.text()
    if call.arguments.overflowed:
        return call.arguments.length * _LONGEST_ESCAPE
    # The model may have written escapes, which the server has decoded.
    escaped = (call.name + written).encode("ascii", "backslashreplace")
    markup = _AROUND_CALL + _AROUND_ARGUMENT * len(_KEY_END.findall(written))
    return max(_most_tokens(escaped), call.pieces) + markup
