"""The agents that `toolmend run` knows, and finding the one that was named."""

import os
import shutil
from difflib import get_close_matches

import click

from toolmend.cli.errors import BadUsage
from toolmend.launch.agents import AGENTS, agent_for
from toolmend.printable import printable


def list_agents() -> None:
    rows = [("Name", "Agent", "Installed")]
    for name, agent in AGENTS.items():
        state = "yes" if shutil.which(name) else f"no: {agent.installer} {agent.package}"
        rows.append((name, agent.title, state))
    formatter = click.HelpFormatter(width=100)
    width = max(len(title) for _, title, _ in rows)
    formatter.write_dl([(name, f"{title:{width}}  {state}") for name, title, state in rows])
    click.echo(formatter.getvalue())
    click.echo("Start one:          toolmend run --upstream 127.0.0.1:8080 NAME")
    click.echo("Any other program:  toolmend run --upstream 127.0.0.1:8080 -- COMMAND")


def locate(program: str) -> str:
    if path := shutil.which(program):
        return path
    name = printable(program)
    if os.sep in name:
        raise BadUsage(f"{name} is not a file that can be run")
    if agent := agent_for(name):
        command = f"{agent.installer} {agent.package}"
        raise BadUsage(f"{name} is not on PATH; install {agent.title} with `{command}`")
    if meant := _closest_agent(name):
        raise BadUsage(f"{name} is not on PATH; did you mean {meant}?")
    raise BadUsage(f"{name} is not on PATH; the agents known by name are {', '.join(AGENTS)}")


def _closest_agent(typed: str) -> str | None:
    names = {
        spelling.lower(): name
        for name, agent in AGENTS.items()
        for spelling in (name, agent.title, agent.package)
    }
    close = get_close_matches(typed.lower(), names, 1, cutoff=0.7)
    return names[close[0]] if close else None
