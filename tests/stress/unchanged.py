"""What a reply with no repair must look like."""

import json
from collections import deque

from toolmend.wire.framing import EVENTS, FrameReader


def check_unchanged(api, got, sent):
    """A Chat stream may lose a role that it repeats, and a chunk that says nothing else."""
    if got == sent:
        return
    assert api == "chat"
    left = deque(_frames(got))
    for raw, _, data in _frames(sent):
        if left[0][0] == raw:
            left.popleft()
            continue
        assert b'"role"' in data
        chunk = _without_roles(data)
        if left[0][2].startswith(b"{") and _is_same(left[0][2], chunk):
            left.popleft()
        else:
            assert _says_nothing(chunk)
    assert not left


def _frames(body):
    reader = FrameReader()
    frames = list(reader.feed(body))
    return [*frames, EVENTS.parse(reader.flush())]


def _without_roles(data):
    return json.loads(data, object_hook=lambda o: {k: v for k, v in o.items() if k != "role"})


def _is_same(data, chunk):
    try:
        return json.dumps(_without_roles(data)) == json.dumps(chunk)  # as NaN differs from NaN
    except ValueError:
        return False


def _says_nothing(chunk):
    return not chunk.get("usage") and not any(
        choice.get("finish_reason") or any(choice["delta"].values()) for choice in chunk["choices"]
    )
