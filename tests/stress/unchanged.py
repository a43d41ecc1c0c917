"""What a reply with no repair must look like."""

import json

from toolmend.wire.framing import FrameReader
from toolmend.wire.registry import APIS


def check_unchanged(api, got, sent):
    """Only a role that a Chat stream repeats may go, as that does not count as a repair."""
    if got == sent:
        return
    assert api == "chat"
    for (raw, _, data), (raw_sent, _, data_sent) in zip(_frames(got), _frames(sent), strict=True):
        if raw != raw_sent:
            assert data.count(b'"role"') < data_sent.count(b'"role"')
            assert _without_roles(data) == _without_roles(data_sent)


def _frames(body):
    reader = FrameReader()
    frames = list(reader.feed(body))
    return [*frames, APIS["chat"].framing.parse(reader.flush())]


def _without_roles(data):
    chunk = json.loads(data, object_hook=lambda o: {k: v for k, v in o.items() if k != "role"})
    return json.dumps(chunk, sort_keys=True)
