"""`toolmend proxy`."""

import logging
import math
import os
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import click

from toolmend.cli.errors import BadUsage
from toolmend.cli.repair_options import F, option, repair_options, size_option, take_options
from toolmend.proxy.settings import Settings, StartError
from toolmend.urls import is_loopback, server_root

_KEYS = ("client_key", "upstream_key", "escalate_key")


def _parse_port(text: str) -> int:
    if not re.fullmatch(r"\s*[0-9]{1,5}\s*", text) or int(text) > 65535:
        raise ValueError(f"{text!r} is not a port number between 0 and 65535")
    return int(text)


def _parse_seconds(text: str) -> float:
    try:
        seconds = float(text.strip().removesuffix("s"))
    except ValueError:
        seconds = math.nan
    if not 0 < seconds <= 10**8:
        raise ValueError(f"{text!r} is not a positive number of seconds")
    return seconds


def _seconds(name: str, default: float, text: str, envvar: str | None = None) -> Callable[[F], F]:
    return option(
        name, envvar=envvar, type=_parse_seconds, metavar="S", default=str(default), help=text
    )


@click.command("proxy", short_help="Repair tool calls between a client and its server.")
@option("--upstream", envvar="UPSTREAM_URL", metavar="URL", help="The server's root. Required.")
@option("--host", envvar="LISTEN_HOST", default=Settings.host, help="The address to listen on.")
@option(
    "--port",
    envvar="LISTEN_PORT",
    type=_parse_port,
    metavar="N",
    default=str(Settings.port),
    help="The port to listen on.",
)
@_seconds("--timeout", Settings.timeout, "How long the server may be silent.", "UPSTREAM_TIMEOUT")
@option("--ca-file", metavar="FILE", help="Also trust this certificate authority (PEM).")
@repair_options
@option(
    "--retries",
    type=click.IntRange(0, 100),
    metavar="N",
    default=Settings.retries,
    help="After a failed attempt, ask the server again up to N times.",
)
@option("--escalate-url", metavar="URL", help="Then send the conversation to this server.")
@option("--escalate-model", metavar="NAME", help="Then send the conversation to this model.")
@option("--escalate-key-env", metavar="VAR", help="The variable with the key for escalation.")
@option("--client-key-env", metavar="VAR", help="The variable with the key that clients must send.")
@option("--upstream-key-env", metavar="VAR", help="The variable with the server's own key.")
@option("--observe", is_flag=True, help="Count and log what would be repaired; change nothing.")
@option(
    "--capture",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Save each repair and near miss here. Captures hold argument values.",
)
@size_option("--capture-limit", Settings.capture_limit, "Past this, the oldest captures go.")
@option(
    "--log-format", type=click.Choice(["text", "json"]), default="text", help="The log's format."
)
@size_option("--max-request", Settings.max_request, "A larger chat request gets 413.")
@_seconds("--request-timeout", Settings.request_timeout, "How long a client may take to send.")
@_seconds("--keep-alive", Settings.keep_alive, "The longest quiet while events are held.")
@_seconds("--shutdown-timeout", Settings.shutdown_timeout, "How long streams get after SIGTERM.")
def command(log_format: str, **values: Any) -> None:
    """Sit between a client and an OpenAI- or Anthropic-compatible server.

    Tool calls that leak as text become real calls. Everything else passes byte for byte.
    """
    typed_upstream = values["upstream"]
    settings = _settings(values)

    from toolmend.proxy import logs, server

    def on_ready(port: int) -> None:
        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        logs.log("listening", address=f"http://{host}:{port}", upstream=settings.upstream)
        if typed_upstream != settings.upstream:
            logs.log(
                "note", text=f"read the upstream URL {typed_upstream!r} as {settings.upstream}"
            )
        for warning in _warnings(settings):
            logs.log("caution", logging.WARNING, text=warning)

    logs.configure(log_format)
    try:
        server.run(settings, on_ready)
    except StartError as error:
        raise BadUsage(str(error)) from error


def _settings(values: dict[str, Any]) -> Settings:
    if not (values["upstream"] or "").strip():
        raise BadUsage("no upstream: set UPSTREAM_URL or --upstream, such as http://127.0.0.1:8080")
    values["upstream"] = _root(values["upstream"], "UPSTREAM_URL or --upstream")
    if values["escalate_url"] is not None:
        values["escalate_url"] = _root(values["escalate_url"], "--escalate-url")
    values["host"] = values["host"].strip().strip("[]") or Settings.host
    for name in _KEYS:
        values[name] = _key(name, values.pop(f"{name}_env"))
    options = take_options(values)
    settings = Settings(options=options, **values)
    if settings.escalate_key and not settings.escalates:
        raise BadUsage("--escalate-key-env needs --escalate-url or --escalate-model")
    if settings.escalate_key and not (settings.client_key or is_loopback(settings.host)):
        raise BadUsage(
            "anyone who can reach this address could spend the escalation key: "
            "add --client-key-env, or listen on --host 127.0.0.1"
        )
    if _is_own_address(settings):
        raise BadUsage("the upstream is the proxy's own address; give the model server's port")
    if not settings.recovers:
        return settings
    # A call can be judged, and taken back, only if it is held until it is complete.
    kinds = options.repair | {"structured"}
    return replace(settings, options=replace(options, fix_arguments=True, repair=kinds))


def _root(typed: str, source: str) -> str:
    try:
        return server_root(typed)
    except ValueError as error:
        raise BadUsage(f"{source}: {error}") from error


def _key(name: str, variable: str | None) -> str | None:
    if variable is None:
        return None
    flag = f"--{name.replace('_', '-')}-env"
    key = os.environ.get(variable, "").strip()
    if not key:
        # What was given may be the key itself, so it is repeated only if it looks like a name.
        shown = variable if re.fullmatch(r"[A-Z_][A-Z0-9_]*", variable) else "that it names"
        raise BadUsage(f"{flag}: the environment variable {shown} is not set or is empty")
    if not (key.isascii() and key.isprintable()):
        raise BadUsage(f"{flag}: the key has characters that an HTTP header cannot carry")
    return key


def _is_own_address(settings: Settings) -> bool:
    upstream = urlsplit(settings.upstream)
    host = (upstream.hostname or "").replace("localhost", "127.0.0.1")
    everywhere = settings.host == "0.0.0.0" and host in ("127.0.0.1", "0.0.0.0")
    return upstream.port == settings.port and (everywhere or host == settings.host)


def _warnings(settings: Settings) -> list[str]:
    warnings = []
    is_open = not is_loopback(settings.host) and not settings.client_key
    remedy = "set LISTEN_HOST=127.0.0.1 or --client-key-env"
    if is_open and is_loopback(urlsplit(settings.upstream).hostname or ""):
        where = "all interfaces" if settings.host in ("0.0.0.0", "::") else settings.host
        warnings.append(f"a loopback-only server is now exposed on {where}; {remedy}")
    if is_open and settings.upstream_key:
        warnings.append(f"anyone who can reach this address uses the upstream's key; {remedy}")
    if settings.observe and (settings.retries or settings.escalates):
        warnings.append("--observe changes nothing, so retries and escalation are off")
    return warnings
