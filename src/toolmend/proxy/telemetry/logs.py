"""One line per event, as text or JSON. No line holds prompt text, argument values or keys."""

import json
import logging
import os
import re
import stat
import sys
from contextlib import suppress
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import TextIO

from toolmend.proxy.telemetry.log_queue import QueuedHandler
from toolmend.turn.record import fault_of

logger = logging.getLogger("toolmend")
_PLAIN = re.compile(r"[\w.,:/@-]+", re.ASCII)
# Each request has a task of its own, so this stays set while its failure is answered and logged.
current_turn: ContextVar[str | None] = ContextVar("current_turn", default=None)


def log(event: str, level: int = logging.INFO, turn: str | None = None, **fields: object) -> None:
    """`turn` is the id of the turn that the line is about, if not that of the current task."""
    given = {key: value for key, value in fields.items() if value is not None}
    logger.log(level, event, extra={"fields": given, "turn": turn or current_turn.get()})


def log_fault(event: str, error: BaseException, **fields: object) -> None:
    """An exception's own message may quote the reply, so only its type and place are logged."""
    log(event, logging.ERROR, None, **fields, **_describe(error))


def _describe(error: BaseException) -> dict[str, str]:
    fault = fault_of(error)
    return {"error": fault.kind, "at": fault.places}


class _Formatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        fields = dict(getattr(record, "fields", {}))
        if turn := getattr(record, "turn", None):
            fields["turn"] = turn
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
