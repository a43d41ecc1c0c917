"""What the engine is allowed to do."""

from dataclasses import dataclass
from enum import Enum

KINDS = ("text", "unmarked", "reasoning", "structured")
MIB = 1024 * 1024
# Parsers recurse once or twice a level, and Python's stack has room for about 1,000 frames.
DEEPEST_LIMIT = 250


class HelpingOption(Enum):
    """The command-line options that a near miss may point to."""

    UNDECLARED = "--repair-undeclared"
    ANYWHERE = "--repair-anywhere"
    KINDS = "--repair"
    MAX_HELD = "--max-held"
    MAX_DEPTH = "--max-depth"


@dataclass(frozen=True, kw_only=True)
class Options:
    """The proxy's repair options, under the same names.

    Raises ValueError for an unknown kind in `repair` or a limit that is out of range.
    """

    keep_lead: bool = False
    repair_undeclared: bool = False
    repair_anywhere: bool = False
    fix_arguments: bool = False
    repair: frozenset[str] = frozenset(KINDS)
    max_held: int = 16 * MIB
    max_depth: int = 200

    def __post_init__(self) -> None:
        if unknown := sorted(set(self.repair) - set(KINDS)):
            raise ValueError(f"unknown kind {unknown[0]!r}; choose from {', '.join(KINDS)}")
        if self.max_held < 1:
            raise ValueError("max_held must be at least 1")
        if not 1 <= self.max_depth <= DEEPEST_LIMIT:
            raise ValueError(f"max_depth must be between 1 and {DEEPEST_LIMIT}")
