"""`toolmend run`."""

import logging
import os
import shutil
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from typing import Any

import click

from toolmend.cli.errors import BadUsage
from toolmend.cli.proxy_options import (
    option_warnings,
    parse_port,
    proxy_options,
    read_settings,
    upstream_option,
)
from toolmend.cli.repair_options import option
from toolmend.cli.run_agents import AGENTS, Agent, ModelAccess, agent_for, pointed_at
from toolmend.cli.run_summary import RunSummary
from toolmend.launch.errors import LaunchError
from toolmend.printable import printable
from toolmend.proxy.settings import Settings, StartError

_HOST = "127.0.0.1"
_PLACEHOLDER_KEY = "toolmend-placeholder"
_UNEXPLAINED_WAIT = 2  # seconds
_LEAST_CONTEXT = 8_000  # tokens, for a program that is not one of the known agents


@click.command(
    "run",
    short_help="Start an agent on a local model, through a proxy of its own.",
    # Whatever follows the command's name is the command's.
    context_settings={"allow_interspersed_args": False},
)
@upstream_option
@option("--model", metavar="NAME", help="The model to use. Needed if the server has several.")
@option(
    "--context",
    type=click.IntRange(min=1),
    metavar="TOKENS",
    help="The server's context size, in place of asking the server.",
)
@click.option(
    "--port", type=parse_port, metavar="N", default="0", help="Listen here, not on a free port."
)
@proxy_options(fit="always", retries=2)
@click.argument("program", nargs=-1, metavar=f"{'|'.join(AGENTS)}|-- COMMAND [ARGUMENTS]...")
def command(
    program: Sequence[str],
    upstreams: Sequence[str],
    model: str | None,
    context: int | None,
    log_format: str,
    **values: Any,
) -> None:
    """Start Claude Code, Codex, opencode or any other program on your own model server.

    The program talks to a proxy that lasts as long as it does. Its settings are not edited, and
    its exit code is this command's. Options of toolmend go before the program's name.
    """
    path = _locate(program)
    settings = read_settings(upstreams, values | {"host": _HOST, "shutdown_timeout": 0})
    # With a key of its own to send, the proxy drops whichever key the program sends.
    settings = replace(settings, upstream_key=settings.upstream_key or _PLACEHOLDER_KEY)

    from toolmend.cli import run_process
    from toolmend.proxy import background
    from toolmend.proxy.telemetry import logs

    summary = RunSummary()
    with ExitStack() as stack:
        try:
            with run_process.signals_blocked():
                port = stack.enter_context(background.running(settings))
        except StartError as error:
            raise BadUsage(str(error)) from error
        access = _model_access(settings, port, agent_for(path), model, context)
        arguments, environment = pointed_at(access, program, os.environ)
        for warning in option_warnings(upstreams, settings):
            _tell(f"warning: {warning}")
        _tell_the_terminal(f"status at {access.url}/_toolmend/")
        with run_process.signals_blocked():
            log_path = _start_log(log_format, summary)
            logs.log("listening", address=access.url, upstream=settings.upstream)
            try:
                code = run_process.run(path, arguments, environment)
            except OSError as error:
                raise BadUsage(f"cannot start {printable(path)}: {error.strerror}") from error
    _tell(f"{summary.line()}; log: {log_path}")
    sys.exit(code)


def _locate(program: Sequence[str]) -> str:
    if os.name != "posix":
        raise BadUsage("`toolmend run` needs Linux, macOS or WSL; use `toolmend proxy` here")
    if not program:
        raise BadUsage(f"name an agent ({', '.join(AGENTS)}), or give a command after --")
    if path := shutil.which(program[0]):
        return path
    name = printable(program[0])
    if os.sep in name:
        raise BadUsage(f"{name} is not a file that can be run")
    if agent := agent_for(name):
        raise BadUsage(
            f"{name} is not on PATH; install {agent.title} with `npm install -g {agent.package}`"
        )
    raise BadUsage(f"{name} is not on PATH; the agents known by name are {', '.join(AGENTS)}")


def _model_access(
    settings: Settings, port: int, agent: Agent | None, model: str | None, context: int | None
) -> ModelAccess:
    from toolmend.launch.model_server import ModelServer

    key = settings.client_key or _PLACEHOLDER_KEY
    try:
        server = ModelServer(_HOST, port, key, settings.upstream)
        # Any other program names its own model, so it can do without a server that lists none.
        if not model and (agent or server.models):
            model = server.only_model()
        if model and not context:
            with _explaining_a_wait(f"waiting for the server to load {model}"):
                context = server.context(model, settings.timeout)
    except LaunchError as error:
        raise BadUsage(printable(error)) from error
    if model and server.lacks(model):
        _tell(f"warning: the server does not list {model}; {server.choices()}")
    if warning := _context_warning(agent, context):
        _tell(f"warning: {warning}")
    return ModelAccess(f"http://{_HOST}:{port}", key, model, context)


@contextmanager
def _explaining_a_wait(text: str) -> Iterator[None]:
    timer = threading.Timer(_UNEXPLAINED_WAIT, _tell_the_terminal, [text])
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        timer.join()


def _context_warning(agent: Agent | None, context: int | None) -> str | None:
    if context is None:
        if agent is None:
            return None
        return (
            f"the server does not tell its context size, so {agent.title} may overrun it; "
            "give it with --context"
        )
    who, least = (agent.title, agent.least_context) if agent else ("an agent", _LEAST_CONTEXT)
    if context >= least:
        return None
    return (
        f"a context of {context} tokens is too small for {who}, which needs {least} or more; raise "
        "llama-server's -c, OLLAMA_CONTEXT_LENGTH or vLLM's --max-model-len"
    )


def _start_log(log_format: str, summary: RunSummary) -> str:
    """Sends the log to a new file that only this user can read, and gives its path."""
    from toolmend.proxy.telemetry import logs

    try:
        descriptor, path = tempfile.mkstemp(prefix="toolmend-run-", suffix=".log")
    except OSError as error:
        raise BadUsage(f"cannot make a log file: {error.strerror}; set TMPDIR") from error
    logs.configure(log_format, os.fdopen(descriptor, "w", encoding="utf-8"))
    logging.raiseExceptions = False  # a full disk must not print over the agent's screen
    logs.logger.addHandler(summary)
    return path


def _tell_the_terminal(text: str) -> None:
    if sys.stderr.isatty():
        _tell(text)


def _tell(text: str) -> None:
    with suppress(OSError):  # the terminal may have gone, and the exit code must still get out
        click.echo(f"toolmend: {printable(text)}", err=True)
