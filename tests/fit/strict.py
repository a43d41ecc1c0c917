"""A Chat-only server whose template is a function, and whose tokens are the prompt's words."""

import json
from itertools import pairwise

from tests.support.upstream import send
from tests.support.wire import DONE, Chat, encode


class Refusal(Exception):
    def __init__(self, message, status=400):
        self.message, self.status = message, status


def lenient(request):
    return json.dumps([request["messages"], request.get("tools")])


def one_system(request):
    if any(message["role"] == "system" for message in request["messages"][1:]):
        raise Refusal("Jinja Exception: System message must be at the beginning.")
    return lenient(request)


def alternating(request):
    """Refuses with words that no table knows."""
    roles = [message["role"] for message in request["messages"]]
    if any(a == b != "tool" or b == "system" for a, b in pairwise(roles)):
        raise Refusal("one after the other, please")
    return lenient(request)


def refuses_tools(request):
    if request.get("tools"):
        raise Refusal("m does not support tools")
    return drops_tools(request)


def drops_tools(request):
    return json.dumps([m["content"] for m in request["messages"] if m["role"] != "tool"])


class StrictServer:
    def __init__(self, upstream, template=lenient):
        self.upstream, self.template = upstream, template
        self.message = {"content": "Hello."}
        self.counts = True
        self.prompt = ""  # the last that was not a probe's
        upstream.scripts = [self._answer]

    @property
    def probes(self):
        return [sent.json for sent in self._posts if _is_probe(sent.json)]

    @property
    def tries(self):
        return [sent for sent in self._posts if not _is_probe(sent.json)]

    @property
    def _posts(self):
        return [sent for sent in self.upstream.requests if sent.method == "POST"]

    def ask(self, port, request, path=Chat.path):
        """Gives the status and the body. `tries` and `probes` then hold this request's."""
        self.upstream.requests.clear()
        with send(port, "POST", path, encode(request)) as reply:
            return reply.status, reply.read()

    def _answer(self, exchange):
        request = json.loads(exchange.received.body or b"{}")
        try:
            if exchange.received.target != Chat.path:
                raise Refusal("File Not Found", 404)
            prompt = self.template(request)
        except Refusal as refusal:
            body = encode({"error": {"message": refusal.message}})
            return exchange.whole(body, status=f"{refusal.status} No")
        self.prompt = self.prompt if _is_probe(request) else prompt
        tokens = len(prompt.split())
        usage = {"prompt_tokens": tokens, "completion_tokens": 7, "total_tokens": tokens + 7}
        return self._reply(exchange, request, usage if self.counts else None)

    def _reply(self, exchange, request, usage):
        message = {"role": "assistant"} | self.message
        calls = message.get("tool_calls", [])
        finish = "tool_calls" if calls else "stop"
        if not request.get("stream"):
            reply = json.loads(Chat.message(message, finish)) | {"usage": usage}
            return exchange.whole(encode(reply))
        deltas = [{"role": "assistant"}]
        for key in ("reasoning_content", "content"):
            words = message.get(key) or ""
            deltas += [{key: words[at : at + 5]} for at in range(0, len(words), 5)]
        deltas += [{"tool_calls": [call | {"index": index}]} for index, call in enumerate(calls)]
        events = [*map(Chat.chunk, deltas), Chat.chunk({}, finish)]
        if request.get("stream_options"):
            events.append(Chat.chunk({}, choices=[], usage=usage))
        return exchange.begin(*events, DONE, b"")


def _is_probe(request):
    limit = request.get("max_tokens") or request.get("max_output_tokens")
    return (limit or request.get("options", {}).get("num_predict")) == 1
