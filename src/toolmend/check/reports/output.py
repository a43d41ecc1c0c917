"""Writes a run's files, readable by their owner only."""

import itertools
import json
import os
import time
from pathlib import Path
from typing import Any

from toolmend.check.reports.html import render_html

REPORT, RESULTS, TRACE = "report.html", "results.json", "trace.json"
SMALLEST_REQUEST = "smallest-request.json"
FILES = (REPORT, RESULTS, TRACE, SMALLEST_REQUEST)


def new_directory(path: Path) -> Path:
    """Raises FileExistsError if anything is at `path`, even an empty directory or a link."""
    if not path.parent.exists():
        path.parent.mkdir(parents=True)
    path.mkdir(mode=0o700)
    path.chmod(0o700)  # whatever the umask
    return path


def timestamped_directory(prefix: str) -> Path:
    name = f"{prefix}-{time.strftime('%Y%m%d-%H%M%S')}"
    suffixes = (f"-{number}" if number > 1 else "" for number in itertools.count(1))
    while True:
        try:
            return new_directory(Path(name + next(suffixes)))
        except FileExistsError:
            continue


def write_private(path: Path, text: str, *, replace: bool = False) -> None:
    flags = os.O_WRONLY | os.O_CREAT | (os.O_TRUNC if replace else os.O_EXCL)
    with open(os.open(path, flags, 0o600), "w", encoding="utf-8", newline="\n") as file:
        if path.is_file() and not path.is_symlink():  # not /dev/stdout, say
            path.chmod(0o600)
        file.write(text)


def write_run(directory: Path, results: dict[str, Any], trace: dict[str, Any]) -> Path:
    """Returns the report's path."""
    write_private(directory / RESULTS, json.dumps(results, indent=2) + "\n")
    # Indentation would take a request past its bound, so each one gets a line of its own instead.
    text = json.dumps(trace).replace('{"route": "', '\n{"route": "')
    write_private(directory / TRACE, text + "\n")
    write_private(directory / REPORT, render_html(results, trace))
    return directory / REPORT


def write_smallest_request(directory: Path, request: dict[str, Any]) -> Path:
    write_private(directory / SMALLEST_REQUEST, json.dumps(request, indent=2) + "\n")
    return directory / SMALLEST_REQUEST
