"""See a reply's bytes as aiohttp parses them, before it buffers them and wakes a task.

For a token that only has to be passed on, that buffering and waking costs more than everything
else. aiohttp has no hook for this, so the reader's class is swapped for one that asks first. If a
later aiohttp does not allow or notice the swap, all bytes simply take the usual way.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from aiohttp import StreamReader

_takers: dict[StreamReader, Callable[[bytes], bool]] = {}


class _TappedReader(StreamReader):
    __slots__ = ()

    def feed_data(self, data: bytes, size: int = 0) -> bool:
        return not _takers[self](data) and super().feed_data(data)


@contextmanager
def tapped(reader: StreamReader, take: Callable[[bytes], bool]) -> Iterator[None]:
    """Offer each piece of the body to `take`. The reader gets only those that it declines."""
    original = type(reader)
    _takers[reader] = take
    if original is StreamReader:
        with suppress(TypeError):
            reader.__class__ = _TappedReader
    try:
        yield
    finally:
        reader.__class__ = original
        del _takers[reader]
