"""One request, decoded once, from which each of its forms is written."""

from dataclasses import replace

from toolmend.fit.bodies import read_body, write_body
from toolmend.fit.fitted import TRANSLATED, Amendments, Fitted, Unfittable, WindowRequest
from toolmend.fit.rewrites.fields import LIMIT_FIELDS
from toolmend.fit.rewrites.history import short_ids
from toolmend.fit.rewrites.prompted import force_call
from toolmend.fit.rewrites.table import AS_IT_CAME, FitPlan, Rewrite
from toolmend.wire.chat.content import only, said, without
from toolmend.wire.codec import ApiName
from toolmend.wire.jsonio import Object, as_count, as_object, encoded
from toolmend.wire.ollama.from_chat import chat_to_ollama, for_ollama_route, is_loose
from toolmend.wire.ollama.to_chat import for_chat_route
from toolmend.wire.registry import APIS
from toolmend.wire.responses.to_chat import input_items, needs_stored_state

_WITH_USAGE = {"include_usage": True}
_MOVES = {ApiName.CHAT: Rewrite.VIA_CHAT, ApiName.OLLAMA: Rewrite.VIA_OLLAMA}
# For a translated request that names none. Without one, mlx-lm stops after 512 tokens.
_GENEROUS_LIMIT = 32_768


def asking_for_usage(request: Fitted) -> Fitted | None:
    """A Chat stream that asks for its usage, if that can be had without decoding it."""
    if request.api != ApiName.CHAT or not request.streamed:
        return request
    start = request.body.lstrip()
    if b"stream_options" in start or not start.startswith(b"{"):
        return None
    body = b"".join([b'{"stream_options":', encoded(_WITH_USAGE), b",", memoryview(start)[1:]])
    return Fitted(ApiName.CHAT, body, streamed=True)


class RequestForms:
    def __init__(self, came: Fitted, amendments: Amendments) -> None:
        """Raises Unfittable, as do the methods."""
        self.api = came.api
        self.came, self._amendments = came, amendments
        self.is_for_ollama = False  # set once the server is known to be one
        self.window: WindowRequest | None = None  # with one, every form goes to Ollama's route
        self.streamed = came.streamed and not amendments.whole
        self._given = read_body(came.body)
        history = self._given.get(APIS[self.api].history_field)
        is_list = isinstance(history, list) and all(isinstance(each, dict) for each in history)
        if not history or not (
            is_list or (self.api == ApiName.RESPONSES and isinstance(history, str))
        ):
            raise Unfittable("no-conversation")
        self.request = self._amended(self._given)
        self.needs_stored_state = self.api == ApiName.RESPONSES and needs_stored_state(self.request)
        chat = APIS[self.api].to_chat(self.request)
        self.chat = force_call(chat) if amendments.force_call else chat

    @property
    def translates(self) -> bool:
        """Whether any rewrite takes this request to another API."""
        return self.api in TRANSLATED

    @property
    def asks_for_usage(self) -> bool:
        """Whether `stream_options` is the proxy's own, and not the client's."""
        return "stream_options" in self.request and "stream_options" not in self._given

    def _amended(self, request: Object) -> Object:
        wanted = self._amendments
        if wanted.model:
            request = request | {"model": wanted.model}
        if wanted.whole and self.came.streamed:
            request = without(request, "stream_options") | {"stream": False}
        if wanted.want_usage and self.streamed and self.api == ApiName.CHAT:
            options = as_object(request.get("stream_options")) | _WITH_USAGE
            request = request | {"stream_options": options}
        added = [said("assistant", wanted.said)] if wanted.said else []
        added += [said("user", wanted.note)] if wanted.note else []
        if added and self.api == ApiName.RESPONSES:
            return request | {"input": input_items(request) + list(map(_as_item, added))}
        return request | {"messages": request["messages"] + added} if added else request

    @property
    def for_probes(self) -> Object:
        """The fields that say which model is loaded, and how."""
        request = self.request if self.api == ApiName.OLLAMA else only(self.request, "model")
        return _with_window(request, self.window)

    def route(self, plan: FitPlan) -> ApiName:
        """The API that a rewritten request goes out on. Ollama reads options on its own only."""
        stays = self.api == ApiName.OLLAMA and Rewrite.VIA_CHAT not in plan
        return ApiName.OLLAMA if stays or self.window else ApiName.CHAT

    def rewritten(self, plan: FitPlan) -> tuple[Object, list[Rewrite]]:
        """In the Chat form, with the rewrites that changed something."""
        if not self.streamed:
            plan = FitPlan(plan.rewrites - {Rewrite.UNSTREAMED}, plan.dropped_fields)
        route = self.route(plan)
        request, applied = plan.apply(self.chat if route == self.api else self._moved_to(route))
        # Ollama takes a request's stop strings in place of the model's own, and not beside them.
        is_ollama = self.is_for_ollama or route is ApiName.OLLAMA
        if is_ollama and request.get("stop") and not self.chat.get("stop"):
            request = without(request, "stop")
        return request, applied if route == self.api else [_MOVES[route], *applied]

    def form(self, plan: FitPlan) -> Fitted:
        if not (plan or self.window):
            if self.request is self._given:
                return self.came
            body = write_body(self.request)
            return Fitted(self.api, body, self.streamed, model=self._amendments.model)
        if self.asks_for_usage and plan == FitPlan.dropping(["stream_options"]) and not self.window:
            unasked = replace(self._amendments, want_usage=False)
            return RequestForms(self.came, unasked).form(AS_IT_CAME)
        if self.needs_stored_state:
            raise Unfittable("stored-state")
        request, applied = self.rewritten(plan)
        api = self.route(plan)
        has_own_limit = bool(request.get("max_tokens")) and self._lacks_limit
        if api is ApiName.OLLAMA:
            request = self._for_ollama(request, applied)
        if not applied:
            return self.form(AS_IT_CAME)
        return Fitted(
            api=api,
            body=write_body(request),
            streamed=self.streamed and Rewrite.UNSTREAMED not in applied,
            rewrites=tuple(map(str, applied)),
            tools_in_prompt=Rewrite.DESCRIBE_TOOLS in applied,
            held_to_schema=Rewrite.CALL_SCHEMA in applied
            and "response_format" not in plan.dropped_fields,
            has_own_limit=has_own_limit,
            model=self._amendments.model,
        )

    @property
    def _lacks_limit(self) -> bool:
        options = as_object(self.chat.get("options"))
        return not only(self.chat, *LIMIT_FIELDS) and not as_count(options.get("num_predict"))

    def _moved_to(self, route: ApiName) -> Object:
        chat = self.chat
        if self.api == ApiName.OLLAMA:
            chat = for_chat_route(chat | {"messages": short_ids(chat["messages"])})
        if route is ApiName.CHAT and self._lacks_limit:
            chat = chat | {"max_tokens": _GENEROUS_LIMIT}
        return chat | {"stream": True, "stream_options": _WITH_USAGE} if self.streamed else chat

    def _for_ollama(self, chat: Object, applied: list[Rewrite]) -> Object:
        """Adds what it does to `applied`."""
        if self.api != ApiName.OLLAMA:
            request = for_ollama_route(chat, self.api)
        else:
            request = chat_to_ollama(chat)
            applied += [Rewrite.OLLAMA_FORM] if is_loose(self.request) else []
        applied += [Rewrite.WINDOW] if self.window else []
        return _with_window(request, self.window)


def _with_window(request: Object, window: WindowRequest | None) -> Object:
    if window and window.size:
        request = request | {
            "options": as_object(request.get("options")) | {"num_ctx": window.size}
        }
    return request | {"truncate": False} if window and window.refuses_cut else request


def _as_item(message: Object) -> Object:
    # llama.cpp takes an assistant's message only with its type and its parts spelled out.
    kind = "output_text" if message["role"] == "assistant" else "input_text"
    return message | {"type": "message", "content": [{"type": kind, "text": message["content"]}]}
