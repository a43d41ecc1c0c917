"""A scripted server that treats stored state and search as one of the real ones does."""

import json
import secrets
from itertools import count

import openai

from tests.support.upstream import HOST, says, send
from tests.support.wire import Chat, Messages, Responses, encode, typed_events

LLAMA, OLLAMA, STORING, CHAT_ONLY = KINDS = ("llama.cpp", "ollama", "storing", "chat-only")
_OWNERS = {LLAMA: "llamacpp", OLLAMA: "library"}
# What each says in a Response about storing it.
_CLAIMS = {OLLAMA: {"store": False, "previous_response_id": None}, STORING: {"store": True}}


class ResponsesServer:
    """Its answers are numbered: `Answer 1.`, and so on."""

    def __init__(self, upstream, kind):
        self.upstream, self.kind = upstream, kind
        self.stored, self.claims = {}, _CLAIMS.get(kind, {})
        self.version, self.text = "0.24.0", None
        self.conversations = []  # for each answer, the texts that the model was given
        self._numbers = count(1)
        short_ids = map(str, count(100))
        self.new_id = short_ids.__next__ if kind == OLLAMA else lambda: secrets.token_hex(16)
        upstream.scripts = [self._answer]

    @property
    def posts(self):
        return [sent for sent in self.upstream.requests if sent.method == "POST"]

    def _answer(self, exchange):
        sent = exchange.received
        if sent.method != "POST":
            return self._page(exchange, sent.target)
        if sent.target == Chat.path and sent.json.get("max_tokens") == 1:
            return says("A probe's answer")(exchange)
        if sent.target == Chat.path:
            return says(self._generate(sent.json["messages"]))(exchange)
        if self.kind == CHAT_ONLY or sent.target not in (Responses.path, Messages.path):
            return refuse(exchange, 404, "File Not Found")
        if sent.target == Messages.path:
            return says(self._generate(sent.json["messages"]), Messages)(exchange)
        return self._respond(exchange, sent.json)

    def _page(self, exchange, path):
        name = path.removeprefix(f"{Responses.path}/")
        if path == "/v1/models":
            owner = _OWNERS.get(self.kind, "someone")
            exchange.whole(encode({"data": [{"id": "m", "owned_by": owner}]}))
        elif path == "/api/version" and self.kind == OLLAMA:
            exchange.whole(encode({"version": self.version}))
        elif name in self.stored:
            exchange.whole(encode({"id": name, "from": "the server"}))
            if exchange.received.method == "DELETE":
                del self.stored[name]
        elif self.kind == STORING and name != path:
            refuse(exchange, 404, f"No response has the id {name}")
        else:
            refuse(exchange, 404, "File Not Found")

    def _respond(self, exchange, request):
        given, previous = request["input"], request.get("previous_response_id")
        items = [{"content": given}] if isinstance(given, str) else given
        if any(item.get("type") == "item_reference" for item in items):
            return refuse(exchange, 400, "Cannot determine type of 'item'")
        if previous and self.kind == LLAMA:
            return refuse(exchange, 400, "llama.cpp does not support 'previous_response_id'.")
        if previous and self.kind == STORING:
            if previous not in self.stored:
                return refuse(exchange, 404, f"No response has the id {previous}")
            items = self.stored[previous] + items
        lead = [{"content": request["instructions"]}] if "instructions" in request else []
        text, suffix = self._generate(lead + items), self.new_id()
        claims = self.claims
        if self.kind == STORING:
            self.stored[f"resp_{suffix}"] = [*items, {"content": text}]
            claims = claims | {"previous_response_id": previous}

        def as_its_own(data):
            fields = encode({"id": f"resp_{suffix}"} | claims)[1:-1]
            data = data.replace(encode({"id": "resp_1"})[1:-1], fields)
            return data.replace(b'"msg_1"', f'"msg_{suffix}"'.encode())

        if request.get("stream"):
            return exchange.begin(*map(as_its_own, Responses.stream([text[:3], text[3:]])), b"")
        return exchange.whole(as_its_own(Responses.whole(text)))

    def _generate(self, items):
        self.conversations.append(list(map(_text_of, items)))
        return self.text or f"Answer {next(self._numbers)}."


def _text_of(item):
    content = item.get("content") or item.get("output") or item.get("arguments") or ""
    return content if isinstance(content, str) else "".join(part["text"] for part in content)


def refuse(exchange, status, message):
    exchange.whole(encode({"error": {"message": message}}), status=f"{status} No")


def post(port, request, headers=None, path=Responses.path):
    """Gives the status, and the body or the stream's last Response."""
    with send(port, "POST", path, encode({"model": "m"} | request), headers) as reply:
        body = reply.read()
    is_stream = request.get("stream") and reply.status == 200
    return reply.status, typed_events(body)[-1]["response"] if is_stream else json.loads(body)


def turn(port, text, previous=None, headers=None, **fields):
    fields |= {"previous_response_id": previous["id"]} if previous else {}
    status, response = post(port, {"input": text} | fields, headers)
    assert status == 200, response
    return response


def sdk(port, key="key"):
    return openai.OpenAI(base_url=f"http://{HOST}:{port}/v1", api_key=key, max_retries=0)


def cautions(caplog):
    return [record.fields["text"] for record in caplog.records if record.msg == "caution"]
