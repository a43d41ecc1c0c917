"""The hold buffer: raw events wait here, in order, until what they carry is decided."""

import marshal
import zlib
from collections import deque
from dataclasses import dataclass
from typing import Protocol

from toolmend.repair.scanner import NEVER

_BATCH = 1024


class Gate(Protocol):
    """Something that arrives in pieces: a text, or a structured call."""

    safe: int  # pieces that end at or before this may go
    cut: int  # pieces that end after this must be rewritten


@dataclass(eq=False)
class FixedGate:
    safe: int = NEVER
    cut: int = NEVER


Mark = tuple[Gate, int, int]  # an event carries this span of this gate
Held = tuple[bytes, list[Mark]]
PASS: Mark = (FixedGate(), 0, 0)
EDIT: Mark = (FixedGate(cut=0), 0, 1)


class HoldBuffer:
    """A queue whose middle is compressed.

    An event is some 200 bytes around a token of four, so the events of a large argument would
    otherwise take fifty times its size.
    """

    def __init__(self) -> None:
        self.front: deque[Held] = deque()  # empty only if the whole queue is
        self.stored = 0  # bytes of memory, roughly
        self.peak = 0  # the most that was stored since the queue was last empty
        self._packed: list[bytes] = []
        self._back: list[Held] = []
        self._gates: dict[Gate, int] = {}

    def push(self, raw: bytes, marks: list[Mark]) -> None:
        self.stored += len(raw)
        self.peak = max(self.peak, self.stored)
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
                self.peak = 0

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
            self.front.append((raw, [(gates[number], start, end) for number, start, end in marks]))
            self.stored += len(raw)
        self.stored -= len(packed)
