"""Mutations that keep JSON valid, since a changed byte rarely gets past the decoder."""

import json
import re

HOSTILE = [None, True, False, 0, 1, -1, 2**70, 0.5, "", " ", "\ud83d", "\n", "{}", "{", [], {}]
HOSTILE += [[None], [{}], [[]], "#", "#/$defs/a", "index", "<tool_call>", "</think>", '"', "\\"]
_OBJECT_LINE = re.compile(rb"(?m)^(?:data: )?(\{.*\})$")


def mutate_json(data, rng):
    """Change one value in one line of a body or a stream, or repeat or drop that line."""
    found = list(_OBJECT_LINE.finditer(data))
    if not found:
        return data
    line = rng.choice(found)
    if len(found) > 1 and rng.random() < 0.2:
        rest = rng.choice(found).start()
        return data[: line.start()] + data[rest:]
    try:
        value = json.loads(line[1])
        _change(value, json.loads(rng.choice(found)[1]), rng)
        text = json.dumps(value, separators=(",", ":"), ensure_ascii=rng.random() < 0.1)
    except (ValueError, RecursionError, IndexError):
        return data
    return data[: line.start(1)] + text.encode("utf-8", "backslashreplace") + data[line.end(1) :]


def _members(holder):
    """Each value at any depth, as its holder and its key."""
    for key in list(holder) if isinstance(holder, dict) else range(len(holder)):
        yield holder, key
        if isinstance(holder[key], dict | list):
            yield from _members(holder[key])


def _change(value, donor, rng):
    holder, key = rng.choice(list(_members(value)))
    giver, given_key = rng.choice(list(_members(donor)))
    new = rng.choice([giver[given_key], rng.choice(HOSTILE)])
    match rng.randrange(5):
        case 0:
            del holder[key]
        case 1 if isinstance(holder, list):
            holder.insert(key, new)
        case 1:
            holder[str(given_key)] = new
        case 2 if isinstance(holder[key], str) and isinstance(new, str):
            holder[key] += new
        case _:
            holder[key] = new
