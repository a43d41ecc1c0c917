"""How the proxy's process takes memory from the system, and gives it back."""

import asyncio
import ctypes
import gc
from contextlib import suppress

_LARGE_BLOCK = 2 * 1024 * 1024
_ALLOCATIONS_PER_COLLECTION = 20_000
_TRIM_INTERVAL = 2
_M_ARENA_MAX = -8  # from glibc's malloc.h
_NOT_GLIBC = (AttributeError, OSError, TypeError)


def tune_memory() -> None:
    """Call it once start-up is over."""
    # Once glibc has freed one large block it reuses such blocks, rather than mapping and faulting
    # in fresh pages for every copy of every large request.
    bytes(_LARGE_BLOCK)
    # Each thread would get a heap of its own, whose top `malloc_trim` does not give back.
    with suppress(*_NOT_GLIBC):
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)
    gc.freeze()  # what start-up made lives for good, so collections need not visit it
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)


async def keep_trimming() -> None:
    """By itself, glibc keeps every free page that lies below one in use."""
    with suppress(*_NOT_GLIBC):
        trim = ctypes.CDLL(None).malloc_trim
        while True:
            await asyncio.sleep(_TRIM_INTERVAL)
            trim(0)
