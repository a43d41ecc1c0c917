"""Medians, ratios to nginx, and the targets that they are held to."""

from __future__ import annotations

import statistics
from typing import Any

from benchmarks.processes import Proxy

COLUMNS = {
    "event_us": "CPU us/event",
    "leak_us": "CPU us/leaking",
    "small_us": "CPU us/small",
    "added_p50_us": "added p50 us",
    "large_us": "CPU us/400KB",
    "rest_mib": "RSS MiB rest",
    "open_mib": "RSS MiB open",
}


def summarise(proxies: list[Proxy]) -> dict[str, dict[str, Any]]:
    medians = [{k: statistics.median(v) for k, v in p.samples.items()} for p in proxies]
    floor = medians[0]
    return {
        proxy.name: {
            "median": {k: round(v, 1) for k, v in median.items()},
            "ratio": {k: round(v / floor[k], 2) for k, v in median.items() if floor.get(k, 0) > 0},
            "samples": {k: [round(x, 1) for x in v] for k, v in proxy.samples.items()},
            "notes": sorted(proxy.notes),
            "errors": proxy.errors,
        }
        for proxy, median in zip(proxies, medians, strict=True)
    }


def table(results: dict[str, dict[str, Any]]) -> str:
    rows, remarks = [["proxy", *COLUMNS.values()]], []
    for name, result in results.items():
        median, ratio = result["median"], result["ratio"]
        cells = {k: f"{v:.{1 if v < 100 else 0}f}" for k, v in median.items()}
        cells |= {k: f"{cells[k]} ({v:.1f}x)" for k, v in ratio.items()}
        rows.append([name, *(cells.get(key, "-") for key in COLUMNS)])
        remarks += [f"{name}: {note}" for note in result["notes"]]
        remarks += [f"{name}: FAILED {step}: {why}" for step, why in result["errors"].items()]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    return "\n".join(lines + remarks)


TARGETS = {"event_us": 2.7, "small_us": 7.0, "large_us": 5.0, "open_mib": 1.8}
LEAK_TARGET = 2.0  # a leaking stream's CPU per event over a clean one's


def against_targets(result: dict[str, Any]) -> str:
    ratios, median = result["ratio"], result["median"]
    rows = [(f"{COLUMNS[key]} over nginx", ratios.get(key), most) for key, most in TARGETS.items()]
    if median.keys() >= {"leak_us", "event_us"}:
        rows.append(("leaking over clean", median["leak_us"] / median["event_us"], LEAK_TARGET))
    return "\n".join(
        f"{label}: {ratio:.2f} (target {most}) {'met' if ratio <= most else 'MISSED'}"
        for label, ratio, most in rows
        if ratio is not None
    )
