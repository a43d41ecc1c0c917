"""What every part of the planner shares in one turn, and the one place where a send is recorded."""

from dataclasses import dataclass, field

from toolmend.fit.fitted import Fitted
from toolmend.reply.failures import call_names
from toolmend.turn.knowledge import Knowledge, ModelNotes
from toolmend.turn.policy import Route
from toolmend.turn.record import (
    NO_GROUNDS,
    Dropped,
    Erred,
    Grounds,
    Reason,
    Sent,
    Taken,
    TurnRecord,
    declared_among,
)
from toolmend.turn.steps import Answered, Attempt, Lost, Result, Send, Steps
from toolmend.wire.requests import ClientRequest


@dataclass(slots=True)
class TurnContext:
    request: ClientRequest
    came: Fitted  # the request as the client sent it
    route: Route
    knowledge: Knowledge
    record: TurnRecord
    attempts: list[Attempt] = field(default_factory=list)

    def send(
        self,
        route: Route,
        notes: ModelNotes,
        form: Fitted,
        reason: Reason,
        grounds: Grounds = NO_GROUNDS,
        *,
        is_live: bool = True,
    ) -> Steps[Attempt]:
        number, url = len(self.attempts), route.url(form.api)
        self.record.add(
            Sent(number, reason, notes.key, form.api, form.rewrites, form.streamed, grounds)
        )
        send = Send(number, url, form, is_live, route.is_escalation, notes.ends_streams)
        attempt = Attempt(send, (yield send))
        self.attempts.append(attempt)
        self._note(attempt.result)
        return attempt

    def _note(self, result: Result) -> None:
        if isinstance(result, Answered) and (outcome := result.outcome):
            names = call_names(outcome)
            self.record.add(
                Taken(
                    outcome.usage,
                    declared_among(names, self.request),
                    result.has_ending,
                    result.signature,
                    len(names),
                    outcome.is_complete,
                )
            )
            if outcome.error:
                self.record.add(Erred.of(outcome.error))
        elif isinstance(result, Lost):
            self.record.add(Dropped(result.kind, result.cause))
        elif isinstance(result, Answered) or result.error is None:
            self.record.add(Taken())
        else:
            self.record.add(Erred.of(result.error))
