"""How many prompt tokens a real server has to read for twenty turns of an agent. Linux only.

    python -m benchmarks.conversation ['other=toolmend proxy --port {port} --upstream {upstream}']
        [--only 'ollama codex' ...]

Each row has a fresh proxy, and a fresh server with one slot and a scripted model. Commands that are
given run in place of this checkout's proxy, and the row's `--fit` and `--retries 2` are added.

read     prompt tokens that were not in the server's cache, by its own count, probes included
least    the first prompt, then what each turn's prompt has after its common start with the last
ratio    read over least, leaving out what had to be read again after a reload
last     the size of the last prompt, which is the least for a prompt that only ever grows
changes  turns whose prompt did not begin with the one before, which makes `least` larger
probes   prompts that ran the model beyond one a turn

Exits 1 if a turn gets no answer.
"""

from __future__ import annotations

import argparse
import asyncio
import http.client
import json
import operator
import signal
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from benchmarks import agents
from benchmarks.agents import Agent
from benchmarks.meters import ANSWER, Activity, Meter, Run, metered_llama, metered_ollama
from benchmarks.payloads import BenchError
from benchmarks.peers import HOST
from benchmarks.processes import argv_of, free_port, launch
from benchmarks.proxy import TOOLMEND, named_command
from tests.agents.backends import LENIENT, STRICT
from tests.support.servers import MODEL, OLLAMA_JSON_TOOLS, OLLAMA_NO_TOOLS, PATIENCE

TARGET = 1.1
WINDOW = 16384
_OPENING_OF_REPLY = 16  # tokens at the end of a prompt, which the next one need not repeat
_LINE = "{:<44}{:>7}{:>7}{:>7}{:>7}{:>9}{:>8}{:>9}  {}"


class Row(NamedTuple):
    setup: str
    server: Callable[[str, int | None], AbstractContextManager[Meter]]
    template: str
    agent: Agent
    fit: str
    window: int | None = WINDOW

    @property
    def name(self) -> str:
        return f"{self.setup} {self.agent.name} {self.fit}"


def rows() -> Iterator[Row]:
    coders = (agents.CLAUDE_CODE, agents.CODEX, agents.OPENCODE)
    for fit in ("always", "refused"):
        for setup, server, template, webui in (
            ("llama.cpp lenient", metered_llama, LENIENT, agents.OPEN_WEBUI),
            ("llama.cpp strict", metered_llama, STRICT, agents.OPEN_WEBUI),
            ("ollama lenient", metered_ollama, OLLAMA_JSON_TOOLS, agents.OPEN_WEBUI_ON_OLLAMA),
            ("ollama no-tools", metered_ollama, OLLAMA_NO_TOOLS, agents.OPEN_WEBUI_ON_OLLAMA),
        ):
            yield from (Row(setup, server, template, agent, fit) for agent in (*coders, webui))
    setup = "ollama default-window"
    yield Row(setup, metered_ollama, OLLAMA_JSON_TOOLS, agents.OPENCODE, "always", None)


@dataclass
class Tally:
    read: int = 0
    read_for_reloads: int = 0
    least: int = 0
    changes: int = 0
    probes: int = 0
    reloads: int = 0
    cut_turns: int = 0
    last: Run | None = None

    def add_turn(self, activity: Activity) -> None:
        # Probes are short, and of two attempts the later was the one that counted.
        own = max(reversed(activity.runs), key=lambda run: run.size)
        kept = _common_start(self.last, own) if self.last else 0
        reloads = activity.loads if self.last else max(activity.loads - 1, 0)
        self.read += sum(run.read for run in activity.runs)
        self.least += own.size - kept
        if reloads:
            self.read_for_reloads += max(kept - (own.size - own.read), 0)
        self.changes += self.last is not None and kept < self.last.size - _OPENING_OF_REPLY
        self.probes += len(activity.runs) - 1
        self.reloads += reloads
        self.cut_turns += activity.is_cut
        self.last = own

    @property
    def ratio(self) -> float:
        return (self.read - self.read_for_reloads) / self.least

    @property
    def verdict(self) -> str:
        if self.cut_turns:  # reading less of the conversation is no saving
            return f"MISSED: the server cut {self.cut_turns} prompts short"
        return "met" if self.ratio <= TARGET else "MISSED"


def _common_start(before: Run, now: Run) -> int:
    """In tokens. Where the texts part, those are taken to be spread evenly over the first."""
    share = 1.0
    if before.text and now.text:
        same = takewhile(bool, map(operator.eq, before.text, now.text))
        share = sum(same) / len(before.text)
    return min(round(before.size * share), now.size - 1)


@contextmanager
def proxy_before(url: str, command: str, fit: str) -> Iterator[int]:
    port = free_port()
    argv = argv_of(command, port, url)
    argv += ["--fit", fit, "--retries", "2"]
    with tempfile.TemporaryDirectory() as folder, launch("", argv, port, Path(folder)) as proxy:
        asyncio.run(proxy.wait_ready())
        yield port


def take_turn(port: int, path: str, request: object) -> None:
    with closing(http.client.HTTPConnection(HOST, port, timeout=PATIENCE)) as connection:
        connection.request("POST", path, json.dumps(request), {"Content-Type": "application/json"})
        reply = connection.getresponse()
        body = reply.read()
    if reply.status != 200 or ANSWER.encode() not in body:
        raise BenchError(f"status {reply.status}, {body[-200:]!r}")


def measure(row: Row, command: str) -> Tally:
    tally = Tally()
    with (
        row.server(row.template, row.window) as meter,
        proxy_before(meter.url, command, row.fit) as port,
    ):
        for number, request in enumerate(row.agent.requests(MODEL), 1):
            try:
                take_turn(port, row.agent.path, request)
            except (BenchError, OSError, http.client.HTTPException) as error:
                raise BenchError(f"turn {number}: {error}") from error
            tally.add_turn(meter.since_last_asked())
    return tally


def line(row: Row, tally: Tally) -> str:
    assert tally.last
    sizes = tally.read, tally.least, f"{tally.ratio:.2f}", tally.last.size
    return _LINE.format(row.name, *sizes, tally.changes, tally.probes, tally.reloads, tally.verdict)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("proxies", nargs="*", type=named_command, metavar="NAME=COMMAND")
    parser.add_argument(
        "--only", nargs="+", default=[""], metavar="WORDS", help="rows whose name has all the words"
    )
    options = parser.parse_args()
    wanted = [set(words.split()) for words in options.only]
    chosen = [row for row in rows() if any(words <= set(row.name.split()) for words in wanted)]
    if not chosen:
        parser.error("no row has those words; a row is named as in: " + next(rows()).name)

    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # unwind, so servers are stopped
    columns = ("read", "least", "ratio", "last", "changes", "probes", "reloads", f"target {TARGET}")
    has_failed = False
    for name, command in options.proxies or [("toolmend", TOOLMEND)]:
        print(_LINE.format(name, *columns))
        for row in chosen:
            try:
                print(line(row, measure(row, command)), flush=True)
            except BenchError as error:
                has_failed = True
                print(f"{row.name}: FAILED {error}", flush=True)
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())
