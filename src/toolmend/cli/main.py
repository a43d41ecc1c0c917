"""The `toolmend` command."""

import os
from importlib import import_module
from typing import Any

import click

from toolmend.cli.errors import BadUsage

COMMANDS = ("run", "proxy", "check", "compare", "replay", "fixture", "demo")


class _Commands(click.Group):
    """Loads `toolmend.cli.NAME.command` only when it is needed."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = import_module(f"toolmend.cli.{cmd_name}").command
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except click.BadParameter as error:
            # One line reads better in a service log than click's usage block.
            raise BadUsage(error.format_message()) from error


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="toolmend", prog_name="toolmend")
def main() -> None:
    """Make tool calling work between agents and self-hosted language models.

    \b
      toolmend run --upstream 127.0.0.1:8080 claude
    """
    _reserve_standard_descriptors()


def _reserve_standard_descriptors() -> None:
    """A socket would take the number of one that is closed, and libuv aborts on closing that.

    The stand-ins are not inherited, so a program that `run` starts still finds them closed.
    """
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(descriptor)
