"""The rules for one choice of a reply: its texts and its calls, judged together."""

from dataclasses import replace

from toolmend.repair.message import Message
from toolmend.repair.plan import NEVER
from toolmend.repair.request import Request
from toolmend.repair.thinking import without_thinking
from toolmend.repair.verdict import (
    CONTENT,
    PLAIN_TEXT,
    STRUCTURED,
    Ending,
    Rule,
    Verdict,
    is_lead_in,
)
from toolmend.reply.arguments import without_halves
from toolmend.reply.as_case import recorded_calls, recorded_texts
from toolmend.reply.calls import StructuredCalls
from toolmend.reply.handling import Handling, Observation
from toolmend.reply.hold import Mark
from toolmend.reply.texts import FieldText, from_bytes
from toolmend.wire.edits import DropEnd, Edit, Finale
from toolmend.wire.events import CallPiece, End, Place, Restated, Stop, Text, Turn, WireCall


class Choice:
    """Also the gate of its own End events, which are numbered from 0."""

    safe = NEVER

    def __init__(self, index: int, request: Request, handling: Handling, *, is_whole: bool) -> None:
        self.cut = NEVER
        self.index = index
        self.message = Message(request, handling.options)
        self.fields: dict[str, FieldText] = {}
        self.structured: StructuredCalls | None = None
        self.verdict = PLAIN_TEXT
        self.ending: Ending | None = None  # known once it is settled
        self.end: End | None = None
        self.is_signed = False
        self.has_foreign_call = False  # or one that is not followed, as mending is off
        self.has_other_block = False
        self._request = request
        self._handling = handling
        self._is_whole = is_whole
        self._ends = 0
        self._pieces: list[CallPiece] = []  # for a capture
        self._ends_with_other_block = False
        self._added = Turn()  # its stop is CALLS if the server's reason must become that
        self._added_size = 0
        self._is_replaced = False

    @property
    def held_size(self) -> int:
        """How many characters settling it, or writing its calls, may have to work through."""
        size = self._added_size
        if self.structured and self._handling.options.fix_arguments:
            size += self.structured.length
        for field in self.fields.values():
            size += max(field.scanner.length - field.scanner.safe, 0)
        return size

    @property
    def calls(self) -> tuple[WireCall, ...]:
        """All that the client gets."""
        return (self.structured.wire_calls() if self.structured else ()) + self._added.calls

    @property
    def is_finished(self) -> bool:
        """Whether the client gets a reason for its end, from the server or from here."""
        return self.end is not None or self._added.stop is Stop.CALLS or self._is_replaced

    @property
    def has_good_calls(self) -> bool:
        if self.ending is Ending.CUT or self.has_foreign_call:
            return False
        return bool(self._added.calls or (self.structured and self.structured.are_complete()))

    @property
    def may_be_example(self) -> bool:
        """Whether a call to an unknown tool ends a whole answer, which needs it to make sense."""
        verdict = self.verdict
        if verdict.rule is not Rule.UNDECLARED or verdict.field != CONTENT:
            return False
        return not is_lead_in(without_thinking(self.kept_text(CONTENT)[: verdict.start]))

    def field(self, name: str) -> FieldText:
        if name not in self.fields:
            self.fields[name] = FieldText(name, self.message, self._handling.options.max_held)
        return self.fields[name]

    def kept_text(self, name: str) -> str:
        return self.fields[name].kept() if name in self.fields else ""

    def read_text(self, event: Text) -> Mark:
        field = self.fields.get(event.field) or self.field(event.field)
        field.add(event.text)
        self._ends_with_other_block = False
        if self.structured:
            self.structured.release_placeholder()
        end = field.scanner.length
        return field, end - len(event.text), end, event.place

    def read_copy(self, event: Restated) -> list[Mark]:
        marks = self.field(event.field).restate(event)
        if marks is None and event.field == CONTENT:
            self.message.abandon(Rule.UNREADABLE)
        elif marks is None:
            self.message.abandon_reasoning(Rule.UNREADABLE)
        return marks or []

    def read_piece(self, piece: CallPiece) -> list[Mark]:
        """Structured calls win: the text beside them is not repaired."""
        options = self._handling.options
        if self.ending is not None or STRUCTURED not in options.repair:
            self.read_foreign_call()
            return []
        if self.structured is None:
            self.message.abandon(Rule.STRUCTURED)
            self.structured = StructuredCalls(self._request, options, holds_all=self._is_whole)
        if self._handling.records:
            self._pieces.append(piece)
        return [self.structured.read(piece)]

    def read_foreign_call(self) -> None:
        self.message.abandon(Rule.STRUCTURED)
        self.has_foreign_call = True

    def read_other_block(self) -> None:
        """A run before it does not end the message."""
        self.has_other_block = self._ends_with_other_block = True
        if any(field.scanner.in_run for field in self.fields.values()):
            self.message.abandon(Rule.NOT_AT_END)

    def end_mark(self, end: End) -> Mark:
        self._ends += 1
        return self, self._ends - 1, self._ends, end.place

    def settle(self, ending: Ending, end: End | None) -> list[Observation]:
        """Judge the choice, which has ended."""
        if end and end.stop in (Stop.ANSWER, Stop.LENGTH) and self._ends_at_result:
            ending = Ending.CLEAN  # whatever limit the server met, it was in text that is dropped
        self.ending, self.end = ending, end
        if self._ends_with_other_block:
            self.message.abandon(Rule.NOT_AT_END)
        observations = self._settle_texts(ending)
        if self.structured:
            observations += self._settle_calls(self.structured, ending)
        return observations

    def replace(self, turn: Turn) -> None:
        """End with another attempt's calls or answer. Text that was sent stays."""
        if self.structured:
            self.structured.drop_all()
        if self.verdict.start is not None and not (self.verdict.calls or self.may_be_example):
            for name in self.fields:
                if (name == CONTENT) == (self.verdict.field == CONTENT):
                    self.message.cut_from(name, self.verdict.start)
            self._cut_texts()
        answer = "" if turn.calls else _continuation(self.kept_text(CONTENT), turn.text)
        self._add(Turn(text=answer, calls=turn.calls, stop=turn.stop))
        self._is_replaced = True

    def edits(self, number: int, place: Place, /) -> list[Edit]:
        if number > 0:
            return [DropEnd(place)] if self._added.stop is Stop.CALLS else []
        return [self.finale(place)]

    def finale(self, place: Place | None) -> Finale:
        earlier = self.structured.calls if self.structured else []
        return Finale(
            choice=self.index,
            place=place,
            text=self._added.text,
            calls=self._added.calls,
            earlier_calls=tuple(call.to_wire() for call in earlier),
            late_arguments=tuple((c.index, c.late_arguments) for c in earlier if c.late_arguments),
            ends_with_calls=self._added.stop is Stop.CALLS or bool(earlier and self._says_calls),
            is_replacement=self._is_replaced,
            sent_text=self.kept_text,
        )

    def mended(self, mends: set[str]) -> Observation:
        verdict = Verdict(family=STRUCTURED, mends=tuple(sorted(mends)))
        if not self._handling.records:
            return Observation(verdict)
        return Observation(verdict, recorded_calls(self._pieces, self.end, mends, self._is_whole))

    @property
    def _says_calls(self) -> bool:
        return self.end is not None and self.end.stop is Stop.CALLS

    @property
    def _ends_at_result(self) -> bool:
        return CONTENT in self.fields and self.fields[CONTENT].scanner.cuts.reply_end < NEVER

    def _add(self, added: Turn) -> None:
        self._added, self._added_size, self.cut = added, added.size, 0

    def _settle_texts(self, ending: Ending) -> list[Observation]:
        verdict = self.message.settle(ending)
        arguments = [without_halves(call.arguments_json) for call in verdict.calls]
        if None in arguments:
            verdict = replace(verdict, calls=(), rule=Rule.MALFORMED)
            self.fields[verdict.field].scanner.cuts.set_calls([])
        self.verdict = verdict
        if verdict.calls:
            pairs = zip(verdict.calls, arguments, strict=True)
            calls = tuple(WireCall(call.id, call.name, text or "") for call, text in pairs)
            self._add(Turn(calls=calls, stop=Stop.CALLS))
            self._cut_texts()
            self._drop_lead_in()
        elif self._ends_at_result:
            self._cut_texts()
        elif not verdict.rule:
            return []
        records = self._handling.records
        return [Observation(verdict, recorded_texts(self.fields, ending) if records else None)]

    def _cut_texts(self) -> None:
        for name, field in self.fields.items():
            if name == CONTENT or not self.is_signed:
                field.take_cut(trims=self._is_whole)

    def _drop_lead_in(self) -> None:
        """A well-formed message that only calls has no text. In a stream it has gone out."""
        if not (self._is_whole and CONTENT in self.fields):
            return
        text = self.kept_text(CONTENT)
        is_lead = self.verdict.field != CONTENT or not self._has_prose_after_call()
        may_drop = is_lead and is_lead_in(text) and not self._handling.options.keep_lead
        if may_drop or not text.strip():
            self.fields[CONTENT].drop()

    def _has_prose_after_call(self) -> bool:
        field, start = self.fields[CONTENT], self.verdict.start or 0
        return bool(field.kept_from(from_bytes(field.written)[start:], start).strip())

    def _settle_calls(self, structured: StructuredCalls, ending: Ending) -> list[Observation]:
        structured.finish(cut_off=ending is Ending.CUT, announced=self.end is not None)
        if not self._says_calls and self.has_good_calls:
            structured.mends.add("finish_reason")
            self._add(Turn(stop=Stop.CALLS))
        elif "arguments" in structured.mends:
            self.cut = 0
        return [self.mended(structured.mends)] if structured.mends else []


def _continuation(sent: str, answer: str) -> str:
    """What to add to the text that was sent, so that it ends in the answer and repeats nothing."""
    start, answer = sent.strip(), answer.lstrip()
    if not answer.startswith(start):
        return f"\n\n{answer}"
    rest = answer[len(start) :]
    return rest.lstrip() if sent[-1:].isspace() else rest
