"""The report: one self-contained page, with no scripts and no requests."""

import json
import re
from collections.abc import Sequence
from difflib import SequenceMatcher
from functools import cache
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from markupsafe import Markup

from toolmend.check.judging.finding import PASS
from toolmend.check.judging.strict_json import Json, shared_start
from toolmend.check.reports import wording
from toolmend.printable import printable

# The page stays small enough to read. trace.json has the rest.
MOST_RUNS_SHOWN = 3
FIRST_EVENTS, LAST_EVENTS = 150, 10
MOST_LINES_COMPARED = 400

_FLAG = re.compile(r"((?<!\S)--[a-z][a-z-]{0,30})")


class Piece(NamedTuple):
    text: str
    differs: bool


def render_html(results: Json, trace: Json) -> str:
    requests = {probe["id"]: probe["requests"] for probe in trace["probes"]}
    return _template().render(results=results, requests=requests)


@cache
def _template() -> Template:
    environment = Environment(
        loader=PackageLoader("toolmend.check.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_visible,
    )
    environment.globals.update(
        wording=wording, differences=differences, runs_shown=runs_shown, event_rows=event_rows
    )
    environment.filters.update(pretty=_pretty, flags_whole=_flags_whole)
    return environment.get_template("report.html")


def _visible(value: Any) -> Any:
    is_text = isinstance(value, str) and not isinstance(value, Markup)
    return printable(value, keep="\n\t") if is_text else value


def _pretty(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False)


def _flags_whole(text: str) -> Markup:
    """The text, marked so that no line breaks at a hyphen inside a flag."""
    pieces = _FLAG.split(printable(text))
    flag = Markup('<span class="flag">{}</span>')
    return Markup().join(flag.format(p) if number % 2 else p for number, p in enumerate(pieces))


def runs_shown(probe: Json) -> list[int]:
    """The number of the first run with each outcome, in order."""
    firsts: dict[str | None, int] = {}
    for number, attempt in enumerate(probe["attempts"], 1):
        firsts.setdefault(attempt["code"], number)
    ordered = sorted(firsts, key=lambda code: (code != probe["code"], code is None))
    return sorted(firsts[code] for code in ordered[:MOST_RUNS_SHOWN])


def event_rows(events: Sequence[Json]) -> list[Json]:
    rows = []
    for earlier, event in zip([events[0], *events], events, strict=False):
        name = f"event: {event['event']}\n" if "event" in event else ""
        gap = event["at"] - earlier["at"]
        rows.append(
            {"at": f"{event['at']:.3f}", "gap": f"{gap:+.3f}", "data": name + event["data"]}
        )
    left_out = len(rows) - FIRST_EVENTS - LAST_EVENTS
    if left_out > 0:
        note = {"at": "", "gap": "", "data": f"[{left_out} more events are in trace.json]"}
        rows[FIRST_EVENTS:-LAST_EVENTS] = [note]
    return rows


def differences(entry: Json) -> tuple[list[Piece], list[Piece]]:
    """The expected and the received text, cut into pieces that agree or differ."""
    expected, received = entry["expected"], entry["received"]
    if entry["status"] == PASS:
        return [Piece(expected, False)], [Piece(received, False)]
    lines = [text.splitlines(keepends=True) for text in (expected, received)]
    if max(map(len, lines)) > MOST_LINES_COMPARED:
        return _around_the_change(expected, received)
    left: list[Piece] = []
    right: list[Piece] = []
    for _, a, a_end, b, b_end in SequenceMatcher(None, lines[0], lines[1], False).get_opcodes():
        old, new = lines[0][a:a_end], lines[1][b:b_end]
        if len(old) != len(new):
            left += [Piece(line, True) for line in old]
            right += [Piece(line, True) for line in new]
            continue
        for pair in zip(old, new, strict=True):
            old_pieces, new_pieces = _around_the_change(*pair)
            left += old_pieces
            right += new_pieces
    return left, right


def _around_the_change(old: str, new: str) -> tuple[list[Piece], list[Piece]]:
    start = shared_start(old, new)
    end = shared_start(old[start:][::-1], new[start:][::-1])

    def cut(text: str) -> list[Piece]:
        stop = len(text) - end
        pieces = (
            Piece(text[:start], False),
            Piece(text[start:stop], True),
            Piece(text[stop:], False),
        )
        return [piece for piece in pieces if piece.text]

    return cut(old), cut(new)
