"""The changes that a codec can make to its own frames and bodies."""

from collections.abc import Callable

from msgspec import Struct

from toolmend.wire.events import Place, Usage, WireCall


class CutText(Struct, frozen=True):
    place: Place
    keep: Callable[[str], str]  # gives what stays of the text there


class SetCall(Struct, frozen=True):
    """A call's piece as it should have been. None leaves the server's value."""

    place: Place
    index: int  # among the calls that the client gets
    is_first: bool
    call: Callable[[], WireCall]  # all of it so far, for frames that repeat it
    id: str
    name: str | None  # None in a later piece: it carries no name
    arguments: str | None
    has_new_arguments: bool


class DropCall(Struct, frozen=True):
    place: Place


class TidyRole(Struct, frozen=True):
    """Give the role once."""


class Finale(Struct, frozen=True, kw_only=True):
    """What to add to a choice before it ends. `place` is its End's, or None if it had none."""

    choice: int
    place: Place | None
    text: str  # more of the answer
    calls: tuple[WireCall, ...]
    earlier_calls: tuple[WireCall, ...]  # the server's own that the client has got
    late_arguments: tuple[tuple[int, str], ...]  # by index, for calls that went out without any
    ends_with_calls: bool
    is_replacement: bool  # it comes from another attempt, so this one's ending no longer holds
    sent_text: Callable[[str], str]  # what the client has got of a field


class DropEnd(Struct, frozen=True):
    """A finish reason that comes again after the first was changed."""

    place: Place


class SetUsage(Struct, frozen=True):
    place: Place | None  # None: the server's count has gone out, or never came
    usage: Usage


class DropUsage(Struct, frozen=True):
    place: Place


class DropFrame(Struct, frozen=True):
    """An error that another attempt has made up for."""


class Close(Struct, frozen=True):
    """Add the stream's closing frame, which the server left out."""


Edit = (
    CutText
    | SetCall
    | DropCall
    | TidyRole
    | Finale
    | DropEnd
    | SetUsage
    | DropUsage
    | DropFrame
    | Close
)


def needs_own_frames(edit: Edit) -> bool:
    return isinstance(edit, Close) or (isinstance(edit, Finale | SetUsage) and edit.place is None)
