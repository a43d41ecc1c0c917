"""The real servers with one slot, and their own account of each prompt that they have read."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, Protocol

from tests.support.servers import MODEL, llama_server, ollama_server
from tests.support.upstream import eventually, send

ANSWER = "Settled"  # one token, so that no stream cuts it up
# With a cue, though it never comes, the model has about as many tokens to a text as a real one.
_SCRIPT = {"": ANSWER, "NEVER_CUED": "This is never said."}


class Run(NamedTuple):
    """One prompt that reached the model."""

    size: int  # in tokens
    read: int  # those of them that were not in the cache
    text: str | None  # if the server shows it


class Activity(NamedTuple):
    runs: list[Run]
    loads: int = 0
    is_cut: bool = False  # the server left out a part of a prompt


class Meter(Protocol):
    url: str

    def since_last_asked(self) -> Activity:
        """Ask after a turn has been answered."""


class LlamaMeter:
    _TIMINGS = re.compile(
        r"prompt eval time =.*?/ +(\d+) tokens.*?eval time =.*?/ +(\d+) tokens.*?n_tokens = (\d+)",
        re.DOTALL,
    )

    def __init__(self, process: Any) -> None:
        self.url = process.url
        self._process = process
        self._runs_given = 0

    def since_last_asked(self) -> Activity:
        runs = eventually(self._all_runs)[self._runs_given :]
        self._runs_given += len(runs)
        if runs:
            runs[-1] = runs[-1]._replace(text=json.loads(self._get("/slots"))[0]["prompt"])
        return Activity(runs)

    def _all_runs(self) -> list[Run] | None:
        """None until the log, which is written late, adds up to the server's own counter."""
        total = re.findall(r"^llamacpp:prompt_tokens_total (\S+)", self._get("/metrics"), re.M)
        timings = (map(int, found) for found in self._TIMINGS.findall(self._process.log()))
        # The slot holds the prompt and all of the reply but its last token.
        runs = [Run(held - (written - 1), read, None) for read, written, held in timings]
        return runs if sum(run.read for run in runs) == float(total[0]) else None

    def _get(self, path: str) -> str:
        with send(self._process.port, "GET", path) as reply:
            return str(reply.read().decode())


class OllamaMeter:
    """Reads the trace log, since `prompt_eval_count` includes cached tokens."""

    _RUN = re.compile(
        r'msg="completion request" prompt=("(?:[^"\\]|\\.)*+")'
        r'.*?msg="loading cache slot".*? prompt=(\d+) used=\d+ remaining=(\d+)',
        re.DOTALL,
    )

    def __init__(self, server: Any) -> None:
        self.url = server.url
        self._process = server.process
        self._log_given = 0

    def since_last_asked(self) -> Activity:
        log = eventually(self._new_log)
        self._log_given += len(log)
        runs = [Run(int(size), int(read), text) for text, size, read in self._RUN.findall(log)]
        return Activity(runs, log.count("Operation:commit"), "truncating input" in log)

    def _new_log(self) -> str | None:
        """None until the model's process, whose lines come late, has told of every prompt."""
        log = str(self._process.log()[self._log_given :])
        marks = ('msg="completion request" prompt=', 'msg="loading cache slot"')
        return log if {*map(log.count, marks)} == {len(self._RUN.findall(log))} else None


@contextmanager
def metered_llama(template: str, window: int | None) -> Iterator[Meter]:
    shows_prompt = {"LLAMA_SERVER_SLOTS_DEBUG": "1"}
    with llama_server(_SCRIPT, template, "--metrics", context=window, variables=shows_prompt) as up:
        yield LlamaMeter(up)


@contextmanager
def metered_ollama(template: str, window: int | None) -> Iterator[Meter]:
    """With no `window`, Ollama's default holds."""
    variables = {"OLLAMA_DEBUG": "2", "OLLAMA_NUM_PARALLEL": "1"}
    with ollama_server(**variables, OLLAMA_CONTEXT_LENGTH=str(window or "")) as server:
        server.create(MODEL, _SCRIPT, template)
        yield OllamaMeter(server)
