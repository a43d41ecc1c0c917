"""What is known of a server whatever the route: whether it is Ollama, and its near misses."""

from dataclasses import dataclass, field

from toolmend.fit.estimates import RequestSize
from toolmend.servers.ollama import OllamaWindow
from toolmend.turn.trust import Trust


@dataclass(eq=False)
class WindowNotes:
    """Of one Ollama model, whose window all clients share. Sizes are in tokens."""

    told: OllamaWindow | None = None  # by the server
    told_at: float = 0
    default: int | None = None  # what a request gets that names none
    sent_plainly_at: float | None = None  # the last such request
    chosen: int | None = None  # what every request asks for from now on
    proven: int | None = None  # the last chosen one that loaded
    too_large: int | None = None  # the smallest that did not
    failed_at: float = 0
    # The size of each conversation's last request and the server's count of it, by its digest.
    counts: dict[bytes, tuple[RequestSize, int]] = field(default_factory=dict)


@dataclass(eq=False)
class Correction:
    """What stands in for a path or a model that the server lacks."""

    right: str
    trust: Trust


@dataclass(eq=False)
class ServerNotes:
    is_ollama: bool | None = None
    identified_at: float = 0
    windows: dict[str, WindowNotes] = field(default_factory=dict)  # by the model's name
    corrections: dict[tuple[str, str], Correction] = field(default_factory=dict)  # by kind and name
