"""The counts of each row, with 95% intervals."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple

from benchmarks.model.chat import Verdict

_Z = NormalDist().inv_cdf(0.975)
_FAULTS = (Verdict.MISSING, Verdict.WRONG, Verdict.UNWANTED)


class Score(NamedTuple):
    """Of one row, on the questions or on the tasks."""

    row: str
    verdicts: list[Verdict]
    generations: int


def interval(count: int, total: int) -> tuple[float, float]:
    """Wilson's, which stays sound for a small sample and for a count of 0."""
    middle = (count + _Z**2 / 2) / (total + _Z**2)
    reach = _Z * math.sqrt(count * (total - count) / total + _Z**2 / 4) / (total + _Z**2)
    return max(middle - reach, 0.0), min(middle + reach, 1.0)


def table(questions: Sequence[Score], tasks: Sequence[Score]) -> str:
    """In Markdown, with its columns lined up for a terminal."""
    verdicts = [Verdict.RIGHT, *_FAULTS]
    if any(Verdict.ERROR in score.verdicts for score in (*questions, *tasks)):
        verdicts.append(Verdict.ERROR)
    rows = [["", *(verdict.capitalize() for verdict in verdicts), "Generations"]]
    for title, scores in (("questions", questions), ("tasks", tasks)):
        if total := len(scores[0].verdicts):
            rows.append([f"**{total} {title}**"] + [""] * (len(verdicts) + 1))
            rows += [_row(score, verdicts) for score in scores]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in rows)


def _row(score: Score, verdicts: Sequence[Verdict]) -> list[str]:
    counts = Counter(score.verdicts)
    cells = [_cell(counts[verdict], len(score.verdicts)) for verdict in verdicts]
    return [score.row, *cells, str(score.generations)]


def _cell(count: int, total: int) -> str:
    low, high = interval(count, total)
    return f"{count} ({low * 100:.0f} to {high:.0%})"


def comparison(score: Score, base: Score) -> str:
    """Two rows share their questions, so only those on which they differ tell them apart."""
    pairs = [
        (one is Verdict.RIGHT, other is Verdict.RIGHT)
        for one, other in zip(score.verdicts, base.verdicts, strict=True)
    ]
    gained, lost = pairs.count((True, False)), pairs.count((False, True))
    points = 100 * (gained - lost) / len(pairs)
    return f"{score.row}, against {base.row}: {points:+.0f} points ({gained} gained, {lost} lost)"
