"""The one way a command reports bad usage."""

import click


class BadUsage(click.ClickException):
    """Printed as one line, with exit code 2."""

    exit_code = 2
