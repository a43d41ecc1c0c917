"""Puts the questions of `servers` to a server, as steps of a turn."""

from typing import TypeVar

from toolmend.servers.questions import PageRequest, Question
from toolmend.turn.policy import Route
from toolmend.turn.steps import Lost, ProbeReply, SendProbe, Steps, work
from toolmend.wire.causes import Cause, read_error
from toolmend.wire.jsonio import decoded_or_none, dumps

T = TypeVar("T")

_PATIENCE = 10  # seconds, for a page that loads no model
_OF_NO_SUCH_PAGE = (Cause.UNKNOWN_ROUTE, Cause.UNSUPPORTED_FIELD)


class Inquiry:
    def __init__(self, route: Route) -> None:
        self.has_failed = False  # for a reason that may pass, so the answer must not be kept
        self._route = route

    def ask(self, question: Question[T]) -> Steps[T]:
        page = None
        while True:
            try:
                wanted = question.send(page)
            except StopIteration as end:
                answer: T = end.value
                return answer
            # After one failure nothing more is asked, so that a silent server costs one wait.
            page = None if self.has_failed else (yield from self._fetch(wanted))

    def _fetch(self, wanted: PageRequest) -> Steps[object]:
        reply: ProbeReply | Lost = yield SendProbe(
            self._route.beside(wanted.path),
            None if wanted.body is None else dumps(wanted.body),
            self._route.is_escalation,
            None if wanted.may_load else _PATIENCE,
        )
        if isinstance(reply, ProbeReply) and reply.status == 200:
            return (yield from work(len(reply.body), decoded_or_none, reply.body))
        self.has_failed = isinstance(reply, Lost) or not _is_lasting(reply)
        return None


def _is_lasting(reply: ProbeReply) -> bool:
    """Any other error may be this client's own, such as a wrong key's, or may pass."""
    return reply.status == 404 or read_error(reply.status, reply.body).cause in _OF_NO_SUCH_PAGE
