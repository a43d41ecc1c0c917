"""One call that the server structured, and how its pieces should have been sent."""

from enum import Enum, auto

from toolmend.repair.plan import NEVER
from toolmend.reply.arguments import Arguments
from toolmend.wire.edits import DropCall, Edit, SetCall
from toolmend.wire.events import Place, WireCall


class Naming(Enum):
    OPEN = auto()  # more of the name may follow
    AT_END = auto()  # only the complete arguments can tell what the name means
    SETTLED = auto()


class StructuredCall:
    """A gate whose pieces are numbered from 0. Those before its first fault are never touched."""

    def __init__(self, index: int, call_id: str, given_id: str, most: int) -> None:
        self.safe = 0
        self.cut = NEVER
        self.index = index
        self.id = call_id
        self.given_id = given_id
        self.name = ""
        self.naming = Naming.OPEN
        self.first_name = ""  # the name when it was settled
        self.name_pieces: set[int] = set()  # later pieces of a name that had already gone out
        self.arguments = Arguments(most)
        self.pieces = 0
        self.waits_for_end = False
        self.follows: StructuredCall | None = None  # the `{}` call that this one may replace
        self.repeated_id: str | None = None  # its header came again, after its arguments
        self.is_dropped = False
        self.late_arguments = ""  # to add after its last piece, which has gone out
        self._gone = (0, 0)  # the pieces, and the characters of arguments, that were let go
        self._fixed: str | None = None
        self._rest = ""  # of the fixed arguments

    @property
    def has_gone_out(self) -> bool:
        return self._gone[0] > 0

    @property
    def text(self) -> str:
        return self.arguments.text() if self._fixed is None else self._fixed

    def to_wire(self) -> WireCall:
        return WireCall(self.id, self.name, self.text)

    def let_go(self) -> None:
        self.safe, self._gone = self.pieces, (self.pieces, self.arguments.length)

    def drop(self) -> None:
        self.cut, self.is_dropped, self.late_arguments = 0, True, ""

    def fix(self, arguments: str) -> bool:
        """Send these arguments, if what has gone out of the server's own leads up to them."""
        pieces, length = self._gone
        gone = self.arguments.text()[:length].strip()
        if not arguments.lstrip().startswith(gone):
            return False
        self._fixed, self._rest = arguments, arguments.lstrip()[len(gone) :]
        self.cut = min(self.cut, pieces)
        self.late_arguments = self._rest if pieces == self.pieces else ""
        return True

    def edits(self, number: int, place: Place, /) -> list[Edit]:
        if self.is_dropped:
            return [DropCall(place)]
        first_held, arguments = self._gone[0], None
        if self._fixed is not None and number >= first_held:
            arguments = self._rest if number == first_held else ""
        has_name = number == 0 or number in self.name_pieces
        return [
            SetCall(
                place,
                self.index,
                is_first=number == 0,
                call=self.to_wire,
                id=self.id,
                name=self.first_name if has_name else None,
                arguments=arguments,
                has_new_arguments=self._fixed is not None,
            )
        ]
