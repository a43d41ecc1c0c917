"""A reply as a case has it, which is in the Chat Completions form whatever its own API."""

from collections.abc import Mapping

from toolmend.repair.verdict import CONTENT, Ending
from toolmend.reply.texts import FieldText, from_bytes
from toolmend.wire.chat.encode import FINISH_REASONS
from toolmend.wire.events import CallPiece, End, Stop
from toolmend.wire.jsonio import Object, decode_arguments

_RECORDED_REASONS = FINISH_REASONS | {Stop.ABORTED: "abort", Stop.UNKNOWN: "unknown"}


def recorded_texts(fields: Mapping[str, FieldText], ending: Ending) -> Object:
    upstream: Object = {
        CONTENT if name == CONTENT else "reasoning_content": from_bytes(field.written)
        for name, field in fields.items()
    }
    if ending is Ending.UNCERTAIN:
        return upstream | {"finish_reason": None, "done": False, "uncertain_end": True}
    return upstream | {"finish_reason": "length" if ending is Ending.CUT else "stop"}


def recorded_calls(
    pieces: list[CallPiece], end: End | None, mends: set[str], is_whole: bool
) -> Object:
    role = {} if "role" in mends else {"role": "assistant"}
    finish = {"finish_reason": _RECORDED_REASONS[end.stop] if end else None}
    calls = list(map(_recorded_piece, pieces))
    if is_whole:
        return {"message": role | {"tool_calls": calls}} | finish
    deltas = [role, *({"tool_calls": [call]} for call in calls)]
    return {"deltas": deltas, "done": "done" not in mends} | finish


def _recorded_piece(piece: CallPiece) -> Object:
    as_object = decode_arguments(piece.arguments) if piece.flaw == "arguments" else None
    function = {
        "name": piece.name,
        "arguments": piece.arguments if as_object is None else as_object,
    }
    call = {"index": piece.slot, "id": piece.id, "type": piece.kind, "function": _given(function)}
    return _given(call)


def _given(fields: Mapping[str, object]) -> Object:
    return {key: value for key, value in fields.items() if value is not None}
