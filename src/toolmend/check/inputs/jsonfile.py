"""Reads the JSON in a file that a user brings."""

import json
import re
from typing import Any

from toolmend.check.judging import strict_json

# A file that was copied from a bug report or a chat may still have its code fence.
_FENCE_LINE = re.compile(r"^```\w*(?=\s*$)", re.M)


def read_documents(content: bytes) -> list[Any]:
    """One JSON value, or several in a row as in JSON Lines. Raises ValueError."""
    try:
        text = content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        raise ValueError(f"it is not UTF-8 or UTF-16 text (at byte {error.start})") from error
    text = _FENCE_LINE.sub("", text)
    documents = []
    position = 0
    while start := re.compile(r"\S").search(text, position):
        try:
            _, position = json.JSONDecoder().raw_decode(text, start.start())
            documents.append(strict_json.parse(text[start.start() : position]))
        except json.JSONDecodeError as error:
            where = f"line {error.lineno}, column {error.colno}"
            is_comment = text.startswith(("//", "/*", "#"), error.pos)
            cause = "comments are not allowed" if is_comment else error.msg
            raise ValueError(f"it is not valid JSON: {cause} ({where})") from error
        except strict_json.BadJSON as error:
            raise ValueError(f"it has {error}") from error
        except RecursionError as error:
            raise ValueError("its JSON is nested too deeply") from error
    return documents
