"""What the checker prints. Rich on a terminal, plain when piped, and never a control character."""

import contextlib
import itertools
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import TextIO

from toolmend.check.probes import SUITES
from toolmend.check.probes.kit import Probe
from toolmend.check.reports import wording
from toolmend.check.reports.wording import Json, printable
from toolmend.check.run import Plan, Progress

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
def progress(route: str, plan: Plan) -> Iterator[Progress]:
    total = len(plan.probes) * plan.repeat
    if not sys.stderr.isatty():
        numbers = itertools.count(1)

        def log(probe: Probe, status: str | None) -> None:
            if status:
                note(f"[{next(numbers)}/{total} {route}] {probe.id}: {status}")

        yield log
        return

    from rich import progress as rich
    from rich.console import Console

    columns = (
        rich.SpinnerColumn("line"),
        rich.TextColumn("{task.description}"),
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

        yield advance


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
    rows = (
        (probe.id, next(name for name, ids in SUITES.items() if probe.id in ids), probe.description)
        for probe in probes
    )
    show_table(["Probe", "From suite", "Passes when"], rows)


def show_results(results: Json) -> None:
    rows = wording.outcome_table(results)
    say()
    show_table(list(rows[0]), (row.values() for row in rows))
    for title, field in (("Warnings:", "warnings"), ("What to do:", "advice")):
        if groups := wording.grouped(results, field):
            say()
            say(title)
            for text, ids in groups.items():
                everyone = len(ids) == len(rows) > 1
                say(f"  {'all probes' if everyone else ', '.join(ids)}: {text}")
    if results["proxy_command"]:
        say()
        say("The proxy cures the repairable failures. Start it, and point your client at it:")
        say(f"  {results['proxy_command']}")
    say()
    say(f"{wording.verdict(results)}: {wording.tally(results['summary'])}.")
    if results["summary_with_proxy"]:
        say(f"With the proxy: {wording.tally(results['summary_with_proxy'])}.")
    if figures := wording.figures(results["probes"]):
        say(f"Measured: {figures}.")
    if results["synthetic"]:
        say(wording.SYNTHETIC)
