"""Keeps Ollama from cutting a prompt in silence.

Only `/api/chat` takes a window (`num_ctx`), and refuses a prompt that is too long if it is told to
(`truncate: false`). So a request goes there unless it is sure to fit. Every change of the window
loads the model again and empties its cache, so it is raised in large steps and never lowered.
"""

from toolmend.fit.estimates import RequestSize
from toolmend.fit.fitted import WindowRequest
from toolmend.fit.forms import RequestForms
from toolmend.fit.rewrites.fields import LIMIT_FIELDS
from toolmend.fit.search import FormSearch
from toolmend.servers.ollama import is_ollama, load_request, loaded_window, ollama_window
from toolmend.servers.questions import Question
from toolmend.turn.context import TurnContext
from toolmend.turn.knowledge import MOST_CONVERSATIONS, MOST_MODELS, ModelNotes, remember
from toolmend.turn.policy import FitPolicy, Route
from toolmend.turn.record import WindowSet
from toolmend.turn.server.inquiry import Inquiry
from toolmend.turn.server.notes import WindowNotes
from toolmend.turn.steps import Attempt, Steps, work
from toolmend.turn.trust import STALE_AFTER
from toolmend.wire.causes import GATEWAY_STATUSES, Cause, ServerError
from toolmend.wire.codec import ApiName
from toolmend.wire.jsonio import as_count, as_object
from toolmend.wire.ollama.from_chat import needs_chat_route

_SMALLEST_DEFAULT, _USUAL_DEFAULT = 2048, 4096
_FIRST_STEP, _GROWTH = 16_384, 4
_MOST_ROOM = 8192  # tokens for the reply, of which a small window keeps a quarter
_STAYS_LOADED = 300  # seconds, by default
_FAILURE_HOLDS_FOR = 600  # seconds, since the memory may have been freed by then


class Window:
    """For one turn and one model."""

    def __init__(
        self, turn: TurnContext, route: Route, policy: FitPolicy, model: ModelNotes
    ) -> None:
        self._turn = turn
        self._route = route
        self._policy = policy
        self._model = model
        self._name = model.key[1]
        self._server = turn.knowledge.of_server(route.beside(""))
        self._notes = self._server.windows.get(_with_tag(self._name)) or WindowNotes()
        self._lacks_route = False
        self._asked: WindowRequest | None = None  # by the last request
        self._sent: tuple[bytes, RequestSize] | None = None  # its conversation, and its size

    def choose(self, search: FormSearch) -> Steps[None]:
        """Sets the window that the request's forms and its probes ask for, if they need one."""
        forms, traits, notes = search.forms, search.traits, self._notes
        self._asked = self._sent = None
        server = self._server
        is_other = server.is_ollama is False and not self._is_stale(server.identified_at, search)
        if is_other or self._lacks_route:
            return
        if (yield from work(traits.size, _is_left_alone, forms)):
            return
        size = yield from work(traits.size, RequestSize.of, forms.came.body)
        self._sent = traits.conversation, size
        likely, most = _tokens(size, notes.counts.get(traits.conversation))
        # A request without tools is a side request, perhaps to a smaller model.
        least = self._policy.least_context if forms.chat.get("tools") else 0
        fits_anywhere = most + _room(forms, _SMALLEST_DEFAULT) <= _SMALLEST_DEFAULT
        if (fits_anywhere and not (notes.chosen or least)) or not (
            yield from self.is_ollama(search)
        ):
            return
        yield from self._inquire(search)
        in_force = self._in_force
        if (needed := max(likely + _room(forms, in_force), least)) > in_force:
            self._raise(needed)
        sure_of = notes.default or min(in_force, _USUAL_DEFAULT)
        if not notes.chosen and least <= sure_of and most + _room(forms, sure_of) <= sure_of:
            return
        if not (notes.chosen or notes.default) and notes.told:
            # Another client may have asked for it, and then a plain request would lower it.
            notes.chosen = notes.told.loaded
        # Ollama's own clients rely on old messages being dropped, once nothing else helps.
        refuses_cut = forms.api is not ApiName.OLLAMA or (
            "truncate" not in forms.request and self._in_force < self._reachable
        )
        if notes.chosen or refuses_cut:
            self._asked = WindowRequest(notes.chosen, refuses_cut)
            search.ask_for(self._asked)

    def needs_another(self, attempt: Attempt) -> Steps[bool]:
        """Takes note of the last request's result, and says whether to send it anew."""
        asked, notes, error = self._asked, self._notes, attempt.error
        if error is None:
            self._note_answer(attempt)
        elif asked is None:
            pass
        elif error.cause is Cause.UNKNOWN_ROUTE:  # a gateway shows only some of Ollama's routes
            self._server.is_ollama, self._server.identified_at = False, self._now
            self._lacks_route = True
            return True
        elif error.cause is Cause.CONTEXT_OVERFLOW:
            if not asked.size:
                loaded = yield from Inquiry(self._route).ask(loaded_window(self._name))
                notes.default = loaded or notes.default
            tried = asked.size or notes.default or _USUAL_DEFAULT
            self._raise(tried + 1)
            may_cut = self._turn.came.api is ApiName.OLLAMA and asked.refuses_cut
            return self._in_force > tried or may_cut
        elif asked.size and self._is_failure_to_load(error, asked.size):
            self._go_back(asked.size)
            return True
        return False

    def is_ollama(self, search: FormSearch) -> Steps[bool]:
        server = self._server
        if server.is_ollama is None or self._is_stale(server.identified_at, search):
            inquiry = Inquiry(self._route)
            answer = yield from inquiry.ask(is_ollama())
            if answer or not inquiry.has_failed:
                server.is_ollama, server.identified_at = answer, self._now
        return bool(server.is_ollama)

    @property
    def _now(self) -> float:
        return self._turn.knowledge.clock()

    @property
    def _in_force(self) -> int:
        notes = self._notes
        return notes.chosen or notes.default or (notes.told and notes.told.loaded) or _USUAL_DEFAULT

    @property
    def _reachable(self) -> int:
        notes, most = self._notes, self._policy.max_context
        ceiling = notes.told.ceiling(most) if notes.told else most
        if notes.too_large and self._now - notes.failed_at < _FAILURE_HOLDS_FOR:
            return min(ceiling, notes.too_large // 2)
        return ceiling

    def _is_stale(self, since: float, search: FormSearch) -> bool:
        is_old = search.traits.is_first_turn and self._now - since > STALE_AFTER
        return is_old or self._model.template.trust.is_doubted

    def _inquire(self, search: FormSearch) -> Steps[None]:
        """Ollama tells the window that a model is loaded with, but not if it is the default."""
        notes = self._notes
        remember(self._server.windows, _with_tag(self._name), notes, MOST_MODELS)
        plain_at = notes.sent_plainly_at
        is_default_loaded = plain_at is not None and self._now - plain_at < _STAYS_LOADED
        is_unsure = not notes.default or self._model.has_lost_text
        may_learn = is_default_loaded and is_unsure and not notes.chosen
        if notes.told and not (may_learn or self._is_stale(notes.told_at, search)):
            return
        inquiry = Inquiry(self._route)
        told = yield from inquiry.ask(ollama_window(self._name))
        if not (told.loaded or told.configured or notes.chosen or inquiry.has_failed):
            loaded, is_default_loaded = (yield from inquiry.ask(_default_window(self._name))), True
        else:
            loaded = told.loaded
        if inquiry.has_failed and notes.told:
            return
        notes.told, notes.told_at, notes.sent_plainly_at = told, self._now, None
        if notes.chosen:
            notes.chosen = max(notes.chosen, loaded or 0)
        elif told.configured:
            is_raised = told.loaded and told.loaded > told.configured
            notes.default = None if is_raised else told.of_modelfile
        elif loaded:
            is_default = is_default_loaded or loaded <= _USUAL_DEFAULT or loaded == notes.default
            notes.default = loaded if is_default else None

    def _raise(self, needed: int) -> None:
        before, size = self._in_force, _FIRST_STEP
        while size < needed:
            size *= _GROWTH
        if (size := min(size, self._reachable)) > before:
            self._notes.chosen = size
            self._turn.record.add(WindowSet(before, size))

    def _is_failure_to_load(self, error: ServerError, size: int) -> bool:
        if error.cause is not Cause.CRASHED or error.status in GATEWAY_STATUSES:
            return False
        return size != self._notes.proven or "memory" in error.message

    def _go_back(self, failed: int) -> None:
        notes = self._notes
        notes.too_large, notes.failed_at = failed, self._now
        if notes.proven and notes.proven >= failed:
            notes.proven = None
        if notes.chosen and notes.chosen >= failed:
            notes.chosen = notes.proven
            notes.default = notes.default or _USUAL_DEFAULT
            self._turn.record.add(WindowSet(failed, self._in_force))

    def _note_answer(self, attempt: Attempt) -> None:
        notes, outcome = self._notes, attempt.outcome
        if outcome is None or self._sent is None:
            return
        if self._asked and self._asked.size:
            notes.proven = self._asked.size
        else:
            notes.sent_plainly_at = self._now
        remember(self._server.windows, _with_tag(self._name), notes, MOST_MODELS)
        if outcome.usage and outcome.usage.prompt:
            conversation, size = self._sent
            remember(notes.counts, conversation, (size, outcome.usage.prompt), MOST_CONVERSATIONS)


def _with_tag(model: str) -> str:
    return model.lower() if ":" in model else f"{model.lower()}:latest"


def _default_window(model: str) -> Question[int | None]:
    yield load_request(model)
    return (yield from loaded_window(model))


def _is_left_alone(forms: RequestForms) -> bool:
    if forms.api is ApiName.OLLAMA:
        return as_object(forms.request.get("options")).get("num_ctx") is not None
    return forms.needs_stored_state or needs_chat_route(forms.chat)


def _tokens(size: RequestSize, last_turn: tuple[RequestSize, int] | None) -> tuple[int, int]:
    """The prompt's likely and largest count. Only what is new since the last turn is estimated."""
    if last_turn and (added := size.beyond(last_turn[0])):
        return last_turn[1] + added.likely_tokens, last_turn[1] + added.most_tokens
    return size.likely_tokens, size.most_tokens


def _room(forms: RequestForms, window: int) -> int:
    limits = [forms.chat.get(field) for field in LIMIT_FIELDS]
    limits.append(as_object(forms.chat.get("options")).get("num_predict"))
    return min(window // 4, _MOST_ROOM, *filter(None, map(as_count, limits)))
