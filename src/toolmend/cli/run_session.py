"""Carries `toolmend run` out: asks the server, starts the proxy, and runs the program on it."""

import logging
import os
import secrets
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import click

from toolmend.cli.commands import settings_file_in_use
from toolmend.launch import process
from toolmend.launch.agents import agent_for
from toolmend.launch.agents.definition import Agent, ModelAccess
from toolmend.launch.environment import pointed_at
from toolmend.launch.errors import LaunchError
from toolmend.launch.model_server import ModelServer
from toolmend.launch.summary import RunSummary
from toolmend.printable import printable
from toolmend.proxy import background
from toolmend.proxy.settings import Settings
from toolmend.proxy.telemetry import logs

_PLACEHOLDER_KEY = "toolmend-placeholder"
_UNEXPLAINED_WAIT = 2  # seconds
_LEAST_CONTEXT = 8_000  # tokens, for a program that is not one of the known agents


@dataclass(frozen=True)
class ModelChoice:
    """What the user has chosen, or the server has told."""

    model: str | None
    small_model: str | None
    context: int | None
    ceiling: int | None = None  # the window that the proxy can raise an Ollama model to


def run_program(
    path: str,
    program: Sequence[str],
    settings: Settings,
    choice: ModelChoice,
    log_format: str,
    warnings: Sequence[str],
) -> int:
    """Gives the program's exit code. Raises LaunchError and StartError."""
    if settings_file := settings_file_in_use():
        _tell(f"using the settings in {settings_file}")
    agent, settings = agent_for(path), _with_keys(settings)
    choice = _completed(choice, settings, agent)
    if choice.ceiling:
        least = min(_least_context(agent), choice.ceiling, choice.context or choice.ceiling)
        settings = replace(settings, least_context=least)
    summary = RunSummary()
    with ExitStack() as stack:
        access = _model_access(settings, stack.enter_context(_proxy(settings)), choice)
        folder = stack.enter_context(_private_folder())
        arguments, environment = pointed_at(access, program, os.environ, folder)
        for warning in warnings:
            _tell(f"warning: {warning}")
        # Traces are shown only with the run's secret, if there is one.
        pages = (settings.trace and access.url_needing_no_key) or access.url
        _tell_the_terminal(f"status at {pages}/_toolmend/")
        with process.signals_blocked():
            log_path = _start_log(log_format, summary)
            logs.log("listening", address=access.url, upstream=settings.upstream)
            code = process.run(path, arguments, environment)
    _tell(f"{summary.line()}; log: {log_path}")
    return code


def _with_keys(settings: Settings) -> Settings:
    # Any local process can reach the port, and so can any web page that the user has open.
    if (settings.upstream_key or settings.escalate_key) and not settings.client_key:
        settings = replace(settings, run_secret=f"toolmend-{secrets.token_hex(16)}")
    # With a key of its own to send, the proxy drops whichever key the program sends.
    return replace(settings, upstream_key=settings.upstream_key or _PLACEHOLDER_KEY)


def _key_for(settings: Settings) -> str:
    return settings.client_key or settings.run_secret or _PLACEHOLDER_KEY


def _model_access(settings: Settings, port: int, choice: ModelChoice) -> ModelAccess:
    url = f"http://{settings.host}:{port}"
    return ModelAccess(
        url,
        _key_for(settings),
        choice.model,
        choice.context,
        choice.small_model,
        settings.timeout,
        url_needing_no_key=settings.run_secret and f"{url}/{settings.run_secret}",
    )


@contextmanager
def _proxy(settings: Settings) -> Iterator[int]:
    with ExitStack() as stack:
        with process.signals_blocked():
            port = stack.enter_context(background.running(settings))
        yield port


def _completed(choice: ModelChoice, settings: Settings, agent: Agent | None) -> ModelChoice:
    model, context, ceiling = choice.model, choice.context, None
    # A proxy that changes nothing: it has the server's key and certificate authority.
    plain = replace(settings, port=0, observe=True, capture=None, trace=None)
    with _proxy(plain) as port:
        server = ModelServer(settings.host, port, _key_for(settings), settings.upstream)
        # Any other program names its own model, so it can do without a server that lists none.
        if not model and (agent or server.models):
            model = server.only_model()
        if model and settings.fit == "always" and not settings.observe:
            ceiling = server.ceiling(model, settings.max_context)
            context = context or ceiling
        if model and not context:
            with _explaining_a_wait(f"waiting for the server to load {model}"):
                context = server.context(model, settings.timeout)
    if model and server.lacks(model):
        _tell(f"warning: the server does not list {model}; {server.choices()}")
    if choice.small_model and not (agent and agent.takes_small_model):
        _tell(f"warning: --small-model has no effect on {agent.title if agent else 'this program'}")
    elif choice.small_model and server.lacks(choice.small_model):
        _tell(f"warning: the server does not list {choice.small_model}, which --small-model names")
    choice = replace(choice, model=model, context=context, ceiling=ceiling)
    if warning := _context_warning(agent, choice, settings):
        _tell(f"warning: {warning}")
    return choice


@contextmanager
def _explaining_a_wait(text: str) -> Iterator[None]:
    timer = threading.Timer(_UNEXPLAINED_WAIT, _tell_the_terminal, [text])
    with process.signals_blocked():
        timer.start()
    try:
        yield
    finally:
        timer.cancel()
        timer.join()


def _least_context(agent: Agent | None) -> int:
    return agent.least_context if agent else _LEAST_CONTEXT


def _context_warning(agent: Agent | None, choice: ModelChoice, settings: Settings) -> str | None:
    context, least = choice.context, _least_context(agent)
    who = agent.title if agent else "an agent"
    if context is None:
        unknown = f"the server does not tell its context size, so {who} may overrun it"
        return f"{unknown}; give it with --context" if agent else None
    if choice.ceiling and context > choice.ceiling:
        return (
            f"--context is above the {choice.ceiling} tokens that this model is raised to, so "
            f"{who} may overrun them; leave it out, or see --max-context"
        )
    if context >= least:
        return None
    if choice.ceiling is None:
        remedy = "raise llama-server's -c, OLLAMA_CONTEXT_LENGTH or vLLM's --max-model-len"
    elif context < choice.ceiling:
        remedy = "raise --context, or leave it out"
    elif context >= settings.max_context:
        remedy = "raise --max-context"
    else:
        remedy = "this model was trained for no more, so choose another"
    shortfall = f"a context of {context} tokens is too small for {who}, which needs {least} or more"
    return f"{shortfall}; {remedy}"


@contextmanager
def _private_folder() -> Iterator[Path]:
    try:
        folder = tempfile.TemporaryDirectory(prefix="toolmend-agent-", ignore_cleanup_errors=True)
    except OSError as error:
        raise LaunchError(f"cannot make a folder: {error.strerror}; set TMPDIR") from error
    with folder as path:
        yield Path(path)


def _start_log(log_format: str, summary: RunSummary) -> str:
    """Sends the log to a new file that only this user can read, and gives its path."""
    try:
        descriptor, path = tempfile.mkstemp(prefix="toolmend-run-", suffix=".log")
    except OSError as error:
        raise LaunchError(f"cannot make a log file: {error.strerror}; set TMPDIR") from error
    logs.configure(log_format, os.fdopen(descriptor, "w", encoding="utf-8"))
    logging.raiseExceptions = False  # a full disk must not print over the agent's screen
    logs.logger.addHandler(summary)
    return path


def _tell_the_terminal(text: str) -> None:
    if os.isatty(2):
        _tell(text)


def _tell(text: str) -> None:
    with suppress(OSError):  # the terminal may have gone, and the exit code must still get out
        if sys.stderr:
            click.echo(f"toolmend: {printable(text)}", err=True)
