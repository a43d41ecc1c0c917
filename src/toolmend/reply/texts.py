"""One text field of a choice: what was written in it, and what the client gets of it."""

from functools import partial

from toolmend.repair.message import Message
from toolmend.repair.plan import NEVER
from toolmend.reply.hold import Mark
from toolmend.wire.edits import CutText, Edit
from toolmend.wire.events import Place, Restated


def as_bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


def from_bytes(data: bytes | bytearray) -> str:
    return data.decode("utf-8", "surrogatepass")


class FieldText:
    """A gate whose pieces are measured in characters."""

    def __init__(self, name: str, message: Message, most: int) -> None:
        self.name = name
        self.scanner = message.add_scanner(name)
        self.cut = NEVER
        self.written = bytearray()  # up to `most` characters
        self.pieces = 0
        self._message = message
        self._most = most
        self._restated = 0  # bytes that have been repeated after their deltas
        self._trims = self._is_dropped = False

    @property
    def safe(self) -> int:
        return self.scanner.safe

    @property
    def overflowed(self) -> bool:
        return self.scanner.length > self._most

    def add(self, text: str, pieces: int = 1) -> None:
        self._message.feed(self.name, text)
        self.pieces += pieces
        if self.scanner.length <= self._most:
            self.written += as_bytes(text)

    def restate(self, copy: Restated) -> list[Mark] | None:
        """Marks for a copy of the text, or None if it is another text.

        What the copy has beyond the deltas is new text: vLLM shows some calls only there.
        """
        given = as_bytes("".join(text for text, _ in copy.parts))
        if self.overflowed:
            return None
        known = self.written if copy.is_all else self.written[self._restated :]
        if copy.is_all or not self.written.endswith(given):
            if not given.startswith(known):
                return None
            self.add(from_bytes(given[len(known) :]), pieces=0)
        self._restated = len(self.written)
        marks: list[Mark] = []
        end = self.scanner.length
        for text, place in reversed(copy.parts):
            marks.append((self, end - len(text), end, place))
            end -= len(text)
        return marks

    def take_cut(self, *, trims: bool) -> None:
        """Cut what the scanner has marked. `trims` also takes the space before it."""
        self.cut, self._trims = self.scanner.cuts.first, trims

    def drop(self) -> None:
        self.cut, self._is_dropped = 0, True

    def kept(self) -> str:
        return self.kept_from(from_bytes(self.written), start=0)

    def kept_from(self, text: str, start: int) -> str:
        if start + len(text) <= self.cut:
            return text
        kept = "" if self._is_dropped else self.scanner.cuts.kept(text, start)
        return kept.rstrip() if self._trims and kept != text else kept

    def edits(self, start: int, place: Place, /) -> list[Edit]:
        return [CutText(place, partial(self.kept_from, start=start))]
