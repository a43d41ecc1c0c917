"""The one rule for what runs on a thread."""

import asyncio
from collections.abc import Callable
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

# Work on more bytes than this goes to a thread, where it cannot stall the other streams.
_HEAVY = 24 * 1024


async def compute(weight: int, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    if weight < _HEAVY:
        return work(*args, **kwargs)
    return await asyncio.to_thread(work, *args, **kwargs)
