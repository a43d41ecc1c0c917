"""What the Messages and Responses streams share: one message, in events that name their type."""

from abc import abstractmethod

from toolmend.apis.findings import findings_of
from toolmend.apis.hold import EDIT, Mark
from toolmend.apis.stream import ReplyStream
from toolmend.repair.message import Message
from toolmend.repair.options import Options
from toolmend.repair.request import Request
from toolmend.repair.verdict import Call, Ending, Rule
from toolmend.wire.jsonio import Object, Unreadable, as_text, dumps, loads
from toolmend.wire.sse import format_event


class SingleMessageStream(ReplyStream):
    def __init__(self, request: Request, options: Options, *, record: bool = False) -> None:
        super().__init__(request, options, record=record)
        self._message = Message(request, options, record=record)
        self._calls: tuple[Call, ...] = ()  # repaired, and still to send

    @abstractmethod
    def _read_event(self, kind: str, event: Object) -> list[Mark]: ...

    def _read(self, data: bytes) -> list[Mark]:
        event = loads(data)
        if not isinstance(event, dict):
            raise Unreadable
        if event.get("type") == "error" or event.get("error"):
            return self._end(Ending.CUT)
        return self._read_event(as_text(event.get("type")), event)

    def _end(self, ending: Ending) -> list[Mark]:
        if self._message.ending is None:
            verdict = self._message.settle(ending)
            self.findings += findings_of(self._message, verdict)
            self._calls = verdict.calls
        return [EDIT] if self._calls else []

    def _lose_track(self) -> None:
        self._message.abandon(Rule.UNREADABLE)

    def _interrupt(self) -> None:
        """Something other than text came, so a run before it does not end the message."""
        if any(scanner.in_run for scanner in self._message.scanners.values()):
            self._message.abandon(Rule.NOT_AT_END)

    def _format(self, event: Object) -> bytes:
        kind = as_text(event.get("type"))
        return format_event(dumps(event), kind.encode() if kind.isprintable() else b"")
