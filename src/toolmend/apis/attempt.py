"""What one Chat Completions reply came to, for deciding whether to ask again."""

from dataclasses import dataclass, field

from toolmend.apis.structured import FINISHED, WireCall, calls_of
from toolmend.repair.verdict import Ending, Verdict
from toolmend.wire.jsonio import Object, as_object, objects_in


@dataclass
class Attempt:
    calls: list[WireCall] = field(default_factory=list)
    verdict: Verdict = field(default_factory=Verdict)
    judgeable: bool = False  # it ended cleanly, and holds nothing but function calls
    usage: Object = field(default_factory=dict)


def ending_of(finish_reason: object) -> Ending:
    return Ending.CLEAN if not finish_reason or finish_reason in FINISHED else Ending.CUT


def attempt_of(body: Object, verdict: Verdict) -> Attempt:
    """The attempt in a whole reply that has been through repair."""
    choice = next(iter(objects_in(body.get("choices"))), {})
    message = as_object(choice.get("message"))
    calls = calls_of(message)
    judgeable = bool(message) and len(calls) == len(objects_in(message.get("tool_calls")))
    judgeable &= ending_of(choice.get("finish_reason")) is Ending.CLEAN
    return Attempt(calls, verdict, judgeable, as_object(body.get("usage")))


def add_usage(first: Object, second: Object) -> Object:
    total = first | second
    for key in first.keys() & second.keys():
        one, other = first[key], second[key]
        if isinstance(one, dict) and isinstance(other, dict):
            total[key] = add_usage(one, other)
        elif type(one) in (int, float) and type(other) in (int, float):
            total[key] = one + other
        elif other is None:
            total[key] = one
    return total
