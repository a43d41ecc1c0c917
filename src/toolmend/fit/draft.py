"""One request, decoded once, from which each of its forms is written."""

from functools import cached_property

from toolmend.fit.bodies import digest, encoded, read_body, write_body
from toolmend.fit.content import calls_in, function_of, only, said
from toolmend.fit.features import Feature, chat_features, own_features
from toolmend.fit.fields import LIMIT_FIELDS, THINKING_FIELDS, unstreamed
from toolmend.fit.fitted import (
    CHAT,
    MESSAGES,
    OLLAMA,
    RESPONSES,
    TRANSLATED,
    Amendments,
    Fitted,
    Unfittable,
)
from toolmend.fit.from_messages import messages_to_chat
from toolmend.fit.from_responses import input_items, needs_stored_state, responses_to_chat
from toolmend.fit.ollama_form import chat_to_ollama, ollama_to_chat
from toolmend.fit.prompted import force_call
from toolmend.fit.rewrites import Plan, Rewrite
from toolmend.wire.jsonio import Object, as_object

_TO_CHAT = {MESSAGES: messages_to_chat, RESPONSES: responses_to_chat, OLLAMA: ollama_to_chat}
_WITH_USAGE = {"include_usage": True}
_OLLAMA_FORM = "ollama-form"


def with_usage(request: Fitted) -> Fitted | None:
    """A Chat stream that asks for its usage, if that can be had without decoding it."""
    if request.api != CHAT or not request.streamed:
        return request
    start = request.body.lstrip()
    if b"stream_options" in start or not start.startswith(b"{"):
        return None
    body = b"".join([b'{"stream_options":', encoded(_WITH_USAGE), b",", memoryview(start)[1:]])
    return Fitted(CHAT, body, streamed=True)


class Draft:
    def __init__(self, came: Fitted, amendments: Amendments) -> None:
        """Raises Unfittable, as do the methods."""
        self.api = came.api
        self._came, self._amendments = came, amendments
        self._streamed = came.streamed and not amendments.whole
        self._given = read_body(came.body)
        history = self._given.get("input" if self.api == RESPONSES else "messages")
        is_list = isinstance(history, list) and all(isinstance(each, dict) for each in history)
        if not history or not (is_list or (self.api == RESPONSES and isinstance(history, str))):
            raise Unfittable("no-conversation")
        self.request = self._amended(self._given)

    @property
    def translates(self) -> bool:
        """Whether any rewrite takes this request to another API."""
        return self.api in TRANSLATED

    def _amended(self, request: Object) -> Object:
        wanted = self._amendments
        if wanted.model:
            request = request | {"model": wanted.model}
        if wanted.whole and self._came.streamed:
            request = unstreamed(request)
        if wanted.want_usage and self._streamed and self.api == CHAT:
            options = as_object(request.get("stream_options")) | _WITH_USAGE
            request = request | {"stream_options": options}
        added = [said("assistant", wanted.said)] if wanted.said else []
        added += [said("user", wanted.note)] if wanted.note else []
        if added and self.api == RESPONSES:
            return request | {"input": input_items(request) + list(map(_as_item, added))}
        return request | {"messages": request["messages"] + added} if added else request

    @cached_property
    def chat(self) -> Object:
        chat = _TO_CHAT[self.api](self.request) if self.api in _TO_CHAT else self.request
        if self.translates and self._streamed:
            chat = chat | {"stream_options": _WITH_USAGE}
        return force_call(chat) if self._amendments.force_call else chat

    @cached_property
    def needs_stored_state(self) -> bool:
        return self.api == RESPONSES and needs_stored_state(self.request)

    @cached_property
    def features(self) -> frozenset[Feature]:
        return frozenset(chat_features(self.chat) | own_features(self.api, self.request))

    def features_under(self, plan: Plan) -> frozenset[Feature]:
        """Those that are left to probe when `plan` is applied in any case."""
        if not plan:
            return self.features
        # Tools that move into the prompt must still be seen to arrive.
        return frozenset(chat_features(plan.apply(self.chat)[0]) | self.features & {Feature.TOOLS})

    @cached_property
    def shape(self) -> bytes:
        """A digest of all that may make a server refuse the request, and of none of its text."""
        chat = self.chat
        choice = chat.get("tool_choice")
        traits = [
            self.api,
            sorted(feature.value for feature in self.features),
            sorted(self.request),
            [self._streamed, self.needs_stored_state, self._amendments.prompt_tools],
            choice.get("type") if isinstance(choice, dict) else choice,
            only(chat, *THINKING_FIELDS),
            [limit.bit_length() for key in LIMIT_FIELDS if type(limit := chat.get(key)) is int],
        ]
        return digest(traits)

    @cached_property
    def shape_and_tools(self) -> bytes:
        return self.shape + digest(self.request.get("tools"))

    def form(self, plan: Plan) -> Fitted:
        if not plan:
            if self.request is self._given:
                return self._came
            return Fitted(self.api, write_body(self.request), self._streamed)
        if self.needs_stored_state:
            raise Unfittable("stored-state")
        request, applied = plan.apply(self.chat)
        if not self._streamed and Rewrite.UNSTREAMED in applied:
            applied.remove(Rewrite.UNSTREAMED)
        names = [str(rewrite) for rewrite in applied]
        if self.translates:
            names.insert(0, str(Rewrite.VIA_CHAT))
        elif self.api == OLLAMA:
            request = chat_to_ollama(request)
            if not names and _is_loose(self.request):
                names.append(_OLLAMA_FORM)
        if not names:
            return self.form(Plan())
        held = Rewrite.CALL_SCHEMA in applied and "response_format" not in plan.dropped_fields
        return Fitted(
            api=CHAT if self.translates else self.api,
            body=write_body(request),
            streamed=self._streamed and Rewrite.UNSTREAMED not in plan,
            rewrites=tuple(names),
            tools_in_prompt=Rewrite.DESCRIBE_TOOLS in applied,
            held_to_schema=held,
        )

    def countable(self, plan: Plan) -> Object:
        """What makes up the prompt, in the Chat form."""
        return only(plan.apply(self.chat)[0], "messages", "tools", "chat_template_kwargs")


def _as_item(message: Object) -> Object:
    # llama.cpp takes an assistant's message only with its type and its parts spelled out.
    kind = "output_text" if message["role"] == "assistant" else "input_text"
    return message | {"type": "message", "content": [{"type": kind, "text": message["content"]}]}


def _is_loose(request: Object) -> bool:
    """Whether an Ollama request has content as a list, or arguments as a string."""
    return any(
        isinstance(message.get("content"), list)
        or any(
            not isinstance(function_of(call).get("arguments"), dict) for call in calls_in(message)
        )
        for message in request["messages"]
    )
