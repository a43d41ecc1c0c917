"""One line per event, as text or JSON. No line holds prompt text, argument values or keys."""

import json
import logging
import os
import re
import stat
import sys
import traceback
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import TextIO

from toolmend.proxy.telemetry.log_queue import QueuedHandler

logger = logging.getLogger("toolmend")
_PLAIN = re.compile(r"[\w.,:/@-]+", re.ASCII)


def log(event: str, level: int = logging.INFO, **fields: object) -> None:
    given = {key: value for key, value in fields.items() if value is not None}
    logger.log(level, event, extra={"fields": given})


def log_fault(event: str, error: BaseException, **fields: object) -> None:
    """An exception's own message may quote the reply, so only its type and place are logged."""
    log(event, logging.ERROR, **fields, **_describe(error))


def _describe(error: BaseException) -> dict[str, str]:
    frames = traceback.extract_tb(error.__traceback__)[-4:]
    places = ",".join(f"{Path(frame.filename).name}:{frame.lineno}" for frame in frames)
    return {"error": type(error).__name__, "at": places}


class _Formatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        fields = dict(getattr(record, "fields", {}))
        event = str(record.msg).partition("\n")[0]
        # aiohttp's traceback for a malformed request quotes the offending header line.
        if record.exc_info and record.exc_info[1]:
            fields |= _describe(record.exc_info[1])
        if record.name != logger.name:
            event, fields = "internal", {"source": record.name, "detail": event[:60]} | fields
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        level = record.levelname.lower()
        if self._as_json:
            return json.dumps({"time": time, "level": level, "event": event} | fields)
        pairs = (f"{key}={_quoted(str(value))}" for key, value in fields.items())
        return " ".join([time, level, event, *pairs])


def _quoted(text: str) -> str:
    return text if _PLAIN.fullmatch(text) else json.dumps(text)


def _handler_for(stream: TextIO) -> logging.Handler:
    """A file has no reader to wait for, so it gets each line at once, and loses none."""
    with suppress(OSError, ValueError, AttributeError):  # it has no descriptor, or is closed
        if not stat.S_ISREG(os.fstat(stream.fileno()).st_mode):
            return QueuedHandler(stream.fileno(), _dropped_notice)
    return logging.StreamHandler(stream)


def _dropped_notice(lines: int) -> logging.LogRecord:
    extra = {"fields": {"lines": lines}}
    return logger.makeRecord(logger.name, logging.WARNING, "", 0, "dropped", (), None, extra=extra)


def configure(log_format: str, stream: TextIO | None = None) -> None:
    handler = _handler_for(stream or sys.stderr)
    handler.setFormatter(_Formatter(as_json=log_format == "json"))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logger.setLevel(logging.INFO)


logger.addHandler(logging.NullHandler())
