"""What a probe can find, other than a pass."""

from enum import StrEnum
from typing import Any

PASS, FAIL, ERROR, INCONCLUSIVE, UNSUPPORTED = (
    "pass",
    "fail",
    "error",
    "inconclusive",
    "unsupported",
)
FAILED = (FAIL, ERROR)
# Of several outcomes, the one that comes first here is reported.
BY_SEVERITY = (FAIL, ERROR, UNSUPPORTED, INCONCLUSIVE, PASS)

# The codes of the errors with which a server refuses a request for its form. The first kind may
# come of what the conversation or a tool holds; the second says the same of any request like it.
CONTENT_REFUSALS = (
    *("http", "reported", "unexplained-404", "template-refused", "past-call-refused"),
    *("content-refused", "schema-refused", "field-refused"),
)
REFUSALS = (
    *CONTENT_REFUSALS,
    "no-tool-support",
    "unknown-route",
    "stream-refused",
    "stream-options",
    "output-limit",
)


class Blame(StrEnum):
    SERVER = "server"
    MODEL = "model"
    UNCLEAR = "unclear"


class Finding(Exception):
    """Raised by a judge. `code` names the kind of fault, and selects the advice."""

    def __init__(self, status: str, code: str, reason: str, blame: Blame | None = None) -> None:
        super().__init__(reason)
        self.status = status
        self.code = code
        self.reason = reason
        self.blame = blame
        self.family: str | None = None
        self.label = ""
        self.streamed = False
        # The proxy options that make this reply pass: empty for the defaults, None if none do.
        self.cure: tuple[str, ...] | None = None
        self.refused_by: str | None = None
        self.details: dict[str, Any] = {}

    def recast(self, blame: Blame, code: str | None = None, because: str = "") -> "Finding":
        """The same finding, once a control has shown whose fault it is."""
        self.blame = blame
        self.code = code or self.code
        self.reason += f"; {because}" if because else ""
        return self


def server_fault(code: str, reason: str) -> Finding:
    return Finding(FAIL, code, reason, Blame.SERVER)


def model_fault(code: str, reason: str) -> Finding:
    return Finding(FAIL, code, reason, Blame.MODEL)


def unclear_fault(code: str, reason: str) -> Finding:
    return Finding(FAIL, code, reason, Blame.UNCLEAR)


def inconclusive(code: str, reason: str, blame: Blame | None = None) -> Finding:
    return Finding(INCONCLUSIVE, code, reason, blame)
