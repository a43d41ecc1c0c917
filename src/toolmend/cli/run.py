"""`toolmend run`."""

import os
import sys
from collections.abc import Sequence
from typing import Any

import click
from click.core import ParameterSource

from toolmend.cli.commands import ConfiguredCommand, flags_set_by
from toolmend.cli.errors import BadUsage
from toolmend.cli.proxy_options import (
    SHARED_GROUPS,
    option_warnings,
    parse_port,
    parse_tokens,
    proxy_options,
    read_settings,
    upstream_option,
)
from toolmend.cli.repair_options import option
from toolmend.cli.run_listing import list_agents, locate
from toolmend.launch.errors import LaunchError
from toolmend.printable import printable
from toolmend.proxy.settings import StartError


@click.command(
    "run",
    cls=ConfiguredCommand,
    groups={
        "Common options": "--upstream --model --small-model --context --timeout --port",
        **SHARED_GROUPS,
    },
    short_help="Start an agent on a local model, through a proxy of its own.",
    # Whatever follows the command's name is the command's.
    context_settings={"allow_interspersed_args": False},
)
@upstream_option
@option("--model", metavar="NAME", help="The model to use. Needed if the server has several.")
@option("--small-model", metavar="NAME", help="The model for background requests, such as titles.")
@option(
    "--context",
    type=parse_tokens,
    metavar="TOKENS",
    help="The server's context size, such as 32k, in place of asking the server.",
)
@click.option(
    "--port", type=parse_port, metavar="N", default="0", help="Listen here, not on a free port."
)
@proxy_options(fit="always", retries=2)
@click.argument("program", nargs=-1, metavar="AGENT|-- COMMAND [ARGUMENTS]...")
def command(
    program: Sequence[str],
    upstreams: Sequence[str],
    model: str | None,
    small_model: str | None,
    context: int | None,
    log_format: str,
    **values: Any,
) -> None:
    """Start a coding agent, or any other program, on your own model server.

    \b
      toolmend run --upstream 127.0.0.1:8080 claude

    `toolmend run` alone lists the agents. The program talks to a proxy that lasts as long as it
    does. Its settings are not edited, and its exit code is this command's. Options of toolmend go
    before the program's name, or into ~/.config/toolmend/config.toml.
    """
    if not program:
        if flags_set_by(ParameterSource.COMMANDLINE, click.get_current_context()):
            raise BadUsage("name an agent, or give a command after --; `toolmend run` lists them")
        return list_agents()
    if os.name != "posix":
        raise BadUsage("`toolmend run` needs Linux, macOS or WSL; use `toolmend proxy` here")
    path = locate(program[0])
    settings = read_settings(upstreams, values | {"host": "127.0.0.1", "shutdown_timeout": 0})

    from toolmend.cli.run_session import ModelChoice, run_program

    choice = ModelChoice(model, small_model, context)
    warnings = option_warnings(upstreams, settings)
    try:
        sys.exit(run_program(path, program, settings, choice, log_format, warnings))
    except (LaunchError, StartError) as error:
        raise BadUsage(printable(error)) from error
