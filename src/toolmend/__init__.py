"""Checks and repairs tool calls from self-hosted language models.

The names below are the whole public API; every submodule is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = [
    "Call",
    "Options",
    "StreamRepairer",
    "TextRepair",
    "repair_reply",
    "repair_stream",
    "repair_stream_async",
    "repair_text",
]

if TYPE_CHECKING:
    from toolmend.library import (
        StreamRepairer,
        TextRepair,
        repair_reply,
        repair_stream,
        repair_stream_async,
        repair_text,
    )
    from toolmend.repair.options import Options
    from toolmend.repair.verdict import Call
else:

    def __getattr__(name: str) -> object:
        # Loaded at first use, so that the command line and the checker's workers start quickly.
        if name in __all__:
            return getattr(import_module("toolmend.library"), name)
        raise AttributeError(f"module 'toolmend' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
