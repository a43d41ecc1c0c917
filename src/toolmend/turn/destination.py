"""One model on one server, as a turn sees it."""

from dataclasses import dataclass

from toolmend.turn.context import TurnContext
from toolmend.turn.knowledge import ModelNotes
from toolmend.turn.policy import FitMode, FitPolicy, Route
from toolmend.turn.server.loading import LoadingWait
from toolmend.turn.server.window import Window


@dataclass(slots=True)
class Destination:
    route: Route
    policy: FitPolicy
    notes: ModelNotes
    loading: LoadingWait | None = None  # these two only under `--fit always`
    window: Window | None = None

    @classmethod
    def of(
        cls,
        turn: TurnContext,
        route: Route,
        policy: FitPolicy,
        model: str,
        loading: LoadingWait | None = None,
    ) -> "Destination":
        notes = turn.knowledge.of(route.address, model)
        if policy.mode is not FitMode.ALWAYS:
            return cls(route, policy, notes)
        loading = loading or LoadingWait(turn.record, policy.timeout)
        return cls(route, policy, notes, loading, Window(turn, route, policy, notes))
