"""The engine's one answer about a message."""

from dataclasses import dataclass
from enum import Enum, StrEnum, auto
from typing import Any

from toolmend.repair.reading.literals import dump_json

CONTENT = "content"
STRUCTURED = "structured"
LONGEST_LEAD_IN = 200


class Ending(Enum):
    """How a message ended."""

    CLEAN = auto()
    UNCERTAIN = auto()  # a cut-off could not be told from an ending
    CUT = auto()


class Rule(StrEnum):
    """Why text that shows call markup was left alone."""

    NO_TOOLS = "no-tools"
    CHOICE_NONE = "choice-none"
    UNDECLARED = "undeclared"
    NOT_CHOSEN = "not-chosen"
    PARALLEL = "parallel"
    NOT_AT_END = "not-at-end"
    EARLIER_CALL = "earlier-call"
    QUOTED = "quoted"
    ECHO = "echo"
    INVENTED = "invented"
    WEAK_EVIDENCE = "weak-evidence"
    WRONG_KEYS = "wrong-keys"
    JSON_FORMAT = "json-format"
    TRUNCATED = "truncated"
    INCOMPLETE = "incomplete"
    MALFORMED = "malformed"
    ANSWERED = "answered"
    SIGNED = "signed"  # no longer given; the name stays for logs and captures that hold it
    STRUCTURED = "structured"
    DISABLED = "disabled"
    LIMIT = "limit"
    UNREADABLE = "unreadable"


# Refusals that the model could put right if it were asked again.
FAILURES = frozenset({Rule.UNDECLARED, Rule.MALFORMED, Rule.INCOMPLETE, Rule.WRONG_KEYS})


@dataclass(frozen=True)
class Call:
    """One tool call."""

    id: str
    name: str
    arguments: dict[str, Any]

    @property
    def arguments_json(self) -> str:
        """The arguments as JSON text, with every number as exact as the model wrote it."""
        return dump_json(self.arguments)


@dataclass(frozen=True, kw_only=True)
class Verdict:
    """A repair has `calls` or `mends`, a near miss has `rule`, and plain text has none of them."""

    family: str | None = None
    calls: tuple[Call, ...] = ()
    mends: tuple[str, ...] = ()  # faults put right in calls that the server structured
    rule: Rule | None = None
    option: str | None = None  # the option that would change a near miss
    field: str = CONTENT
    start: int | None = None  # where the calls begin, or held markup that may be asked for again
    held_calls: tuple[Call, ...] = ()  # of a call in prose or a failed attempt: read, not delivered
    named_tools: tuple[str | None, ...] = ()  # by a failed attempt; None for an unknown one
    ends_in_question: bool = False  # the answer does, so the model is waiting for the user
    unknown_values: frozenset[str] = frozenset()  # of a failed attempt's calls to unknown tools

    @property
    def repaired(self) -> bool:
        return bool(self.calls or self.mends)

    @property
    def failed_attempt(self) -> bool:
        """The message ends in a call that the model got wrong."""
        return self.rule in FAILURES and self.start is not None

    @property
    def call_in_prose(self) -> bool:
        """Prose follows or separates calls that are otherwise good, and they were held back."""
        return self.rule in (Rule.NOT_AT_END, Rule.EARLIER_CALL) and self.start is not None


PLAIN_TEXT = Verdict()


def is_lead_in(lead: str) -> bool:
    """Whether a lead only announces the call, so that a whole reply can do without it."""
    lead = lead.strip()
    return len(lead) <= LONGEST_LEAD_IN and "\n" not in lead
