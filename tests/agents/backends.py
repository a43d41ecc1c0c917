"""The real servers, set up to fail an agent in each of the ways that users meet."""

import contextlib
import http.client
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from tests.agents.scripts import json_call, xml_call, xml_call_without_opener
from tests.support.servers import (
    MODEL,
    OLLAMA_JSON_TOOLS,
    OLLAMA_NO_TOOLS,
    PATIENCE,
    llama_server,
    ollama_server,
)
from tests.support.upstream import HOST, Upstream

CONTEXT = 65536
LENIENT = Path(__file__).with_name("lenient.jinja").read_text()
STRICT = Path(__file__).with_name("strict.jinja").read_text() + LENIENT


@dataclass(frozen=True)
class Backend:
    server: str
    template: str | None
    write_call: Callable
    chat_only: bool = False

    @contextlib.contextmanager
    def serving(self, script, model=MODEL, context=CONTEXT):
        """Gives the URL."""
        with contextlib.ExitStack() as stack:
            if self.server == "ollama":
                server = stack.enter_context(ollama_server(OLLAMA_CONTEXT_LENGTH=str(context)))
                server.create(model, script, self.template)
            else:
                server = stack.enter_context(
                    llama_server(script, self.template, context=context, model=model)
                )
            if self.chat_only:
                front = stack.enter_context(Upstream())
                front.scripts = [lambda exchange: _forward_all_but_new_apis(exchange, server.port)]
                yield front.url
            else:
                yield server.url


def _forward_all_but_new_apis(exchange, port):
    if exchange.received.target.startswith(("/v1/messages", "/v1/responses")):
        exchange.whole(b'{"detail":"Not Found"}', status="404 Not Found")
    else:
        forward(exchange, port)


def forward(exchange, port):
    request = exchange.received
    headers = {"Content-Type": "application/json"}
    with contextlib.closing(http.client.HTTPConnection(HOST, port, timeout=PATIENCE)) as connection:
        connection.request(request.method, request.target, request.body, headers)
        reply = connection.getresponse()
        kind = f"Content-Type: {reply.getheader('Content-Type')}"
        exchange.head(kind, "Transfer-Encoding: chunked", status=f"{reply.status} {reply.reason}")
        while data := reply.read1():
            exchange.events(data)
    exchange.events(b"")


BACKENDS = {
    "healthy-llama": Backend("llama", LENIENT, json_call),
    "leak-llama": Backend("llama", LENIENT, xml_call_without_opener),
    "leak-ollama": Backend("ollama", OLLAMA_JSON_TOOLS, xml_call_without_opener),
    "strict-llama": Backend("llama", STRICT, json_call),
    "no-tools-llama": Backend("llama", None, json_call),
    "no-tools-ollama": Backend("ollama", OLLAMA_NO_TOOLS, json_call),
    "chat-only-llama": Backend("llama", LENIENT, json_call, chat_only=True),
    "chat-only-ollama": Backend("ollama", OLLAMA_JSON_TOOLS, json_call, chat_only=True),
    "swallowed-ollama": Backend("ollama", OLLAMA_JSON_TOOLS, xml_call),
}
