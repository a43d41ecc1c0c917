"""`toolmend proxy`."""

import logging
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlsplit

import click

from toolmend.cli.commands import ConfiguredCommand, settings_file_in_use
from toolmend.cli.errors import BadUsage
from toolmend.cli.proxy_options import (
    SHARED_GROUPS,
    option_warnings,
    parse_port,
    proxy_options,
    read_settings,
    seconds_option,
    upstream_option,
)
from toolmend.cli.repair_options import option
from toolmend.proxy.settings import Settings, StartError
from toolmend.urls import is_loopback


@click.command(
    "proxy",
    cls=ConfiguredCommand,
    groups={
        "Common options": "--upstream --host --port --fit --retries --timeout",
        **SHARED_GROUPS,
    },
    short_help="Fit requests and repair tool calls for any client.",
)
@upstream_option
@option("--host", envvar="LISTEN_HOST", default=Settings.host, help="The address to listen on.")
@option(
    "--port",
    envvar="LISTEN_PORT",
    type=parse_port,
    metavar="N",
    default=str(Settings.port),
    help="The port to listen on.",
)
@proxy_options(fit=Settings.fit, retries=Settings.retries)
@seconds_option(
    "--shutdown-timeout", Settings.shutdown_timeout, "How long streams get after SIGTERM."
)
def command(upstreams: Sequence[str], host: str, log_format: str, **values: Any) -> None:
    """Sit between a client and a server with an OpenAI, Anthropic or Ollama API.

    \b
      toolmend proxy --upstream 127.0.0.1:8080 --host 127.0.0.1 --fit always --retries 2

    A request that the server refuses is sent again in a form that it takes, and tool calls that
    leak as text become real calls. Everything else passes byte for byte. Options can also go into
    ~/.config/toolmend/config.toml.
    """
    settings = read_settings(
        upstreams, values | {"host": host.strip().strip("[]") or Settings.host}
    )
    if settings.escalate_key and not (settings.client_key or is_loopback(settings.host)):
        raise BadUsage(
            "anyone who can reach this address could spend the escalation key: "
            "add --client-key-env, or listen on --host 127.0.0.1"
        )

    from toolmend.proxy import server
    from toolmend.proxy.telemetry import logs

    settings_file = settings_file_in_use()

    def on_ready(port: int) -> None:
        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        logs.log("listening", address=f"http://{host}:{port}", upstream=settings.upstream)
        if settings_file:
            logs.log("note", text=f"using the settings in {settings_file}")
        if upstreams[-1] != settings.upstream:
            logs.log("note", text=f"read the upstream URL {upstreams[-1]!r} as {settings.upstream}")
        for warning in option_warnings(upstreams, settings) + _warnings(settings):
            logs.log("caution", logging.WARNING, text=warning)

    logs.configure(log_format)
    try:
        server.run(settings, on_ready)
    except StartError as error:
        raise BadUsage(str(error)) from error


def _warnings(settings: Settings) -> list[str]:
    warnings = []
    is_open = not is_loopback(settings.host) and not settings.client_key
    remedy = "set LISTEN_HOST=127.0.0.1 or --client-key-env"
    if is_open and is_loopback(urlsplit(settings.upstream).hostname or ""):
        where = "all interfaces" if settings.host in ("0.0.0.0", "::") else settings.host
        warnings.append(f"a loopback-only server is now exposed on {where}; {remedy}")
    if is_open and settings.upstream_key:
        warnings.append(f"anyone who can reach this address uses the upstream's key; {remedy}")
    elif (settings.upstream_key or settings.escalate_key) and not settings.client_key:
        warnings.append(
            "the proxy holds a key that clients need not send, so any program on this machine, or "
            "web page open on it, can use that key; add --client-key-env"
        )
    if settings.observe and (settings.retries or settings.escalates):
        warnings.append("--observe changes nothing, so retries and escalation are off")
    return warnings
