"""The turns that the pages can show: those that are open, and the latest that have ended."""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from toolmend.turn.record import TurnRecord

MOST_TURNS = 200  # that are kept once they have ended, and that are listed while they are open


class ListedTurn(NamedTuple):
    record: TurnRecord
    reply_size: Callable[[], int] = int  # the bytes so far of the reply that is arriving


class TurnList:
    def __init__(self) -> None:
        self._open: dict[TurnRecord, Callable[[], int]] = {}
        self._ended: deque[TurnRecord] = deque(maxlen=MOST_TURNS)

    @property
    def open_count(self) -> int:
        return len(self._open)

    def begin(self, record: TurnRecord, reply_size: Callable[[], int]) -> None:
        self._open[record] = reply_size

    def end(self, record: TurnRecord) -> None:
        del self._open[record]
        self._ended.append(record)

    def open_turns(self) -> list[ListedTurn]:
        """Newest first. Past the bound the oldest are given, as those may have stalled."""
        return [ListedTurn(*turn) for turn in reversed(list(self._open.items())[:MOST_TURNS])]

    def ended_turns(self) -> list[ListedTurn]:
        return newest_first([ListedTurn(record) for record in self._ended])

    def find(self, turn_id: str) -> ListedTurn | None:
        for record in (*self._open, *reversed(self._ended)):
            if record.id == turn_id:
                return ListedTurn(record, self._open.get(record, int))
        return None


def newest_first(turns: list[ListedTurn]) -> list[ListedTurn]:
    return sorted(turns, key=lambda turn: turn.record.began, reverse=True)
