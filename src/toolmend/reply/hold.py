"""The hold buffer: raw frames wait here, in order, until what they carry is decided."""

import marshal
import zlib
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from toolmend.repair.plan import NEVER
from toolmend.wire.edits import Edit
from toolmend.wire.events import Place

_BATCH = 1024


class Gate(Protocol):
    """Something that frames carry in pieces, such as a text or a call, and that decides on them."""

    @property
    def safe(self) -> int:
        """Pieces that end at or before this may go."""

    @property
    def cut(self) -> int:
        """Pieces that end after this may need edits."""

    def edits(self, start: int, place: Place, /) -> list[Edit]:
        """Asked once for a piece, as its frame goes out."""


@dataclass(eq=False, slots=True)
class _OpenGate:
    ask: Callable[[], list[Edit]]
    safe: int = NEVER
    cut: int = 0

    def edits(self, start: int, place: Place, /) -> list[Edit]:
        return self.ask()


Mark = tuple[Gate, int, int, Place]  # a frame carries this span of this gate, at this place
Held = tuple[bytes, list[Mark]]


def when_sent(ask: Callable[[], list[Edit]]) -> Mark:
    """A mark that holds nothing back, and asks for its frame's edits as that goes out."""
    return _OpenGate(ask), 0, 1, ()


def edits_for(marks: list[Mark]) -> list[Edit]:
    edits: list[Edit] = []
    for gate, start, end, place in marks:
        if end > gate.cut:
            edits += gate.edits(start, place)
    return edits


class HoldBuffer:
    """A queue whose middle is compressed.

    A frame is some 200 bytes around a token of four, so the frames of a large argument would
    otherwise take fifty times its size.
    """

    def __init__(self) -> None:
        self.front: deque[Held] = deque()  # empty only if the whole queue is
        self.stored = 0  # bytes of memory, roughly
        self.largest = 0  # frame, since the queue was last empty
        self._packed: list[bytes] = []
        self._back: list[Held] = []
        self._gates: dict[Gate, int] = {}

    def push(self, raw: bytes, marks: list[Mark]) -> None:
        self.stored += len(raw)
        self.largest = max(self.largest, len(raw))
        if not (self._back or self._packed) and len(self.front) < _BATCH:
            self.front.append((raw, marks))
            return
        self._back.append((raw, marks))
        if len(self._back) == _BATCH:
            self._pack()

    def pop(self) -> None:
        self.stored -= len(self.front.popleft()[0])
        if not self.front:
            if self._packed:
                self._unpack()
            elif self._back:
                self.front.extend(self._back)
                self._back = []
            else:
                self.largest = 0

    def _pack(self) -> None:
        numbers = self._gates
        rows = [
            (raw, [(numbers.setdefault(gate, len(numbers)), *span) for gate, *span in marks])
            for raw, marks in self._back
        ]
        self._packed.append(zlib.compress(marshal.dumps(rows), 1))
        self.stored += len(self._packed[-1]) - sum(len(raw) for raw, _ in self._back)
        self._back = []

    def _unpack(self) -> None:
        packed, gates = self._packed.pop(0), list(self._gates)
        for raw, marks in marshal.loads(zlib.decompress(packed)):
            self.front.append(
                (raw, [(gates[n], start, end, place) for n, start, end, place in marks])
            )
            self.stored += len(raw)
        self.stored -= len(packed)
