"""The repairer: events in, and marks and edits out, for whole and streamed replies alike."""

from enum import Enum, auto
from functools import cached_property, partial

from toolmend.repair.reading.errors import LimitReached
from toolmend.repair.verdict import Ending, Rule
from toolmend.reply.choice import Choice
from toolmend.reply.handling import Handling, Observation
from toolmend.reply.hold import Mark, when_sent
from toolmend.reply.outcome import Flow, Outcome
from toolmend.wire.causes import ServerError, read_error
from toolmend.wire.edits import Close, DropFrame, DropUsage, Edit, SetUsage, TidyRole
from toolmend.wire.events import (
    BYTES_PER_TOKEN,
    CallPiece,
    Counted,
    End,
    Event,
    Failure,
    ForeignCall,
    Named,
    OtherBlock,
    Over,
    Restated,
    Signature,
    Stop,
    Text,
    Turn,
    Usage,
    WrongRole,
)
from toolmend.wire.requests import ClientRequest

_MOST_CHOICES = 1024


class EndStage(Enum):
    """How far the server has got with ending its reply."""

    WRITING = auto()
    COUNTED = auto()  # its usage came by itself, which happens only after the last token
    STOPPED = auto()
    OVER = auto()


class Repairer:
    """Raises LimitReached for a reply with too many choices."""

    def __init__(self, request: ClientRequest, handling: Handling, *, is_whole: bool) -> None:
        self.choices: dict[int, Choice] = {}
        self.observations: list[Observation] = []  # the caller empties it
        self.stage = EndStage.WRITING
        self.flow = Flow.WHOLE if is_whole else Flow.STREAMED
        self.is_closed = False
        self.error: ServerError | None = None
        self.usage: Usage | None = None
        self.estimate: Usage | None = None  # what the client is told in place of missing usage
        self._request = request
        self._handling = handling
        self._is_whole = is_whole
        self._total: Usage | None = None  # in place of the server's, until the client has been told
        self._id = ""
        self._is_replaced = False
        self._finales_sent: set[int] = set()

    @property
    def has_ended(self) -> bool:
        return self.error is not None or self.stage in (EndStage.STOPPED, EndStage.OVER)

    def choice(self, index: int = 0) -> Choice:
        if index not in self.choices:
            if len(self.choices) >= _MOST_CHOICES:
                raise LimitReached
            choice = Choice(index, self._request, self._handling, is_whole=self._is_whole)
            self.choices[index] = choice
            if self.error:
                choice.settle(Ending.CUT, None)
        return self.choices[index]

    def first_choice(self) -> Choice:
        return self.choice(next(iter(self.choices), 0))

    def read(self, events: list[Event]) -> list[Mark]:
        """Note one frame's events, or a whole reply's. The marks say what the frame waits for."""
        marks: list[Mark] = []
        for event in events:
            if type(event) is Text:
                choice = self.choices.get(event.choice) or self.choice(event.choice)
                marks.append(choice.read_text(event))
            else:
                marks += self._read_other(event)
        return marks

    def read_garbage(self, data: bytes) -> list[Mark]:
        """A frame that cannot be read may have carried anything, so the reply has failed."""
        for choice in self.choices.values():
            choice.message.abandon(Rule.UNREADABLE)
        self.flow = Flow.GARBLED
        return self._fail(data)

    def skip(self) -> list[Mark]:
        """The marks for an error, and for any frame after it, which is not worth reading."""
        return [self._dropped_if_replaced]

    def close(self, ending: Ending, *, must_end: bool = False) -> list[Mark]:
        """The body is over. The marks are for whatever has to be added after it."""
        self.is_closed = True
        self.first_choice()  # a reply that said nothing is judged too
        if ending is Ending.CUT:
            self.flow = Flow.BROKEN
        elif must_end and self.stage is EndStage.WRITING and self.error is None:
            self.flow, ending = Flow.UNENDED, Ending.CUT
        self._settle_all(ending)
        if self._owes_closing_frame():
            for choice in self.choices.values():
                if choice.structured and not choice.structured.mends and not self._is_replaced:
                    self.observations.append(choice.mended({"done"}))
        return [when_sent(self._closing_edits)]

    def replace(self, turn: Turn, total: Usage | None) -> None:
        """End with another attempt's calls or answer, and give `total` as the usage."""
        self.first_choice().replace(turn)
        self._total, self._is_replaced = total or self.estimate, True

    def outcome(self) -> Outcome:
        choice = self.first_choice()
        return Outcome(
            self._request, choice, self.flow, self.error, self.usage, len(self.choices), self._id
        )

    def _read_other(self, event: Event) -> list[Mark]:
        match event:
            case CallPiece():
                return self.choice(event.choice).read_piece(event)
            case Restated():
                return self.choice(event.choice).read_copy(event)
            case End():
                return self._read_end(event)
            case Counted():
                return self._read_usage(event)
            case WrongRole():
                return self._read_wrong_role(event)
            case Failure():
                return self._fail(event.data)
            case Over():
                return self._read_over()
            case ForeignCall():
                self.choice(event.choice).read_foreign_call()
            case OtherBlock():
                self.choice(event.choice).read_other_block()
            case Named():
                self._id = event.id
            case Signature():
                self.choice(event.choice).is_signed = True
        return []

    def _read_end(self, end: End) -> list[Mark]:
        choice = self.choice(end.choice)
        if self.stage is not EndStage.OVER:
            self.stage = EndStage.STOPPED
        if choice.ending is None:
            self.observations += choice.settle(_ending_of(choice, end), end)
        return [choice.end_mark(end)]

    def _read_over(self) -> list[Mark]:
        self.stage = EndStage.OVER
        # Neither output nor a finish reason is all that vLLM shows of its engine's failure.
        if not self.choices and not self._is_whole:
            self.flow = Flow.UNENDED
            self.first_choice()
        self._settle_all(Ending.CUT if self.flow is Flow.UNENDED else Ending.CLEAN)
        self._estimate_if_uncounted()
        return [when_sent(self._last_edits)]

    def _read_usage(self, counted: Counted) -> list[Mark]:
        self.usage = counted.usage
        if counted.stands_alone and self.choices and self.stage is EndStage.WRITING:
            self.stage = EndStage.COUNTED
        if self.stage is EndStage.WRITING and not self._handling.hides_usage:
            return []
        if self.stage is EndStage.STOPPED:
            self._estimate_if_uncounted()
        return [when_sent(partial(self._usage_edits, counted))]

    def _estimate_if_uncounted(self) -> None:
        """An agent that is told nothing of its conversation's size never compacts it."""
        usage, estimate_prompt = self.usage or Usage(), self._handling.estimate_prompt
        if usage.prompt:
            self._total = self._total if self._is_replaced else None
            self.estimate = None
        elif estimate_prompt and not (self.estimate or self.error or self.flow is Flow.UNENDED):
            written = usage.completion or self.outcome().size // BYTES_PER_TOKEN + 1
            self._total = self.estimate = Usage(estimate_prompt(), written)

    def _read_wrong_role(self, event: WrongRole) -> list[Mark]:
        choice = self.choice(event.choice)
        if choice.structured is None:
            return []
        if event.is_missing:
            choice.structured.mends.add("role")
        return [when_sent(lambda: [TidyRole()])]

    def _fail(self, data: bytes) -> list[Mark]:
        self.error = read_error(200, data)
        self._settle_all(Ending.CUT)
        return self.skip()

    def _settle_all(self, ending: Ending) -> None:
        for choice in self.choices.values():
            if choice.ending is None:
                self.observations += choice.settle(ending, None)

    def _owes_closing_frame(self) -> bool:
        """It would make a choice that was cut off look finished, so only good calls get one."""
        if self.stage is EndStage.OVER or self._is_whole:
            return False
        choices = self.choices.values()
        has_failed = self.error is not None or self.flow is not Flow.STREAMED
        return self._is_replaced or (
            not has_failed
            and all(choice.is_finished for choice in choices)
            and any(choice.has_good_calls for choice in choices)
        )

    # These are asked as frames go out.

    @cached_property
    def _dropped_if_replaced(self) -> Mark:
        return when_sent(lambda: [DropFrame()] if self._is_replaced else [])

    def _usage_edits(self, counted: Counted) -> list[Edit]:
        edits = self._missing_finales() if counted.stands_alone else []
        if self._handling.hides_usage:
            return [*edits, DropUsage(counted.place)]
        total, self._total = self._total, None
        return [*edits, SetUsage(counted.place, total)] if total else edits

    def _last_edits(self) -> list[Edit]:
        edits = self._missing_finales()
        total, self._total = self._total, None
        is_wanted = self._request.wants_usage or (self.usage and not self._handling.hides_usage)
        return [*edits, SetUsage(None, total)] if total and is_wanted else edits

    def _closing_edits(self) -> list[Edit]:
        edits = self._last_edits()
        return [*edits, Close()] if self._owes_closing_frame() else edits

    def _missing_finales(self) -> list[Edit]:
        """For choices that the server gave no End."""
        edits: list[Edit] = []
        for index, choice in self.choices.items():
            if choice.end is None and choice.cut == 0 and index not in self._finales_sent:
                self._finales_sent.add(index)
                edits.append(choice.finale(None))
        return edits


def _ending_of(choice: Choice, end: End) -> Ending:
    if end.stop is Stop.UNKNOWN:  # it may be a cut-off, so only what is complete counts
        has_half_a_call = choice.structured and not choice.structured.are_complete()
        return Ending.CUT if has_half_a_call else Ending.UNCERTAIN
    if end.stop not in (Stop.ANSWER, Stop.CALLS):
        return Ending.CUT
    return Ending.CLEAN if end.is_certain else Ending.UNCERTAIN
