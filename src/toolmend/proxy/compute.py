"""The one rule for what runs on a thread, where it cannot stall the other streams."""

import asyncio
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from msgspec import Struct

P = ParamSpec("P")
T = TypeVar("T")

# Either takes a few milliseconds at worst. A decoder written in C is that much quicker.
_MOST_TEXT = 48 * 1024
_MOST_JSON = 960 * 1024


class Workload(Struct, frozen=True, gc=False):
    """How many bytes a piece of work may have to go through."""

    text: int = 0  # in Python, as the repair engine and the rewrites do
    json: int = 0  # only to decode them

    @property
    def is_light(self) -> bool:
        return self.text < _MOST_TEXT and self.json < _MOST_JSON


# For work whose cost no size shows, such as checking a value against a client's schema.
UNKNOWN_WORKLOAD = Workload(text=_MOST_TEXT)


async def compute(size: Workload, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    if size.is_light:
        return work(*args, **kwargs)
    return await asyncio.to_thread(work, *args, **kwargs)
