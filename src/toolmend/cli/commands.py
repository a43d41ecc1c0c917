"""Commands whose help is grouped by purpose, and those that also read the settings file."""

import os
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from toolmend.cli.errors import BadUsage
from toolmend.cli.settings_file import read_settings_file, settings_path
from toolmend.printable import printable

_CONFIGURED = ("run", "proxy")
_FILE = ParameterSource.DEFAULT_MAP


class GroupedCommand(click.Command):
    def __init__(self, *args: Any, groups: Mapping[str, str], **kwargs: Any) -> None:
        """`groups` gives the flags under each heading. Any others come last."""
        super().__init__(*args, **kwargs)
        self.groups = {title: flags.split() for title, flags in groups.items()}

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        options = (param for param in self.get_params(ctx) if isinstance(param, click.Option))
        records = {option.opts[0]: option.get_help_record(ctx) for option in options}
        left = {flag: record for flag, record in records.items() if record}
        for title, flags in [*self.groups.items(), ("Other options", list(left))]:
            if rows := [left.pop(flag) for flag in flags if flag in left]:
                with formatter.section(title):
                    formatter.write_dl(rows)


class ConfiguredCommand(GroupedCommand):
    """Flags outrank variables, which outrank the file: click's own order for a default map."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        path, mistake = settings_path(), None
        # A service whose home cannot be entered has no file either.
        if os.path.lexists(path):
            commands = {name: import_module(f"toolmend.cli.{name}").command for name in _CONFIGURED}
            try:
                ctx.default_map = read_settings_file(path, str(self.name), commands)
            except BadUsage as error:
                mistake = error
        rest = super().parse_args(ctx, args)  # --help ends here, even if the file is broken
        if mistake:
            raise mistake
        return rest

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BadUsage as error:
            # The message names a flag that the user may never have typed.
            flags = {word.strip(":;,") for word in error.message.split()}
            if keys := [flag[2:] for flag in flags_set_by(_FILE, ctx) if flag in flags]:
                source = printable(f"{settings_path()} sets {', '.join(keys)}")
                raise BadUsage(f"{error.message} ({source})") from error
            raise


def settings_file_in_use() -> Path | None:
    """Its path, if the running command has taken a value from it."""
    return settings_path() if flags_set_by(_FILE, click.get_current_context()) else None


def flags_set_by(source: ParameterSource, ctx: click.Context) -> list[str]:
    options = (param for param in ctx.command.params if isinstance(param, click.Option))
    return [each.opts[0] for each in options if ctx.get_parameter_source(str(each.name)) is source]
