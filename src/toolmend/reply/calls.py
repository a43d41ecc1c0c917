"""The rules for calls that the server structured, but not as clients need them."""

from toolmend.repair.arguments.schema import Schema
from toolmend.repair.ids import new_id
from toolmend.repair.options import Options
from toolmend.repair.plan import NEVER
from toolmend.repair.request import NAMESPACE, Request
from toolmend.repair.structured import fixed_arguments, lacks_prefix, read_name
from toolmend.reply.arguments import canonical, is_placeholder, without_halves, without_repeats
from toolmend.reply.call import Naming, StructuredCall
from toolmend.reply.hold import Mark
from toolmend.wire.events import CallPiece, WireCall
from toolmend.wire.jsonio import decode_arguments


class StructuredCalls:
    """Follows the pieces of one choice's calls. `mends` names the faults that it puts right."""

    def __init__(self, request: Request, options: Options, *, holds_all: bool) -> None:
        self.calls: list[StructuredCall] = []
        self.mends: set[str] = set()
        self._tools = request.tools
        self._options = options
        self._holds_all = holds_all or options.fix_arguments
        self._by_slot: dict[int, StructuredCall] = {}
        self._by_id: dict[str, StructuredCall] = {}
        self._latest: StructuredCall | None = None
        self.length = 0  # of all arguments

    def read(self, piece: CallPiece) -> Mark:
        call = self._owner(piece)
        if self._latest is not call and call.follows is None:
            self.release_placeholder()
        self._latest = call
        number, call.pieces = call.pieces, call.pieces + 1
        self._check_form(call, number, piece)
        if piece.name is not None:
            self._read_name(call, number, piece.name)
        begins_anew = number > 0 and piece.arguments.lstrip()[:1] == "{"
        is_resent = begins_anew and call.arguments.is_complete()
        call.arguments.add(piece.arguments)
        self.length += len(piece.arguments)
        call.waits_for_end |= (
            is_resent or piece.needs_whole or (piece.closes and call.arguments.is_blank)
        )
        if call.naming is Naming.OPEN and self._is_whole_name(call):
            self._settle_name(call)
        if call.arguments.overflowed or not (self._waits(call) or call.arguments.begins_empty):
            self._let_go(call)
        return call, number, number + 1, piece.place

    def release_placeholder(self) -> None:
        """Something else came, so the latest call's `{}` are its real arguments."""
        call = self._latest
        if call and call.safe < call.pieces and not self._waits(call) and is_placeholder(call.text):
            call.let_go()

    def finish(self, *, cut_off: bool, announced: bool) -> None:
        """Let every call go. `announced` says that the server gave a reason for stopping."""
        self._drop_repeats()
        for index, call in enumerate(self.calls):
            if call.index != index:
                call.index = index
                self._fault(call, 0, "index")
            if call.naming is not Naming.SETTLED:
                self._settle_name_at_end(call)
            if not (cut_off or call.arguments.overflowed) and (announced or call.text.strip()):
                self._fix(call, self._final_arguments(call))
            call.safe = NEVER

    def drop_all(self) -> None:
        for call in self.calls:
            call.drop()
        self.calls = []

    def wire_calls(self) -> tuple[WireCall, ...]:
        return tuple(call.to_wire() for call in self.calls)

    def are_complete(self) -> bool:
        return all(call.name and decode_arguments(call.text) is not None for call in self.calls)

    def _waits(self, call: StructuredCall) -> bool:
        return self._holds_all or call.waits_for_end or call.naming is not Naming.SETTLED

    def _let_go(self, call: StructuredCall) -> None:
        if call.naming is not Naming.SETTLED:  # only past the limit
            call.naming, call.first_name = Naming.SETTLED, call.name
        call.let_go()

    def _fault(self, call: StructuredCall, number: int, kind: str) -> None:
        call.cut = min(call.cut, number)
        self.mends.add(kind)

    def _fix(self, call: StructuredCall, arguments: str) -> None:
        if arguments != call.text and call.fix(arguments):
            self.mends.add("arguments")

    def _check_form(self, call: StructuredCall, number: int, piece: CallPiece) -> None:
        if piece.slot != call.index:
            self._fault(call, number, "index")
        if piece.id != (call.id if number == 0 else None):
            self._fault(call, number, "id")
        if piece.kind == "" or (number == 0 and not piece.kind):
            self._fault(call, number, "type")
        if piece.flaw:
            self._fault(call, number, piece.flaw)

    # Which call a piece belongs to

    def _owner(self, piece: CallPiece) -> StructuredCall:
        """The call that a piece belongs to, whatever its slot says."""
        given_id, name = piece.id or "", piece.name or ""
        call = self._latest if piece.slot is None else self._by_slot.get(piece.slot)
        if call and given_id != call.given_id:
            call = self._by_id.get(given_id, call)
        if call and call.repeated_id is not None and piece.arguments.strip() and not name:
            name, call = call.name, self._start_call(given_id or call.repeated_id, call)
            call.name = name
        elif call is None or _starts_another(call, given_id, name, piece.arguments):
            call = self._start_call(given_id, call)
        if piece.slot is not None:
            self._by_slot[piece.slot] = call
        return call

    def _start_call(self, given_id: str, in_its_slot: StructuredCall | None) -> StructuredCall:
        namesake = self._by_id.get(given_id)
        call_id = given_id if given_id and namesake is None else new_id()
        call = StructuredCall(len(self.calls), call_id, given_id, self._options.max_held)
        earlier = namesake if given_id else in_its_slot
        if earlier and earlier is self._latest and earlier.arguments.begins_empty:
            call.follows = earlier
        call.waits_for_end = bool(namesake or call.follows)
        self.calls.append(call)
        if given_id:
            self._by_id[given_id] = call
        return call

    def _drop_repeats(self) -> None:
        """The same id and arguments again are one call, and so are `{}` and real ones after it."""
        for call in self.calls:
            if not call.arguments.overflowed:
                self._fix(call, without_repeats(call.text))
        for call in reversed(self.calls):
            if call.follows and self._is_real_one(call, call.follows):
                self._replace_placeholder(call.follows, call)
        if len(self._by_id) < len(self.calls):
            seen: set[tuple[str, str, str]] = set()
            for call in (call for call in self.calls if call.given_id and not call.is_dropped):
                key = (call.given_id, self._tool(call), canonical(call.text))
                if key in seen and not call.has_gone_out:
                    self._drop(call)
                seen.add(key)
        self.calls = [call for call in self.calls if not call.is_dropped]

    def _is_real_one(self, call: StructuredCall, first: StructuredCall) -> bool:
        has_arguments = bool(call.text.strip()) and not is_placeholder(call.text)
        return has_arguments and is_placeholder(first.text) and self._same_tool(first, call)

    def _replace_placeholder(self, first: StructuredCall, call: StructuredCall) -> None:
        if not call.has_gone_out and first.fix(call.text):
            self._drop(call)

    def _drop(self, call: StructuredCall) -> None:
        call.drop()
        call.safe = NEVER
        self.mends.add("repeat")

    def _tool(self, call: StructuredCall) -> str:
        return self._tools.resolve(call.name) or call.name

    def _same_tool(self, first: StructuredCall, call: StructuredCall) -> bool:
        return not call.name or self._tool(first) == self._tool(call)

    # Names

    def _read_name(self, call: StructuredCall, number: int, name: str) -> None:
        is_settled = call.naming is Naming.SETTLED
        is_repeat = name == call.name or (is_settled and self._means(name) == (call.name, None))
        if number and (not name or is_repeat):
            self._fault(call, number, "name")
            if name and call.arguments.is_complete():
                call.repeated_id = call.given_id
            return
        if number and not call.name:
            self._fault(call, 0, "name")
        if is_settled:
            call.name_pieces.add(number)
        call.name += name

    def _is_whole_name(self, call: StructuredCall) -> bool:
        """Some servers stream a name in pieces, which clients join."""
        tools, name = self._tools, call.name
        if not name or name in tools.names or call.arguments.length:
            return bool(name)
        return not (NAMESPACE.startswith(name) or tools.has_prefix(name.removeprefix(NAMESPACE)))

    def _means(self, name: str, arguments: str | None = None) -> tuple[str, str | None] | None:
        return read_name(name, self._tools, self._options.max_depth, arguments)

    def _settle_name(self, call: StructuredCall) -> None:
        tool, left_in_name = self._means(call.name) or (None, None)
        if left_in_name or (tool is None and lacks_prefix(call.name, self._tools)):
            call.naming = Naming.AT_END
        else:
            self._name(call, tool or call.name)

    def _settle_name_at_end(self, call: StructuredCall) -> None:
        tool, left_in_name = self._means(call.name, call.text) or (call.name, None)
        if left_in_name and (not call.text.strip() or is_placeholder(call.text)):
            self._fix(call, left_in_name)
        elif left_in_name and canonical(left_in_name) != canonical(call.text):
            tool = call.name  # it has two sets of arguments
        self._name(call, tool)

    def _name(self, call: StructuredCall, name: str) -> None:
        if name != call.name:
            self._fault(call, 0, "name")
        if call.cut < NEVER:
            call.cut = 0  # edited pieces lose their part of the name, so the first takes it all
        call.naming, call.name, call.first_name = Naming.SETTLED, name, name

    # Arguments

    def _final_arguments(self, call: StructuredCall) -> str:
        """What they should be, given that the reply was not cut off."""
        text = call.text
        if not text.strip():
            needs_none = call.name in self._tools.names and not self._schema(call).required
            return "{}" if needs_none else text
        if not self._options.fix_arguments:
            return text
        fixed = fixed_arguments(text, self._schema(call), self._options.max_depth)
        return (fixed and without_halves(fixed)) or text

    def _schema(self, call: StructuredCall) -> Schema:
        return self._tools.schema(call.name)


def _starts_another(call: StructuredCall, given_id: str, name: str, text: str) -> bool:
    if not (name or given_id):
        return False
    is_new_id = bool(given_id) and given_id != call.given_id
    if call.name and call.arguments.is_complete():
        has_new_header = is_new_id and bool(call.given_id or text or name)
        return has_new_header or bool(name and (text or name != call.name))
    # An id alone in mid-call comes from a server that makes one up for every delta.
    return is_new_id and bool(name and call.given_id)
