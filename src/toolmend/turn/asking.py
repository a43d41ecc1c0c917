"""Gets one answer from one server.

`Fitting` deals with errors about a request's form. Under `--fit always` this deals with the others
that have a cure: a model that is loading, a near miss in the address, and Ollama's window.
"""

from dataclasses import replace

from toolmend.fit.fitted import Amendments
from toolmend.turn.context import TurnContext
from toolmend.turn.destination import Destination
from toolmend.turn.fitting import Fitting
from toolmend.turn.knowledge import ModelNotes
from toolmend.turn.policy import FitMode, FitPolicy, Route
from toolmend.turn.record import Reason
from toolmend.turn.server.near_misses import NearMisses
from toolmend.turn.steps import Attempt, Steps
from toolmend.wire.causes import Cause

_MOST_CHANGES = 12  # of the address and the window, in one turn


class Asker:
    """For one turn and one server."""

    def __init__(self, turn: TurnContext, route: Route, policy: FitPolicy, model: str) -> None:
        self._turn = turn
        self._model = model
        self._misses = NearMisses(turn, route, model) if policy.mode is FitMode.ALWAYS else None
        if self._misses:
            route, self._model = self._misses.route, self._misses.model
        self._to = Destination.of(turn, route, policy, self._model)
        self._fitting = Fitting(turn, self._to)

    @property
    def notes(self) -> ModelNotes:
        return self._to.notes

    @property
    def obstacle(self) -> str:
        """Why the request could only go as it came, if that is so."""
        return self._fitting.obstacle

    @property
    def candidates(self) -> list[str]:
        """The models that the request's name could mean, if there are several."""
        return self._misses.candidates if self._misses else []

    def ask(self, amendments: Amendments, reason: Reason) -> Steps[Attempt]:
        is_live, missed, changes = reason is Reason.FIRST, list[Attempt](), 0
        while True:
            if self._model != self._turn.request.model:
                amendments = replace(amendments, model=self._model)
            elif amendments.model:
                amendments = replace(amendments, model=None)
            attempt = yield from self._fitting.ask(amendments, reason, is_live=is_live)
            if self._misses is None or changes == _MOST_CHANGES:
                return attempt
            if (next_reason := (yield from self._cure(attempt, self._misses))) is None:
                return _first_alike(missed, attempt)
            reason = next_reason
            changes += 0 if reason is Reason.LOADED else 1
            missed += [attempt] if reason is Reason.ADDRESS else []

    def _cure(self, attempt: Attempt, misses: NearMisses) -> Steps[Reason | None]:
        to = self._to
        assert to.loading and to.window
        if (yield from to.loading.wait_out(attempt.error)):
            to.notes.doubt()
            self._fitting = Fitting(self._turn, to)
            return Reason.LOADED
        if (yield from to.window.needs_another(attempt)):
            return Reason.WINDOW
        # Such a request cannot move to another API, so a missing route need not be a wrong path.
        is_usual_path = to.route.path == to.route.api.path
        if self.obstacle and is_usual_path and _cause(attempt) is Cause.UNKNOWN_ROUTE:
            return None
        if not (yield from misses.try_another(attempt)):
            return None
        self._model = misses.model
        self._to = Destination.of(self._turn, misses.route, to.policy, self._model, to.loading)
        self._fitting = Fitting(self._turn, self._to)
        return Reason.ADDRESS


def _first_alike(missed: list[Attempt], last: Attempt) -> Attempt:
    """If the other addresses miss too, the client gets the error for its own."""
    if (cause := _cause(last)) in (Cause.UNKNOWN_ROUTE, Cause.MODEL_MISSING):
        return next((each for each in missed if _cause(each) is cause), last)
    return last


def _cause(attempt: Attempt) -> Cause | None:
    return attempt.error.cause if attempt.error else None
