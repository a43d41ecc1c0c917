"""What the model is told after a failed attempt.

The proxy is not the user. A note says so, states what went wrong, and urges nothing: it may follow
a result in which the user has refused a call, and must be harmless there.
"""

from collections.abc import Iterable

from toolmend.wire.chat.content import automatic_note

_LONGEST_DETAIL = 300
_LONGEST_LIST = 1200
_YOUR_CHOICE = (
    "This note allows nothing and asks for nothing. Your next reply takes the place of that one, "
    "and may be an answer, a question, tool calls, or a word that you are waiting."
)
_NOT_RUN = "so none of that reply's tool calls ran"


def _note(fault: str) -> str:
    return automatic_note(f"{fault}. {_YOUR_CHOICE}")


EMPTY = _note("your last reply was empty")
MALFORMED = _note(f"your last reply held a malformed tool call, {_NOT_RUN}")
CALL_IN_PROSE = _note(
    f"other text follows or separates the tool calls in your last reply, {_NOT_RUN}. "
    "Calls run only when they stand together at the end of a reply"
)


def wrong_tool(allowed: Iterable[str], *, is_declared: bool) -> str:
    kind = "a tool that is not allowed now" if is_declared else "an unknown tool"
    names = ", ".join(sorted(allowed))[:_LONGEST_LIST]
    return _note(f"your last reply named {kind}, {_NOT_RUN}. The tools are: {names}")


def wrong_arguments(tool: str, problem: str) -> str:
    detail = problem[:_LONGEST_DETAIL]
    return _note(
        f"the arguments for {tool} in your last reply were not valid ({detail}), {_NOT_RUN}"
    )
