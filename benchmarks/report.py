"""Medians, their ratios to nginx, and the targets that those are held to."""

from __future__ import annotations

import statistics
from typing import Any, NamedTuple

from benchmarks.processes import Proxy


class Measure(NamedTuple):
    title: str
    target: float | None = None
    over: str | None = None  # the measure that it is divided by, if not the same one
    of: str = "nginx"  # whose that is


MEASURES = {
    "event_us": Measure("us/event, Chat", 2.7),
    "messages_us": Measure("us/event, Messages", 2.7),
    "ollama_us": Measure("us/event, Ollama", 2.7),
    "responses_us": Measure("us/event, Responses", 3.2),
    "usage_us": Measure("us/event, Chat with usage", 3.2),
    "to_messages_us": Measure("us/event, Chat to Messages", 6, "event_us"),
    "to_responses_us": Measure("us/event, Chat to Responses", 6, "event_us"),
    "leak_us": Measure("us/event, short leak (over clean)", 2, "event_us", "toolmend"),
    "file_us": Measure("us/event, leaked file (over clean)", 2, "event_us", "toolmend"),
    "small_us": Measure("us/small request", 7),
    "added_p50_us": Measure("us added to its p50 latency"),
    "large_us": Measure("us/400 KB request", 5),
    "fitted_messages_us": Measure("us/400 KB fitted, Messages", 25, "large_us"),
    "fitted_responses_us": Measure("us/400 KB fitted, Responses", 25, "large_us"),
    "rest_mib": Measure("MiB at rest"),
    "open_mib": Measure("MiB with streams open", 1.8),
}


def summarise(proxies: list[Proxy]) -> dict[str, dict[str, Any]]:
    medians = {
        proxy.name: {key: statistics.median(v) for key, v in proxy.samples.items() if v}
        for proxy in proxies
    }

    def floor(key: str) -> float:
        return medians[MEASURES[key].of].get(MEASURES[key].over or key, 0)

    return {
        proxy.name: {
            "median": {k: round(v, 1) for k, v in median.items()},
            "ratio": {k: round(v / floor(k), 2) for k, v in median.items() if floor(k) > 0},
            "samples": {k: [round(x, 1) for x in v] for k, v in proxy.samples.items()},
            "notes": sorted(proxy.notes),
            "errors": proxy.errors,
        }
        for proxy, median in zip(proxies, medians.values(), strict=True)
    }


def table(results: dict[str, dict[str, Any]]) -> str:
    rows = [["", *results, "target"]]
    for key, measure in MEASURES.items():
        if key in results["toolmend"]["median"]:
            cells = [_cell(result, key) for result in results.values()]
            rows.append([measure.title, *cells, _against_target(results["toolmend"], key)])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    for name, result in results.items():
        lines += [f"{name}: {note}" for note in result["notes"]]
        lines += [f"{name}: FAILED {step}: {why}" for step, why in result["errors"].items()]
    return "\n".join(lines)


def _cell(result: dict[str, Any], key: str) -> str:
    median, ratio = result["median"].get(key), result["ratio"].get(key)
    if median is None:
        return "-"
    return f"{median:.{1 if median < 100 else 0}f}" + (f" ({ratio:.2f}x)" if ratio else "")


def _against_target(result: dict[str, Any], key: str) -> str:
    target, ratio = MEASURES[key].target, result["ratio"].get(key)
    if target is None or ratio is None:
        return ""
    return f"{target} {'met' if ratio <= target else 'MISSED'}"
