"""Follow the `tool_calls` deltas of one choice, and say how each should have been sent.

Each call is a gate whose pieces are its deltas, numbered from 0. Deltas from its first fault on
are rewritten; healthy ones are never touched.
"""

import io
import re

from toolmend.apis.hold import PASS, Mark
from toolmend.apis.structured import WireCall, decode_arguments, final_arguments, is_function_call
from toolmend.repair.ids import new_id
from toolmend.repair.literals import dump_json
from toolmend.repair.options import Options
from toolmend.repair.request import NAMESPACE, Request
from toolmend.repair.scanner import NEVER
from toolmend.wire.jsonio import Object, as_object, as_text

_JSON_SYNTAX = re.compile(r'[{}"\\]')


class _Arguments:
    """Argument text that can tell cheaply, however often it is asked, whether it is complete."""

    def __init__(self, most: int) -> None:
        self.length = 0
        self._most = most
        self._text = io.StringIO(newline="")
        self._scanned = self._depth = 0
        self._in_string = False
        self._complete: bool | None = None  # known once the first brace has closed

    @property
    def overflowed(self) -> bool:
        return self.length > self._most

    def add(self, text: str) -> None:
        self.length += len(text)
        if not self.overflowed:
            self._text.write(text)
        if self._complete and text.strip():
            self._complete = False

    def text(self) -> str:
        return self._text.getvalue()

    def is_complete(self) -> bool:
        if self._complete is None and not self.overflowed and self._has_closed():
            self._complete = decode_arguments(self.text()) is not None
        return bool(self._complete)

    def _has_closed(self) -> bool:
        if self._scanned >= self.length:
            return False
        self._text.seek(self._scanned)
        fresh, pos = self._text.read(), 0
        while found := _JSON_SYNTAX.search(fresh, pos):
            pos = found.end()
            if found[0] == "\\":
                pos += 1
            elif found[0] == '"':
                self._in_string = not self._in_string
            elif not self._in_string:
                self._depth += 1 if found[0] == "{" else -1
                if self._depth <= 0:
                    return True
        self._scanned += max(pos, len(fresh))
        return False


class StreamedCall:
    def __init__(self, index: int, call_id: str, given_id: str, most: int) -> None:
        self.safe = 0  # until its name is known
        self.cut = NEVER
        self.index = index
        self.id = call_id
        self.given_id = given_id
        self.name = ""
        self.is_named = False
        self.first_name = ""  # the name when it was let go
        self.arguments = _Arguments(most)
        self.fixed: str | None = None  # replaces all of the arguments
        self.deltas = 0
        self.repeated_header = False  # after its arguments; it is a new call if more of them follow
        self.name_deltas: set[int] = set()  # later pieces of a name that had already gone out

    def to_wire(self) -> WireCall:
        return WireCall(self.id, self.name, self.fixed or self.arguments.text())

    def rewrite(self, delta: Object, number: int) -> Object:
        """The delta with the given number, as it should have been."""
        function = dict(as_object(delta.get("function")))
        mended = {key: value for key, value in delta.items() if key not in ("id", "type")}
        mended |= {"index": self.index, "function": function}
        function["arguments"] = _argument_text(function) if self.fixed is None else ""
        if number == 0:
            mended |= {"id": self.id, "type": "function"}
            function |= {"name": self.first_name, "arguments": self.fixed or function["arguments"]}
        elif number not in self.name_deltas:
            function.pop("name", None)
        return mended


class StreamedCalls:
    def __init__(self, request: Request, options: Options) -> None:
        self.calls: list[StreamedCall] = []
        self.mends: set[str] = set()
        self.foreign = False  # it holds calls of a kind that is not ours to judge
        self._request = request
        self._options = options
        self._by_index: dict[int, StreamedCall] = {}
        self._by_id: dict[str, StreamedCall] = {}
        self._ids: set[str] = set()
        self._latest: StreamedCall | None = None

    def read(self, delta: Object) -> Mark:
        self.foreign |= not is_function_call(delta)
        if self.foreign:
            return PASS
        function = as_object(delta.get("function"))
        name, text = as_text(function.get("name")), _argument_text(function)
        call = self._latest = self._owner(delta, name, text)
        number, call.deltas = call.deltas, call.deltas + 1
        if type(delta.get("index")) is not int or delta["index"] != call.index:
            self._fault(call, number, "index")
        if isinstance(function.get("arguments"), dict):
            self._fault(call, number, "arguments")
        if delta.get("id") != (call.id if number == 0 else None):
            self._fault(call, number, "id")
        if delta.get("type") == "" or (number == 0 and not delta.get("type")):
            self._fault(call, number, "type")
        if function.get("name") is not None:
            self._read_name(call, number, name)
        call.arguments.add(text)
        if not call.is_named and self._is_whole_name(call):
            self._settle_name(call)
        if call.is_named and (call.arguments.overflowed or not self._options.fix_arguments):
            call.safe = NEVER
        return call, number, number + 1

    def finish(self, *, cut_off: bool, announced: bool) -> list[Object]:
        """Let every call go. Returns deltas to add, for calls whose arguments never came."""
        added = []
        for call in self.calls:
            if not call.is_named:
                self._settle_name(call)
            written = call.arguments.text()
            if not (cut_off or call.arguments.overflowed) and (announced or written.strip()):
                fixed = final_arguments(call.name, written, self._request, self._options)
                if fixed != written and call.safe == NEVER:
                    self.mends.add("arguments")
                    added.append({"index": call.index, "function": {"arguments": fixed}})
                    call.arguments.add(fixed)
                elif fixed != written:
                    self._fault(call, 0, "arguments")
                    call.fixed = fixed
            call.safe = NEVER
        return added

    def are_complete(self) -> bool:
        return not self.foreign and all(
            call.name and (call.fixed or call.arguments.is_complete()) for call in self.calls
        )

    def _fault(self, call: StreamedCall, number: int, kind: str) -> None:
        call.cut = min(call.cut, number)
        self.mends.add(kind)

    def _owner(self, delta: Object, name: str, text: str) -> StreamedCall:
        """The call that a delta belongs to, whatever its index says."""
        index, given_id = delta.get("index"), as_text(delta.get("id"))
        call = self._by_index.get(index) if type(index) is int else self._latest
        if call and given_id != call.given_id:
            call = self._by_id.get(given_id, call)
        if call and call.repeated_header and text.strip() and not name:
            name, call = call.name, self._start_call(given_id)
            call.name = name
        elif call is None or _starts_another(call, given_id, name, text):
            call = self._start_call(given_id)
        if type(index) is int:
            self._by_index[index] = call
        return call

    def _start_call(self, given_id: str) -> StreamedCall:
        call_id = given_id if given_id and given_id not in self._ids else new_id()
        call = StreamedCall(len(self.calls), call_id, given_id, self._options.max_held)
        self.calls.append(call)
        self._ids.add(call_id)
        if given_id:
            self._by_id[given_id] = call
        return call

    def _read_name(self, call: StreamedCall, number: int, name: str) -> None:
        is_repeat = name == call.name or (
            call.is_named and self._request.tools.resolve_soiled(name) == call.name
        )
        if number and (not name or is_repeat):
            self._fault(call, number, "name")
            call.repeated_header |= bool(name) and call.arguments.is_complete()
            return
        if number and not call.name:
            self._fault(call, 0, "name")
        if call.is_named:
            call.name_deltas.add(number)
        call.name += name

    def _is_whole_name(self, call: StreamedCall) -> bool:
        """Some servers stream a name in pieces, which clients join."""
        tools, name = self._request.tools, call.name
        if not name or name in tools.names or call.arguments.length:
            return bool(name)
        return not (NAMESPACE.startswith(name) or tools.has_prefix(name.removeprefix(NAMESPACE)))

    def _settle_name(self, call: StreamedCall) -> None:
        resolved = self._request.tools.resolve_soiled(call.name)
        if resolved and resolved != call.name:
            self._fault(call, 0, "name")
            call.name = resolved
        if call.cut < NEVER:
            call.cut = 0  # rewritten deltas lose their piece of the name, so the first takes it all
        call.is_named, call.first_name = True, call.name


def _starts_another(call: StreamedCall, given_id: str, name: str, text: str) -> bool:
    if not (name or given_id):
        return False
    is_new_id = bool(given_id) and given_id != call.given_id
    if call.name and call.arguments.is_complete():
        return bool(is_new_id and (call.given_id or text or name)) or bool(
            name and (text or name != call.name)
        )
    # An id alone in mid-call comes from a server that makes one up for every delta.
    return is_new_id and bool(name and call.given_id)


def _argument_text(function: Object) -> str:
    arguments = function.get("arguments")
    return dump_json(arguments) if isinstance(arguments, dict) else as_text(arguments)
