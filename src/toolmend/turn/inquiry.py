"""Puts the questions of `servers` to a server, as steps of a turn."""

from typing import TypeVar

from toolmend.servers.questions import Question
from toolmend.turn.policy import Route
from toolmend.turn.steps import Lost, ProbeReply, SendProbe, Steps, work
from toolmend.wire.jsonio import Unreadable, dumps, loads

T = TypeVar("T")

_PATIENCE = 10  # seconds, for a page that loads no model
_CLEAR_STATUSES = (200, 404, 405, 501)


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
            reply: ProbeReply | Lost = yield SendProbe(
                self._route.beside(wanted.path),
                None if wanted.body is None else dumps(wanted.body),
                self._route.is_escalation,
                None if wanted.may_load else _PATIENCE,
            )
            self.has_failed |= isinstance(reply, Lost) or reply.status not in _CLEAR_STATUSES
            page = (
                None
                if isinstance(reply, Lost)
                else (yield from work(len(reply.body), _page, reply))
            )


def _page(reply: ProbeReply) -> object:
    try:
        return loads(reply.body) if reply.status == 200 else None
    except Unreadable:
        return None
