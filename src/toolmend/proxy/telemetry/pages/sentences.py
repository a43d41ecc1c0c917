"""Each entry of a turn's record, as a sentence."""

from typing import assert_never

from toolmend.proxy.telemetry.pages import vocabulary as words
from toolmend.proxy.telemetry.pages.vocabulary import counted, duration, say, sentence
from toolmend.turn import record
from toolmend.turn.record import Closing, Entry

_CLOSINGS = {
    Closing.COMPLETE: "The client got the whole reply.",
    Closing.LEFT: "The client hung up before the reply was complete.",
    Closing.BROKEN: "The connection to the server failed.",
    Closing.FAULT: "A fault in the proxy ended the turn.",
}


def describe(entry: Entry, *, observes: bool = False) -> str:
    """`observes` says that the proxy changes nothing."""
    match entry:
        case record.Sent(reason=reason):
            return sentence(say(words.REASONS, reason))
        case record.Began(status):
            return f"The server began its reply, with HTTP {status}."
        case record.Taken():
            return sentence(what_the_model_did(entry))
        case record.Erred(status, cause):
            where = "in the middle of its reply" if status == 200 else f"(HTTP {status})"
            return f"The server sent an error {where}: {say(words.CAUSES, cause)}."
        case record.Dropped(kind, cause):
            return sentence(f"{say(words.CONNECTION_FAILURES, kind)}: {cause}")
        case record.Probed(seconds):
            return f"A small request of the proxy's own took {duration(seconds)}."
        case record.ProbesRefused():
            return "The server refused even the simplest of the proxy's own small requests."
        case record.Repaired():
            return sentence(f"the proxy {what_was_repaired(entry, observes=observes)}")
        case record.NearMiss(rule=rule):
            return f"Something like a call was left as text, since {say(words.RULES, rule)}."
        case record.Failed(cause):
            return f"The reply was of no use: {say(words.FAILURES, cause)}."
        case record.Retried(cause=cause):
            return f"An earlier reply was of no use: {say(words.FAILURES, cause)}."
        case record.Escalated(cause):
            failure = say(words.FAILURES, cause)
            return f"The stronger model was asked, as an earlier reply was of no use: {failure}."
        case record.Concluded(is_recovered):
            return f"Asking again brought {'a' if is_recovered else 'no'} usable reply."
        case record.Detoured(used=used, needed=needed):
            ways = " and ".join(say(words.DETOURS, detour) for detour in (*used, *needed))
            return f"This model does better by {ways}." if ways else "The usual way was enough."
        case record.NotFitted(reason):
            why = say(words.OBSTACLES, reason)
            return f"The request could not be rewritten, since {why} ({reason})."
        case record.Unread(cause):
            return sentence(f"{say(words.UNREAD, cause)}, so the proxy could not look into it")
        case record.TextLost(caution=caution):
            return f"Much of the request did not reach the model: {caution}."
        case record.Waiting():
            return "The proxy waited for the server to load the model."
        case record.Mapped(kind, given, used):
            return f"The server has no {kind} {given}, so the proxy used {used}."
        case record.WindowSet(before, after):
            old = f" in place of {before:,}" if before else ""
            return f"Ollama was asked for a context of {after:,} tokens{old}, which reloads it."
        case record.UsageEstimated(usage):
            return (
                f"The server counted no tokens, so the client got an estimate: {usage.prompt:,} "
                f"read and {usage.completion:,} written."
            )
        case record.OwnFault(kind, places):
            return f"The proxy had a fault of its own: {kind} at {places}."
        case record.Chosen(given=number):
            return f"The client is getting the reply to attempt {number + 1}."
        case record.Ended(closing, failure=failure):
            return describe(failure) if failure else _CLOSINGS[closing]
        case _:
            assert_never(entry)


def what_the_model_did(taken: record.Taken) -> str:
    if taken.is_complete is None:
        return "the server answered, and the proxy did not read the reply"
    if not taken.is_complete:
        return "the reply was cut off before the model had finished"
    if not taken.call_count:
        return "the model answered, with no call"
    if len(taken.calls) == taken.call_count:
        return f"the model called {', '.join(taken.calls)}"
    among = f", among them {', '.join(taken.calls)}" if taken.calls else " of no offered tool"
    return f"the model made {counted(taken.call_count, 'call')}{among}"


def what_was_repaired(repair: record.Repaired, *, observes: bool) -> str:
    would = "would have " if observes else ""
    if repair.calls:
        return f"{would}turned text into {counted(repair.calls, 'real call')}"
    return f"{would}corrected the server's calls ({', '.join(repair.mends).replace('_', ' ')})"
