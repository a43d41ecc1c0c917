"""Explains why a request in Gemini's API fails. It is forwarded first, as a gateway may take it."""

import logging
import re

from toolmend.proxy.delivery import JSON
from toolmend.proxy.settings import Settings
from toolmend.proxy.telemetry.logs import log
from toolmend.proxy.transport.downstream import Downstream, Head
from toolmend.wire.causes import Cause, ServerError
from toolmend.wire.jsonio import dumps

_PATH = re.compile(r":(generateContent|streamGenerateContent|countTokens)$")
_CAUSE = (
    "the server does not offer Gemini's API, and toolmend does not translate it; use a client of "
    "Chat Completions, Messages, Responses or Ollama's API, such as Qwen Code"
)


def is_gemini(client: Downstream) -> bool:
    return client.method == "POST" and bool(_PATH.search(client.path))


def explained(client: Downstream, error: ServerError, settings: Settings) -> bool:
    """Logs the cause of the server's error if it is that one, and says whether it has replied."""
    if error.cause is not Cause.UNKNOWN_ROUTE:
        return False
    log("caution", logging.WARNING, text=_CAUSE)
    if settings.fits:
        body = {"code": error.status, "message": f"toolmend: {_CAUSE}", "status": "UNIMPLEMENTED"}
        client.reply(Head.of(error.status, JSON), dumps({"error": body}))
    return settings.fits
