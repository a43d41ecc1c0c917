"""What the checker prints. Rich on a terminal, plain when piped, and never a control character."""

import contextlib
import itertools
import shutil
import sys
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from typing import TextIO

from toolmend.check.judging.strict_json import Json
from toolmend.check.probes import NEEDED_OPTIONS, SUITES
from toolmend.check.probes.kit import Probe
from toolmend.check.reports import wording
from toolmend.check.run import CheckPlan, CheckProgress
from toolmend.printable import printable

# Below this width the last column would be a sliver, so it goes under its row.
_LEAST_LAST_COLUMN = 44
_COLOURS = {
    **dict.fromkeys(["pass", "fixed"], "green"),
    **dict.fromkeys(["fail", "error", "regressed"], "red"),
    **dict.fromkeys(["inconclusive", "unsupported"], "yellow"),
}


def say(line: str = "") -> None:
    _write(sys.stdout, line)


def note(line: str) -> None:
    _write(sys.stderr, line)


def _write(stream: TextIO, line: str) -> None:
    stream.write(_encodable(line, stream) + "\n")
    stream.flush()


def _encodable(text: str, stream: TextIO) -> str:
    encoding = stream.encoding or "utf-8"
    return printable(text).encode(encoding, "backslashreplace").decode(encoding)


@contextlib.contextmanager
def progress(route: str, plan: CheckPlan) -> Iterator[CheckProgress]:
    total = len(plan.probes) * plan.repeat
    if not sys.stderr.isatty():
        numbers = itertools.count(1)

        def log(probe: Probe, status: str | None) -> None:
            if status:
                note(f"[{next(numbers)}/{total} {route}] {probe.id}: {status}")

        yield CheckProgress(log, note)
        return

    from rich import progress as rich
    from rich.console import Console

    columns = (
        rich.SpinnerColumn("line"),
        rich.TextColumn("{task.description}", markup=False),
        rich.BarColumn(),
        rich.MofNCompleteColumn(),
        rich.TimeElapsedColumn(),
    )
    with rich.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(route, total=total)

        def advance(probe: Probe, status: str | None) -> None:
            if status:
                bar.advance(task)
            else:
                bar.update(task, description=f"{route}: {probe.id:<15}")

        yield CheckProgress(advance, lambda step: bar.update(task, description=step))


def show_table(header: Sequence[str], rows: Iterable[Iterable[str]]) -> None:
    lines = [[_encodable(cell, sys.stdout) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) + 2 for column in zip(*lines, strict=True)][:-1]
    if not sys.stdout.isatty():
        for *cells, last in lines:
            say(("".join(map(str.ljust, cells, widths)) + last).rstrip())
        return

    from rich.console import Console
    from rich.text import Text

    console = Console()
    longest = max(len(line[-1]) for line in lines)
    fits = console.width - sum(widths) >= min(longest, _LEAST_LAST_COLUMN)
    indent = sum(widths) if fits else 4
    for number, (*cells, last) in enumerate(lines):
        text = Text(style="" if number else "bold")
        for cell, width in zip(cells, widths, strict=True):
            text.append(cell.ljust(width), _COLOURS.get(cell.partition(" ")[0]))
        if last and (fits or number):
            parts = Text(last, _COLOURS.get(last, "")).wrap(
                console, max(20, console.width - indent)
            )
            for index, part in enumerate(parts):
                part.rstrip()
                text.append("" if fits and not index else "\n" + " " * indent).append(part)
        text.rstrip()
        console.print(text, soft_wrap=True)


def show_probes(probes: Sequence[Probe]) -> None:
    sources = {name: suite for suite, ids in reversed(SUITES.items()) for name in ids}
    rows = ((p.id, (sources | NEEDED_OPTIONS)[p.id], p.description) for p in probes)
    show_table(["Probe", "From suite", "Passes when"], rows)


def _say_wrapped(text: str, indent: str = "") -> None:
    """On a terminal, lines break between words, so that no flag is cut in two."""
    if not sys.stdout.isatty():
        say(indent + text)
        return
    wrapper = textwrap.TextWrapper(
        shutil.get_terminal_size().columns,
        initial_indent=indent,
        subsequent_indent=2 * indent,
        break_long_words=False,
        break_on_hyphens=False,
    )
    for line in wrapper.wrap(printable(text)):
        say(line)


def show_results(results: Json) -> None:
    _show_verdict(results)
    lists = {
        "What to do:": [
            f"{wording.names(c, results)}: {c.advice}" for c in wording.causes(results)
        ],
        "Warnings:": [f"{text}." for text in wording.warnings(results)],
    }
    for title, lines in lists.items():
        if lines:
            say()
            say(title)
            for line in lines:
                _say_wrapped(line, "  ")
    rows = wording.outcome_table(results)
    for row in rows:
        if "Reason" in row and row["Reason"] == results["verdict"]["reason"]:
            row["Reason"] = "as above"
    say()
    show_table(list(rows[0]), (row.values() for row in rows))
    say()
    proxied = results["summary_with_proxy"]
    say(f"{'Direct: ' if proxied else ''}{wording.tally(results['summary'])}.")
    if proxied:
        say(f"With the proxy: {wording.tally(proxied)}.")
    if figures := wording.figures(results["probes"]):
        say(f"Measured: {figures}.")
    if results["synthetic"]:
        _say_wrapped(wording.SYNTHETIC)


def _show_verdict(results: Json) -> None:
    note("")
    say(f"{wording.headline(results)}.")
    if why := wording.why(results):
        _say_wrapped(why)
    if results["proxy_command"]:
        _say_wrapped(wording.proxy_offer(results))
        say(f"  {results['proxy_command']}")
