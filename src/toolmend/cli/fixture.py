"""`toolmend fixture`."""

import contextlib
import os
import signal
import threading

import click

from toolmend.cli.errors import BadUsage


class _ListsFaults(click.Command):
    """Ends its help with the faults, which `toolmend --help` then need not load."""

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        from toolmend.fixture.faults import FAULTS

        with formatter.section("Faults"):
            formatter.write_dl([(name, fault.description) for name, fault in FAULTS.items()])


@click.command("fixture", cls=_ListsFaults, short_help="Serve a synthetic endpoint to check.")
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=8090,
    show_default=True,
    help="The port on 127.0.0.1; 0 takes a free one.",
)
@click.option("--fault", metavar="NAME", help="Answer with one of the faults below.")
def command(port: int, fault: str | None) -> None:
    """Serve a synthetic endpoint, on all four APIs, that passes every probe or has a fault."""
    from toolmend.fixture.faults import FAULTS
    from toolmend.fixture.server import running_fixture

    if fault is not None and fault not in FAULTS:
        raise BadUsage(f"unknown --fault {fault!r}; the faults are {', '.join(FAULTS)}")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt), contextlib.ExitStack() as stack:
        try:
            root = stack.enter_context(running_fixture(fault, port))
        except OSError as error:
            cause = os.strerror(error.errno or 0)
            raise BadUsage(f"cannot listen on port {port}: {cause}; try another --port") from error
        click.echo(
            f"Synthetic endpoint at {root}/v1 with {f'fault {fault}' if fault else 'no fault'}"
        )
        threading.Event().wait()
