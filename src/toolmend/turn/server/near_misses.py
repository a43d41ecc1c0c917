"""Finds the path or the model that a client means, once the server has said that it lacks it."""

from msgspec.structs import replace

from toolmend.servers.models import meant_by, model_names
from toolmend.turn.context import TurnContext
from toolmend.turn.knowledge import MOST_MODELS, remember
from toolmend.turn.policy import Route
from toolmend.turn.record import LONGEST_NAME, Mapped
from toolmend.turn.server.inquiry import Inquiry
from toolmend.turn.server.notes import Correction
from toolmend.turn.steps import Attempt, Steps
from toolmend.turn.trust import Trust
from toolmend.urls import other_spellings
from toolmend.wire.causes import Cause

PATH, MODEL = "path", "model"
_KINDS = {Cause.UNKNOWN_ROUTE: PATH, Cause.MODEL_MISSING: MODEL}
_MOST_LISTED = 20


class NearMisses:
    """For one turn. `route` and `model` are what its next request goes with."""

    def __init__(self, turn: TurnContext, route: Route, model: str) -> None:
        self.candidates: list[str] = []  # models that the name could mean, if there are several
        self._turn = turn
        self._given_route = route
        self._corrections = turn.knowledge.of_server(route.root).corrections
        self._given = {PATH: route.path, MODEL: model}
        self._used = dict(self._given)
        self._untried: dict[str, list[str]] = {}
        self._recalled: set[str] = set()
        now = turn.knowledge.clock()
        for kind in self._given:
            known = self._corrections.get(self._key(kind))
            # From time to time the client's own is tried again, as the server may have it by then.
            if known and not known.trust.is_due(now, is_first_turn=True):
                self._used[kind] = known.right
                self._recalled.add(kind)

    @property
    def route(self) -> Route:
        given, path = self._given_route, self._used[PATH]
        if path == given.path:
            return given
        query = given.target.removeprefix(given.path)
        return replace(
            given, target=path + query, lacks_v1="/v1/" not in path and "/v1/" in given.api.path
        )

    @property
    def model(self) -> str:
        return self._used[MODEL]

    def try_another(self, attempt: Attempt) -> Steps[bool]:
        """Whether the attempt missed, and there is something else to try."""
        kind = _KINDS.get(attempt.error.cause) if attempt.error else None
        if kind is None:
            if attempt.outcome:
                self._note_success()
            return False
        if kind in self._recalled:
            self._recalled.remove(kind)
            self._corrections.pop(self._key(kind), None)
            self._used[kind] = self._given[kind]
            return True
        if kind not in self._untried:
            self._untried[kind] = yield from self._alternatives(kind)
        if not self._untried[kind]:
            return False
        self._used[kind] = self._untried[kind].pop(0)
        return True

    def _alternatives(self, kind: str) -> Steps[list[str]]:
        if kind == PATH:
            return other_spellings(self._given[PATH], self._given_route.api.path)
        names = yield from Inquiry(self.route).ask(model_names())
        meant = meant_by(self._given[MODEL], names)
        self.candidates = meant[:_MOST_LISTED] if len(meant) > 1 else []
        return meant if len(meant) == 1 else []

    def _note_success(self) -> None:
        now = self._turn.knowledge.clock()
        for kind, given in self._given.items():
            key, used = self._key(kind), self._used[kind]
            known = self._corrections.pop(key, None)
            if used == given:
                continue
            is_new = known is None or known.right != used
            correction = known if known and not is_new else Correction(used, Trust(now))
            if kind in self._recalled:
                correction.trust.uses += 1
            else:
                correction.trust.renew(now)
            remember(self._corrections, key, correction, MOST_MODELS)
            self._turn.record.add(Mapped(kind, given[:LONGEST_NAME], used[:LONGEST_NAME], is_new))

    def _key(self, kind: str) -> tuple[str, str]:
        """A name may mean another model under another path."""
        under = self._given[PATH][:LONGEST_NAME] if kind == MODEL else PATH
        return under, self._given[kind][:LONGEST_NAME]
