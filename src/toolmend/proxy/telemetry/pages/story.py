"""One turn in plain words, from its record. The pages show it, and turns.json is a list of them."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import TypeVar

from msgspec import Struct

from toolmend.printable import printable
from toolmend.proxy.settings import Settings
from toolmend.proxy.telemetry.pages import vocabulary as words
from toolmend.proxy.telemetry.pages.advice import helping_option
from toolmend.proxy.telemetry.pages.sentences import (
    describe,
    what_the_model_did,
    what_was_repaired,
)
from toolmend.proxy.telemetry.pages.timeline import Activity, Stretch, timeline
from toolmend.proxy.telemetry.pages.vocabulary import counted, say, sentence
from toolmend.proxy.telemetry.turn_list import ListedTurn
from toolmend.redact import Redactor
from toolmend.turn import record
from toolmend.turn.record import Closing, Entry, Reason

E = TypeVar("E")
_LONGEST_TEXT = 1000
_OF_A_REPLY = (
    *(record.Began, record.Taken, record.Erred, record.Dropped),
    *(record.Repaired, record.NearMiss, record.Failed, record.Unread),
)
_CAUTIONS = (record.NotFitted, record.TextLost, record.OwnFault)
_NOTES = (
    *(record.ProbesRefused, record.Waiting, record.Mapped, record.WindowSet),
    *(record.UsageEstimated, record.Concluded),
)


class TurnState(StrEnum):
    OPEN = "open"
    ANSWERED = "answered"
    FAILED = "failed"
    LEFT = "left"


class Explained(Struct):
    name: str  # as in the log
    text: str


class TokenCounts(Struct):
    prompt: int
    cached: int  # of those
    completion: int


class AttemptStory(Struct, kw_only=True):
    number: int  # from 1
    reason: Explained
    api: str
    model: str
    streamed: bool
    rewrites: list[Explained]
    seconds: float
    status: int | None
    error: Explained | None
    failure: Explained | None
    tokens: TokenCounts | None
    calls: list[str]
    events: list[str]


class ClientStory(Struct):
    status: int | None
    attempt: int | None
    text: str


class TurnStory(Struct, kw_only=True):
    id: str
    started: str
    seconds: float
    api: str
    model: str
    state: TurnState
    summary: str
    option: str | None
    cautions: list[str]
    notes: list[str]
    probes: int
    attempts: list[AttemptStory]
    time: list[Stretch]
    client: ClientStory


@dataclass
class _Attempt:
    sent: record.Sent
    why: Entry
    sent_at: float
    ended_at: float | None = None
    entries: list[Entry] = field(default_factory=list)

    def find(self, kind: type[E]) -> E | None:
        return _last(self.entries, kind)


class Narrator:
    """Names come from clients and servers, so any text with one has keys masked and is bounded."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._redactor = Redactor(settings.keys)

    def shown(self, text: str) -> str:
        return printable(self._redactor.text(text)[:_LONGEST_TEXT])

    def describe(self, entry: Entry) -> str:
        return self.shown(describe(entry, observes=self.settings.observe))

    def story(self, turn: ListedTurn) -> TurnStory:
        timed = turn.record.entries
        entries, attempts = [entry for _, entry in timed], _attempts(timed)
        ended, chosen = _last(entries, record.Ended), _last(entries, record.Chosen)
        seconds = timed[-1][0] if ended else turn.record.seconds
        stretches = timeline(timed, seconds)
        given = _given(attempts, chosen)
        if ended:
            state, summary = self._outcome(ended, chosen, given, len(attempts))
        else:
            state, summary = TurnState.OPEN, _progress(turn, stretches[-1], attempts, chosen)
        return TurnStory(
            id=turn.record.id,
            started=turn.record.started,
            seconds=round(seconds, 4),
            api=turn.record.api,
            model=self.shown(turn.record.model),
            state=state,
            summary=self.shown(summary),
            option=self._option(entries, ended, given),
            cautions=self._each_once([e for e in entries if isinstance(e, _CAUTIONS)]),
            notes=self._each_once([e for e in entries if _is_note(e)]),
            probes=sum(isinstance(entry, record.Probed) for entry in entries),
            attempts=[self._attempt(attempt, seconds) for attempt in attempts],
            time=[Stretch(s.activity, t) for s in stretches if (t := round(s.seconds, 4))],
            client=_client(ended, chosen, given),
        )

    def _each_once(self, entries: list[Entry]) -> list[str]:
        return list(dict.fromkeys(map(self.describe, dict.fromkeys(entries))))

    def _attempt(self, attempt: _Attempt, turn_seconds: float) -> AttemptStory:
        sent, taken = attempt.sent, attempt.find(record.Taken)
        began, error = attempt.find(record.Began), attempt.find(record.Erred)
        failed, usage = attempt.find(record.Failed), taken.usage if taken else None
        told = [e for e in attempt.entries if not isinstance(e, record.Began)]
        return AttemptStory(
            number=sent.number + 1,
            reason=Explained(sent.reason, describe(attempt.why)),
            api=sent.api,
            model=self.shown(sent.model[1]),
            streamed=sent.streamed,
            rewrites=[Explained(name, say(words.REWRITES, name)) for name in sent.rewrites],
            seconds=round((attempt.ended_at or turn_seconds) - attempt.sent_at, 4),
            status=began.status if began else error.status if error else None,
            error=Explained(error.cause, describe(error)) if error else None,
            failure=Explained(failed.cause, describe(failed)) if failed else None,
            tokens=TokenCounts(usage.prompt, usage.cached, usage.completion) if usage else None,
            calls=[self.shown(name) for name in taken.calls] if taken else [],
            events=self._each_once(sorted(told, key=lambda e: not isinstance(e, record.Taken))),
        )

    def _outcome(
        self, ended: record.Ended, chosen: record.Chosen | None, given: _Attempt | None, tries: int
    ) -> tuple[TurnState, str]:
        if ended.closing is not Closing.COMPLETE or given is None:
            state = TurnState.LEFT if ended.closing is Closing.LEFT else TurnState.FAILED
            return state, describe(ended)
        if chosen and chosen.error:
            why = say(words.CAUSES, chosen.error.cause)
            known = "" if chosen.error.cause == "other" else f": {why}"
            return TurnState.FAILED, f"The proxy answered with an error of its own{known}."
        if trouble := given.find(record.Erred) or given.find(record.Failed):
            others = f", and {counted(tries - 1, 'other attempt')} did no better" * (tries > 1)
            return TurnState.FAILED, f"{describe(trouble).removesuffix('.')}{others}."
        return TurnState.ANSWERED, self._success(given)

    def _success(self, given: _Attempt) -> str:
        sent, deeds = given.sent, []
        if sent.rewrites:
            deeds.append("rewrote the request")
        if repair := given.find(record.Repaired):
            deeds.append(what_was_repaired(repair, observes=self.settings.observe))
        elif miss := given.find(record.NearMiss):
            deeds.append(f"left something like a call as text, since {say(words.RULES, miss.rule)}")
        text = what_the_model_did(given.find(record.Taken) or record.Taken())
        if sent.number:
            text += f", on attempt {sent.number + 1}, after {say(words.REASONS, sent.reason)}"
        return sentence(f"{text}; the proxy {' and '.join(deeds)}" if deeds else text)

    def _option(
        self, entries: list[Entry], ended: record.Ended | None, given: _Attempt | None
    ) -> str | None:
        if ended and ended.failure:
            return helping_option([ended.failure], self.settings)
        if given is None:
            return None
        error = given.find(record.Erred)
        if error and error.cause == "context-overflow" and _last(entries, record.WindowSet):
            return "--max-context"
        return helping_option(given.entries, self.settings)


def _last(entries: list[Entry], kind: type[E]) -> E | None:
    return next((entry for entry in reversed(entries) if isinstance(entry, kind)), None)


def _is_note(entry: Entry) -> bool:
    has_helped = isinstance(entry, record.Detoured) and bool(entry.used or entry.needed)
    return has_helped or isinstance(entry, _NOTES)


def _attempts(entries: list[tuple[float, Entry]]) -> list[_Attempt]:
    attempts: list[_Attempt] = []
    decision: Entry | None = None  # the last one to ask again, which names the failure
    for at, entry in entries:
        if isinstance(entry, record.Retried | record.Escalated):
            decision = entry
        elif isinstance(entry, record.Sent):
            is_recovery = entry.reason in (Reason.RETRY, Reason.ESCALATION)
            attempts.append(_Attempt(entry, decision if is_recovery and decision else entry, at))
        elif attempts and isinstance(entry, _OF_A_REPLY):
            attempts[-1].entries.append(entry)
            if isinstance(entry, record.Taken | record.Erred | record.Dropped):
                attempts[-1].ended_at = at
    return attempts


def _given(attempts: list[_Attempt], chosen: record.Chosen | None) -> _Attempt | None:
    """The attempt whose reply the client gets."""
    number = chosen and chosen.given
    return next((attempt for attempt in attempts if attempt.sent.number == number), None)


def _progress(
    turn: ListedTurn, now: Stretch, attempts: list[_Attempt], chosen: record.Chosen | None
) -> str:
    match now.activity:
        case Activity.CALIBRATING:
            return "Calibrating: the proxy is finding out what the server takes."
        case Activity.LOADING:
            return "Waiting for the server to load the model."
        case Activity.PROXY:
            return describe(chosen) if chosen else "The proxy is checking the reply."
        case Activity.WAITING if attempts[-1].sent.streamed:
            text = "no reply yet; the server may be reading the prompt, or busy"
        case Activity.WAITING:
            text = "no reply yet; it comes in one piece, once the model has finished"
        case Activity.WRITING:
            size = turn.reply_size()
            text = f"writing, {counted(size, 'byte')} so far" if size else "no text yet"
    number = len(attempts)
    return sentence(f"attempt {number}: {text}" if number > 1 else text)


def _client(
    ended: record.Ended | None, chosen: record.Chosen | None, given: _Attempt | None
) -> ClientStory:
    if ended is None:
        return ClientStory(None, None, "The turn is not over yet.")
    status = ended.status
    if status is None and ended.closing is Closing.COMPLETE:
        return ClientStory(None, None, "Nothing: the proxy held this error back, and asked anew.")
    if status is None:
        return ClientStory(None, None, "Nothing: the turn ended before a reply began.")
    if ended.closing is Closing.BROKEN and status >= 500:
        return ClientStory(status, None, f"HTTP {status}, with the proxy's own error.")
    if ended.closing is not Closing.COMPLETE or chosen is None or given is None:
        return ClientStory(status, None, f"HTTP {status}, and only the start of a reply.")
    if chosen.error:
        return ClientStory(status, None, f"HTTP {status}, with the proxy's own error.")
    number, what = given.sent.number + 1, "error in reply" if given.find(record.Erred) else "reply"
    text = f"HTTP {status}, with the {what} to attempt {number}."
    if chosen.recovered is not None:
        text += f" Any text of attempt {chosen.first + 1} that had already gone out came first."
    return ClientStory(status, number, text)
