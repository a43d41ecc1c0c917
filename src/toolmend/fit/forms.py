"""One request, decoded once, from which each of its forms is written."""

from dataclasses import replace

from toolmend.fit.bodies import read_body, write_body
from toolmend.fit.fitted import TRANSLATED, Amendments, Fitted, Unfittable
from toolmend.fit.rewrites.history import short_ids
from toolmend.fit.rewrites.prompted import force_call
from toolmend.fit.rewrites.table import AS_IT_CAME, FitPlan, Rewrite
from toolmend.wire.chat.content import said, without
from toolmend.wire.codec import ApiName
from toolmend.wire.jsonio import Object, as_object, encoded
from toolmend.wire.ollama.from_chat import chat_to_ollama, is_loose
from toolmend.wire.ollama.to_chat import for_chat_route
from toolmend.wire.registry import APIS
from toolmend.wire.responses.to_chat import input_items, needs_stored_state

_WITH_USAGE = {"include_usage": True}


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
        self.streamed = came.streamed and not amendments.whole
        self._given = read_body(came.body)
        history = self._given.get("input" if self.api == ApiName.RESPONSES else "messages")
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

    def route(self, plan: FitPlan) -> ApiName:
        """The API that a rewritten request goes out on. Ollama reads options on its own only."""
        return (
            ApiName.OLLAMA
            if self.api == ApiName.OLLAMA and Rewrite.VIA_CHAT not in plan
            else ApiName.CHAT
        )

    def rewritten(self, plan: FitPlan) -> tuple[Object, list[Rewrite]]:
        """In the Chat form, with the rewrites that changed something."""
        request, applied = self._rewritten(plan)
        # Ollama takes a request's stop strings in place of the model's own, and not beside them.
        is_ollama = self.is_for_ollama or self.route(plan) is ApiName.OLLAMA
        if is_ollama and "stop" in request and not self.chat.get("stop"):
            request = without(request, "stop")
        return request, applied

    def _rewritten(self, plan: FitPlan) -> tuple[Object, list[Rewrite]]:
        if not self.streamed:
            plan = FitPlan(plan.rewrites - {Rewrite.UNSTREAMED}, plan.dropped_fields)
        if self.route(plan) == self.api:
            return plan.apply(self.chat)
        chat = self.chat
        if self.api == ApiName.OLLAMA:
            chat = for_chat_route(chat | {"messages": short_ids(chat["messages"])})
        if self.streamed:
            chat = chat | {"stream": True, "stream_options": _WITH_USAGE}
        request, applied = plan.apply(chat)
        return request, [Rewrite.VIA_CHAT, *applied]

    def form(self, plan: FitPlan) -> Fitted:
        if not plan:
            if self.request is self._given:
                return self.came
            return Fitted(self.api, write_body(self.request), self.streamed)
        if self.asks_for_usage and plan == FitPlan.dropping(["stream_options"]):
            return RequestForms(self.came, replace(self._amendments, want_usage=False)).form(
                AS_IT_CAME
            )
        if self.needs_stored_state:
            raise Unfittable("stored-state")
        request, applied = self.rewritten(plan)
        if (api := self.route(plan)) == ApiName.OLLAMA:
            request = chat_to_ollama(request)
            applied += [Rewrite.OLLAMA_FORM] if is_loose(self.request) else []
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
        )


def _as_item(message: Object) -> Object:
    # llama.cpp takes an assistant's message only with its type and its parts spelled out.
    kind = "output_text" if message["role"] == "assistant" else "input_text"
    return message | {"type": "message", "content": [{"type": kind, "text": message["content"]}]}
