"""`toolmend check`: its options."""

from typing import Any

import click

from toolmend.check.defaults import (
    DEFAULT_FORCE,
    DEFAULT_KEY_VARIABLE,
    DEFAULT_MAX_BYTES,
    DEFAULT_TIMEOUT_S,
)
from toolmend.cli.commands import GroupedCommand
from toolmend.launch.agents import AGENTS, KNOWN_CLIENTS


def _stored_name(ctx: click.Context, param: click.Parameter, name: str | None) -> str | None:
    return (name in AGENTS and AGENTS[name].client_name) or name


@click.command(
    "check",
    cls=GroupedCommand,
    groups={
        "Common options": "--base-url --model --client --with-proxy",
        "What to send": "--api --suite --probes --list --request --tools --force --extra-body",
        "How often": "--repeat --concurrency --min-pass-rate",
        "The connection": "--api-key-env --header --ca-file --timeout --max-response-bytes",
        "Reports": "--output --junit --markdown",
    },
    short_help="Test whether an agent will work on a server.",
)
@click.option(
    "--base-url",
    "--upstream",
    "base_url",
    metavar="URL",
    help="The API's address, such as localhost:8080/v1.",
)
@click.option("--model", metavar="NAME", help="Default: the only model that the server lists.")
@click.option(
    "--client",
    type=click.Choice(sorted({*AGENTS, *KNOWN_CLIENTS})),
    callback=_stored_name,
    metavar="NAME",
    help="An agent that `toolmend run` lists, or open-webui: use its API, and add two probes in "
    "the shapes of its requests.",
)
@click.option(
    "--api",
    type=click.Choice(["chat", "messages", "responses", "ollama"]),
    help="The API to run the probes on. Default: that of --client or --request, or else chat.",
)
@click.option(
    "--request",
    metavar="FILE",
    help="Send your own saved request, and shrink it if the server refuses it.",
)
@click.option(
    "--suite",
    type=click.Choice(["core", "standard", "full"]),
    help="core: 5 probes. standard (the default): also auto and many-tools. full: all 20.",
)
@click.option("--probes", metavar="A,B", multiple=True, help="Run these probes, not a suite.")
@click.option("--list", "list_probes", is_flag=True, help="Describe the probes, and send nothing.")
@click.option(
    "--force",
    type=click.Choice(["required", "named"]),
    default=DEFAULT_FORCE,
    show_default=True,
    help="The tool_choice that forces a call.",
)
@click.option(
    "--repeat",
    type=click.IntRange(1, 10_000),
    default=1,
    metavar="N",
    help="Run each probe N times, and report k of N with a 95% interval.",
)
@click.option(
    "--concurrency",
    type=click.IntRange(1, 256),
    default=1,
    metavar="N",
    help="Send up to N requests side by side.",
)
@click.option(
    "--min-pass-rate",
    type=click.FloatRange(0, 1),
    default=1.0,
    show_default=True,
    metavar="RATE",
    help="The share of its runs that a probe must pass.",
)
@click.option(
    "--with-proxy",
    is_flag=True,
    help="Run every probe again through a live proxy, with the recommended options.",
)
@click.option(
    "--tools",
    metavar="FILE",
    help="Your own tools, for many-tools and awkward-schemas: an OpenAI, Anthropic or MCP "
    "listing, or a saved request.",
)
@click.option("--extra-body", metavar="JSON", help="Fields to add to every request.")
@click.option(
    "--api-key-env",
    metavar="VAR",
    default=DEFAULT_KEY_VARIABLE,
    show_default=True,
    help="The environment variable that holds the API key.",
)
@click.option(
    "--header",
    "headers",
    metavar="'NAME: VALUE'",
    multiple=True,
    help="Another request header. Its value is never saved.",
)
@click.option("--ca-file", metavar="FILE", help="Also trust this certificate authority (PEM).")
@click.option(
    "--timeout",
    type=click.FloatRange(0, 86_400, min_open=True),
    default=DEFAULT_TIMEOUT_S,
    show_default=True,
    metavar="SECONDS",
    help="The wall-clock limit for each request.",
)
@click.option(
    "--max-response-bytes",
    type=click.IntRange(min=1),
    default=DEFAULT_MAX_BYTES,
    metavar="N",
    help=f"The largest reply, after decompression too. Default: {DEFAULT_MAX_BYTES >> 20} MiB.",
)
@click.option(
    "--output",
    metavar="DIR",
    help="A new directory for report.html, results.json and trace.json. "
    "Default: toolmend-report-TIMESTAMP.",
)
@click.option("--junit", metavar="FILE", help="Also write JUnit XML.")
@click.option("--markdown", metavar="FILE", help="Also write a Markdown summary for a bug report.")
@click.option("--demo", is_flag=True, help="Check the built-in synthetic endpoint.")
@click.option("--demo-broken", is_flag=True, help="Check the synthetic endpoint as it leaks calls.")
def command(**given: Any) -> None:
    """Test whether a server takes an agent's requests and returns its tool calls intact.

    \b
      toolmend check --upstream 127.0.0.1:8080 --client codex --with-proxy

    No generated call is ever executed. Exits with 0 if the probes pass, 1 if one fails or none
    passes, and 2 for bad usage.
    """
    from toolmend.cli.check_inputs import CheckOptions
    from toolmend.cli.check_session import check

    raise SystemExit(check(CheckOptions(**given)))
