"""The option that would help a turn that did not go well."""

from collections.abc import Iterable

from toolmend.proxy.settings import Settings
from toolmend.repair.verdict import FAILURES
from toolmend.turn import record
from toolmend.turn.record import Entry
from toolmend.wire.causes import NEVER_RESENT, Cause

_REFUSALS = set(Cause) - NEVER_RESENT - {Cause.PARSER_FAILED, Cause.OTHER}
_CURED_BY_FIT_ALWAYS = (Cause.UNKNOWN_ROUTE, Cause.LOADING)


def helping_option(entries: Iterable[Entry], settings: Settings) -> str | None:
    """`entries` are of what the client got, the most telling first."""
    if settings.observe:  # with it, no option changes a reply
        return None
    return next(filter(None, (_option_for(entry, settings) for entry in entries)), None)


def _option_for(entry: Entry, settings: Settings) -> str | None:
    match entry:
        case record.NearMiss(rule=rule, option=None) if rule in FAILURES and not settings.recovers:
            return "--retries"
        case record.NearMiss(option=option):
            return option
        case record.Erred(cause=Cause.AUTHENTICATION):
            return "--upstream-key-env"
        case record.Erred(cause=cause) if cause in _REFUSALS and not settings.fits:
            return "--fit refused"
        case record.Erred(cause=cause) if cause in _CURED_BY_FIT_ALWAYS:
            return None if settings.fit == "always" else "--fit always"
        case record.Erred(cause=Cause.PARSER_FAILED) | record.Failed():
            if not settings.recovers:
                return "--retries"
            return None if settings.escalates else "--escalate-model"
        case record.Dropped(kind="timeout"):
            return "--timeout"
    return None
