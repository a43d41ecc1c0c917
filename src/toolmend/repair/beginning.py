"""Whether a text that a server's parser gave up on was the start of a call."""

from dataclasses import replace

from toolmend.repair.message import Message
from toolmend.repair.options import Options
from toolmend.repair.request import Request
from toolmend.repair.verdict import CONTENT, FAILURES, Ending, Rule

# A call to a tool that the request lacks may be an example for some other program.
_OF_A_CALL = FAILURES - {Rule.UNDECLARED} | {Rule.PARALLEL, Rule.NOT_CHOSEN}


def begins_call(text: str, request: Request) -> bool:
    """Whether the grammars find a call in the model's text, be it whole, broken or cut short.

    A mention of markup or of a tool is none, and nor is a quotation, a definition, a placeholder,
    or a call that the model goes on to ask about.
    """
    message = Message(replace(request, recovering=True), Options())
    message.feed(CONTENT, text)
    verdict = message.settle(Ending.CLEAN)
    shows_call = bool(verdict.calls) or verdict.call_in_prose or verdict.rule in _OF_A_CALL
    return shows_call and not verdict.ends_in_question
