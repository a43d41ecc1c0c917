"""What the model is told after a failed attempt.

The proxy is not the user. A note says so, states what went wrong, and urges nothing: it may follow
a result in which the user has refused a call, and must be harmless there.
"""

from collections.abc import Iterable

from toolmend.wire.chat.content import automatic_note

_LONGEST_DETAIL = 300
_LONGEST_LIST = 1200
_NO_ORDER = "This note allows nothing and asks for nothing."


def _about_a_bad_call(fault: str) -> str:
    return automatic_note(
        f"{fault}. {_NO_ORDER} Your next reply may be an answer, a question, "
        "a word that you are waiting, or corrected calls alone."
    )


# The model made no call here. If the note ends on the choices, a small one takes that for a cue,
# and makes calls after the user has refused one.
EMPTY = automatic_note(
    f"{_NO_ORDER} Your next reply takes the place of your last one, and may be an answer, "
    "a question, tool calls, or a word that you are waiting. Your last reply was empty."
)
MALFORMED = _about_a_bad_call("the tool call in your last reply was malformed, so nothing ran")
CALL_IN_PROSE = _about_a_bad_call(
    "your last reply had text between or after its tool calls, so nothing ran and there are no "
    "results. Calls run only from a reply that holds the calls and no other words"
)


def wrong_tool(allowed: Iterable[str], *, is_declared: bool) -> str:
    kind = "a tool that is not allowed now" if is_declared else "an unknown tool"
    names = ", ".join(sorted(allowed))[:_LONGEST_LIST]
    return _about_a_bad_call(
        f"your last reply named {kind}, so nothing ran. The tools are: {names}"
    )


def wrong_arguments(tool: str, problem: str) -> str:
    detail = problem[:_LONGEST_DETAIL]
    return _about_a_bad_call(
        f"the arguments for {tool} in your last reply were not valid ({detail}), so nothing ran"
    )
