"""Look up what a request names, and judge what a finished Response leaves to keep. No I/O."""

from dataclasses import dataclass, field

from toolmend.proxy.responses.store import FinishedTurn, Owner, ServersCopy, TurnStore
from toolmend.wire.jsonio import Object, as_text, encoded
from toolmend.wire.own_ids import is_own_id
from toolmend.wire.responses.continuation import Continuation
from toolmend.wire.responses.sent import ResponseReader
from toolmend.wire.responses.to_chat import PREVIOUS


@dataclass(slots=True)
class Resolution:
    items: list[bytes]  # the whole conversation, unless an id is unknown
    turns: list[FinishedTurn] = field(default_factory=list)  # those that were named and are kept
    unknown_previous: str = ""
    unknown_items: list[str] = field(default_factory=list)

    @property
    def unknown(self) -> list[str]:
        return [*filter(None, [self.unknown_previous]), *self.unknown_items]

    @property
    def may_be_the_servers(self) -> bool:
        """Whether a server that stores responses would find the same conversation."""
        return all(turn.servers_copy is ServersCopy.SAME for turn in self.turns)


def resolve(store: TurnStore, owner: Owner, asked: Continuation, own: list[bytes]) -> Resolution:
    """`own` is the request's input."""
    resolution = Resolution(own.copy())
    for place, item_id in asked.references.items():
        if kept := store.turn_with_item(owner, item_id):
            resolution.items[place] = kept.turn.output[item_id]
            resolution.turns.append(kept.turn)
        else:
            resolution.unknown_items.append(item_id)
    if asked.previous_id and (kept := store.response(owner, asked.previous_id)):
        resolution.items[:0] = kept.conversation()
        resolution.turns.append(kept.turn)
    else:
        resolution.unknown_previous = asked.previous_id
    return resolution


def finished_turn(
    response: Object, reader: ResponseReader, *, was_resolved: bool
) -> tuple[FinishedTurn, list[bytes]]:
    """With the items that it adds to the conversation."""
    output = reader.conversation_items(response)
    written = list(map(encoded, output))
    # A client may have taken an id from an item's own frame, where a server may give another.
    by_id = {as_text(item.get("id")): encoded(item) for item in reader.streamed_items}
    by_id |= {as_text(item.get("id")): data for item, data in zip(output, written, strict=True)}
    by_id.pop("", None)
    response_id = as_text(response.get("id"))
    if is_own_id(response_id) or not _may_be_stored(response):
        copy = ServersCopy.NONE
    elif was_resolved or any(map(is_own_id, by_id)):  # an item of the proxy's is a repaired call
        copy = ServersCopy.DIFFERENT
    else:
        copy = ServersCopy.SAME
    return FinishedTurn(response_id, encoded(response), by_id, copy), written


def _may_be_stored(response: Object) -> bool:
    """Ollama says `store: false`, and llama.cpp has neither field. vLLM has only the second."""
    return response.get("store", PREVIOUS in response) is True
