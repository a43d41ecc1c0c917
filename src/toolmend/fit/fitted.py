"""What fitting is asked for, and what it gives."""

from dataclasses import dataclass

from toolmend.wire.codec import ApiName

TRANSLATED = (ApiName.MESSAGES, ApiName.RESPONSES)  # any rewrite takes these to the Chat route


@dataclass(frozen=True, kw_only=True)
class Amendments:
    """What recovery changes in a request, whether or not the server needs it fitted."""

    prompt_tools: bool = False
    force_call: bool = False  # hold the output to a JSON schema of the calls that are allowed
    whole: bool = False  # ask for no stream
    said: str | None = None  # an assistant message at the end, before the note
    note: str | None = None  # a user message at the end
    want_usage: bool = False  # ask a Chat stream for its usage
    model: str | None = None


NO_AMENDMENTS = Amendments()


@dataclass(frozen=True, slots=True)
class Fitted:
    """One form of a request, ready to be sent."""

    api: ApiName
    body: bytes
    streamed: bool
    rewrites: tuple[str, ...] = ()
    tools_in_prompt: bool = False
    held_to_schema: bool = False
    has_own_limit: bool = False  # on its output, where the client named none
    model: str | None = None  # if not the client's


@dataclass(frozen=True)
class WindowRequest:
    """What a request asks of Ollama's own route."""

    size: int | None  # tokens; None leaves the server its default
    refuses_cut: bool  # a prompt that is too long is an error


# Reasons that the server will explain better than a log line could.
NO_CONVERSATION = "no-conversation"
NOTHING_TO_FIT = ("unreadable", NO_CONVERSATION)


class Unfittable(Exception):
    """The request can only go as it came. The message is a short name for the reason."""
