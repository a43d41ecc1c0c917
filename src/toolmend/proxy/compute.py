"""The one rule for what runs on a thread."""

import asyncio
from collections.abc import Callable
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

# Work on more bytes than this goes to a thread, where it cannot stall the other streams.
_HEAVY = 24 * 1024


def is_light(weight: int) -> bool:
    return weight < _HEAVY


async def compute(weight: int, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    if is_light(weight):
        return work(*args, **kwargs)
    return await asyncio.to_thread(work, *args, **kwargs)
