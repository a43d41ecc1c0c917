"""What a reply came to."""

from enum import Enum, auto

from msgspec import Struct

from toolmend.repair.verdict import CONTENT, Ending
from toolmend.reply.choice import Choice
from toolmend.wire.causes import ServerError
from toolmend.wire.events import Stop, Turn, Usage
from toolmend.wire.requests import ClientRequest


class Flow(Enum):
    """How the reply arrived."""

    WHOLE = auto()
    STREAMED = auto()
    UNENDED = auto()  # the body ended properly, but the reply in it did not
    GARBLED = auto()  # a frame could not be read
    BROKEN = auto()  # the connection failed


class Outcome(Struct, frozen=True):
    """`choice` is the first of `choices`."""

    request: ClientRequest
    choice: Choice
    flow: Flow
    error: ServerError | None
    usage: Usage | None
    choices: int
    id: str

    @property
    def size(self) -> int:
        """How many bytes judging it may have to work through."""
        choice, size = self.choice, 0
        for field in choice.fields.values():
            size += len(field.written)
        for call in choice.structured.calls if choice.structured else ():
            size += call.arguments.length
        return size

    @property
    def is_complete(self) -> bool:
        """Whether the model finished by itself, and all that it wrote has arrived."""
        is_over = self.error is None and self.choice.ending in (Ending.CLEAN, Ending.UNCERTAIN)
        return is_over and not _ends_in_mid_thought(self.choice)

    @property
    def has_failed(self) -> bool:
        """Whether something other than the model or a limit ended it."""
        end = self.choice.end
        return not self.is_complete if end is None else end.stop is Stop.ABORTED

    @property
    def is_replaceable(self) -> bool:
        """Calls that have gone out cannot be taken back."""
        choice = self.choice
        has_sent = choice.structured and any(call.has_gone_out for call in choice.structured.calls)
        return self.choices == 1 and not (has_sent or choice.has_foreign_call)

    def turn(self) -> Turn:
        """The repaired reply. One that was cut off has no calls, as agents would run them."""
        choice, end = self.choice, self.choice.end
        calls = choice.calls if self.is_complete else ()
        stop = Stop.CALLS if calls else Stop.ANSWER
        if not self.is_complete:
            stop = Stop.FILTERED if end and end.stop is Stop.FILTERED else Stop.LENGTH
        # Some servers send the same reasoning under two names.
        reasoning = next((name for name in choice.fields if name != CONTENT), "")
        return Turn(
            id=self.id,
            reasoning=choice.kept_text(reasoning),
            text=choice.kept_text(CONTENT),
            calls=calls,
            stop=stop,
            stop_sequence=end.sequence if end and stop is Stop.ANSWER else "",
            usage=self.usage,
        )


def _ends_in_mid_thought(choice: Choice) -> bool:
    """The only sign of a limit, where the server has no way to report one."""
    if choice.end is None or choice.end.is_certain or choice.verdict.calls:
        return False
    if choice.structured or choice.has_foreign_call or choice.has_other_block:
        return False
    texts = {name: field.written for name, field in choice.fields.items() if field.written}
    if answer := texts.pop(CONTENT, b"").strip():
        return answer.startswith(b"<think>") and b"</think>" not in answer
    # Models end the line before they close their thinking, and llama.cpp keeps that line's end.
    return any(not thought.endswith(b"\n") for thought in texts.values())
