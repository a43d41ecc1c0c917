"""The ways round a server's parser, which a model's turns begin with if they keep helping."""

from toolmend.fit.fitted import Amendments
from toolmend.turn.knowledge import SIGHTINGS_TO_RELY_ON, ModelNotes
from toolmend.turn.record import Detour, Detoured
from toolmend.turn.steps import Attempt
from toolmend.wire.requests import ClientRequest


class Detours:
    """For one turn."""

    def __init__(self, notes: ModelNotes, request: ClientRequest, now: float) -> None:
        self._key = notes.key
        self._known = tuple(
            detour for detour in notes.detours if request.streamed or detour is not Detour.WHOLE
        )
        # One that is due for its test is left out. A test costs a reply, so time alone brings none.
        self._taken = tuple(
            detour
            for detour in self._known
            if (fact := notes.detours[detour]).sightings >= SIGHTINGS_TO_RELY_ON
            and not fact.trust.is_due(now, is_first_turn=False)
        )

    def at_first(self) -> Amendments:
        taken = self._taken
        return Amendments(whole=Detour.WHOLE in taken, prompt_tools=Detour.PROMPT_TOOLS in taken)

    def after_success(self, first: Attempt) -> Detoured:
        """A good turn without a detour breaks the row of failures that it rests on."""
        had = _detours_of(first)
        useless = tuple(detour for detour in self._known if detour not in had)
        return Detoured(self._key, used=self._taken, useless=useless)

    def after_failure(
        self, first: Attempt, recovered: Attempt | None, is_of_the_parser: bool
    ) -> Detoured:
        if recovered is None:
            return Detoured(self._key, useless=self._taken if is_of_the_parser else ())
        if recovered.send.is_escalation or recovered.send.form.held_to_schema:
            return Detoured(self._key)
        # The stronger of two is the one that helped.
        added = [detour for detour in _detours_of(recovered) if detour not in _detours_of(first)]
        return Detoured(self._key, used=self._taken, needed=tuple(added[-1:]))


def _detours_of(attempt: Attempt) -> list[Detour]:
    form = attempt.send.form
    has = {Detour.WHOLE: not form.streamed, Detour.PROMPT_TOOLS: form.tools_in_prompt}
    return [detour for detour, is_taken in has.items() if is_taken]
