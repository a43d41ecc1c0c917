"""How the proxy's process takes memory from the system, and gives it back."""

import asyncio
import ctypes
import gc
from contextlib import suppress

_LARGE_BLOCK = 2 * 1024 * 1024
_ALLOCATIONS_PER_COLLECTION = 20_000
_TRIM_INTERVAL = 2


def tune_memory() -> None:
    """Call it once start-up is over."""
    # Once glibc has freed one large block it reuses such blocks, rather than mapping and faulting
    # in fresh pages for every copy of every large request.
    bytes(_LARGE_BLOCK)
    gc.freeze()  # what start-up made lives for good, so collections need not visit it
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)


async def keep_trimming() -> None:
    """By itself, glibc keeps every free page that lies below one in use."""
    with suppress(AttributeError, OSError, TypeError):  # any other C library
        trim = ctypes.CDLL(None).malloc_trim
        while True:
            await asyncio.sleep(_TRIM_INTERVAL)
            trim(0)
