"""The options that `proxy` and `run` share, and the settings that they come to."""

import math
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import click

from toolmend.cli.errors import BadUsage
from toolmend.cli.repair_options import F, option, repair_options, size_option, take_options
from toolmend.proxy.settings import FIT_MODES, Settings
from toolmend.urls import server_root

_KEYS = ("client_key", "upstream_key", "escalate_key")
# The headings of --help, after each command's common options.
SHARED_GROUPS = {
    "Keys and certificates": "--upstream-key-env --client-key-env --ca-file",
    "Fitting requests": "--fit --via-chat --prompt-tools --max-context",
    "Repairing replies": "--fix-arguments --repair --keep-lead --repair-undeclared "
    "--repair-anywhere",
    "Asking again": "--retries --escalate-model --escalate-url --escalate-key-env",
    "Watching": "--observe --log-format --trace --capture --capture-limit",
    "Limits": "--max-request --max-held --max-depth --store-limit --request-timeout --keep-alive "
    "--shutdown-timeout",
}


class _WholeValue(click.types.StringParamType):
    """Keeps the variable of a repeatable option in one piece, where click would split it."""

    def split_envvar_value(self, rv: str) -> Sequence[str]:
        return [rv]


def parse_port(text: str) -> int:
    if not re.fullmatch(r"\s*[0-9]{1,5}\s*", text) or int(text) > 65535:
        raise ValueError(f"{text!r} is not a port number between 0 and 65535")
    return int(text)


def parse_tokens(text: str) -> int:
    """As with a model's context, 32k is 32,768."""
    count = re.fullmatch(
        r"([0-9]{1,9}|[0-9]{1,3}(?:[,_][0-9]{3}){1,2}) *(k?)", text.strip().lower()
    )
    tokens = int(count[1].replace(",", "")) * (1024 if count[2] else 1) if count else 0
    if not 0 < tokens < 1 << 31:
        raise ValueError(f"{text!r} is not a number of tokens such as 32768 or 32k")
    return tokens


def _parse_seconds(text: str) -> float:
    try:
        seconds = float(text.strip().removesuffix("s"))
    except ValueError:
        seconds = math.nan
    if not 0 < seconds <= 10**8:
        raise ValueError(f"{text!r} is not a positive number of seconds")
    return seconds


def seconds_option(
    name: str, default: float, text: str, envvar: str | None = None
) -> Callable[[F], F]:
    return option(
        name, envvar=envvar, type=_parse_seconds, metavar="S", default=str(default), help=text
    )


upstream_option = option(
    "--upstream",
    "--base-url",
    "upstreams",
    envvar="UPSTREAM_URL",
    type=_WholeValue(),
    multiple=True,  # only so that a second one is noticed
    metavar="URL",
    help="The server's root. Required.",
)


def proxy_options(*, fit: str, retries: int) -> Callable[[F], F]:
    """Adds the options that do not concern where the proxy listens or how it stops."""
    options = (
        seconds_option(
            "--timeout", Settings.timeout, "How long the server may be silent.", "UPSTREAM_TIMEOUT"
        ),
        option("--ca-file", metavar="FILE", help="Also trust this certificate authority (PEM)."),
        option(
            "--fit",
            type=click.Choice(FIT_MODES, case_sensitive=False),
            metavar="|".join(FIT_MODES),
            default=fit,
            help="Rewrite a request never, once it is refused, or also if part would be lost.",
        ),
        option(
            "--via-chat",
            is_flag=True,
            help="Send every Messages and Responses request as Chat Completions.",
        ),
        option(
            "--prompt-tools",
            is_flag=True,
            help="Always describe the tools in the prompt, and read calls from the text.",
        ),
        option(
            "--max-context",
            type=parse_tokens,
            metavar="TOKENS",
            default=str(Settings.max_context),
            help="The largest window that an Ollama model is raised to.",
        ),
        size_option(
            "--store-limit",
            Settings.store_limit,
            "Memory for the Responses turns that a client may continue; 0 keeps none.",
            least=0,
        ),
        repair_options,
        option(
            "--retries",
            type=click.IntRange(0, 100),
            metavar="N",
            default=retries,
            help="After a failed attempt, ask the server again up to N times.",
        ),
        option("--escalate-url", metavar="URL", help="Then send the conversation to this server."),
        option(
            "--escalate-model", metavar="NAME", help="Then send the conversation to this model."
        ),
        option(
            "--escalate-key-env", metavar="VAR", help="The variable with the key for escalation."
        ),
        option(
            "--client-key-env",
            metavar="VAR",
            help="The variable with the key that clients must send.",
        ),
        option("--upstream-key-env", metavar="VAR", help="The variable with the server's own key."),
        option(
            "--observe", is_flag=True, help="Count and log what would be repaired; change nothing."
        ),
        option(
            "--capture",
            type=click.Path(file_okay=False, path_type=Path),
            metavar="DIR",
            help="Save each repair and near miss here. Captures hold argument values.",
        ),
        size_option(
            "--capture-limit",
            Settings.capture_limit,
            "Past this, the oldest captures or traces go.",
        ),
        option(
            "--trace",
            type=click.Path(file_okay=False, path_type=Path),
            metavar="DIR",
            help="Save each turn's bodies here. Traces hold whole conversations.",
        ),
        option(
            "--log-format",
            type=click.Choice(["text", "json"]),
            default="text",
            help="The log's format.",
        ),
        size_option("--max-request", Settings.max_request, "A larger chat request gets 413."),
        seconds_option(
            "--request-timeout", Settings.request_timeout, "How long a client may take to send."
        ),
        seconds_option(
            "--keep-alive",
            Settings.keep_alive,
            "The longest quiet while events are held or the server is slow.",
        ),
    )

    def add_all(command: F) -> F:
        for add in reversed(options):
            command = add(command)
        return command

    return add_all


def read_settings(upstreams: Sequence[str], values: dict[str, Any]) -> Settings:
    """`values` are the command's others, which are named as the fields of `Settings`."""
    if not (upstreams and upstreams[-1].strip()):
        raise BadUsage("no upstream: set UPSTREAM_URL or --upstream, such as http://127.0.0.1:8080")
    values["upstream"] = _root(upstreams[-1], "UPSTREAM_URL or --upstream")
    if values["escalate_url"] is not None:
        values["escalate_url"] = _root(values["escalate_url"], "--escalate-url")
    for name in _KEYS:
        values[name] = _key(name, values.pop(f"{name}_env"))
    options = take_options(values)
    settings = Settings(options=options, **values)
    if settings.escalate_key and not settings.escalates:
        raise BadUsage("--escalate-key-env needs --escalate-url or --escalate-model")
    if _is_own_address(settings):
        raise BadUsage("the upstream is the proxy's own address; give the model server's port")
    return settings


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


def option_warnings(upstreams: Sequence[str], settings: Settings) -> list[str]:
    warnings = []
    if len(upstreams) > 1:
        warnings.append(
            f"--upstream was given {len(upstreams)} times, and only the last counts: "
            f"{settings.upstream}; run one proxy for each server"
        )
    if settings.observe and (settings.via_chat or settings.prompt_tools):
        warnings.append("--observe changes nothing, so --via-chat and --prompt-tools are off")
    if settings.trace:
        warnings.append(
            f"traces hold whole conversations, with any file or secret in them: {settings.trace}"
        )
    return warnings
