"""Search on Messages: whether a request has it, and the reply that it is unavailable."""

from toolmend.wire.events import Turn, Usage
from toolmend.wire.jsonio import Object, dumps, objects_in
from toolmend.wire.messages.encode import MessagesWriter
from toolmend.wire.own_ids import unguessable_id
from toolmend.wire.requests import ClientRequest
from toolmend.wire.search import ServerSearch, search_among


def read_search(request: ClientRequest) -> ServerSearch | None:
    tools = objects_in(request.given("tools"))
    if request.named_choice and request.allowed is not None:
        names = list(request.allowed)
        return search_among(tool for tool in tools if tool.get("name") in names)
    return search_among(tools, has_functions=bool(request.tools.names))


def search_unavailable(request: ClientRequest, search: ServerSearch) -> bytes:
    use_id, result = unguessable_id("srvtoolu"), f"{search.kind}_tool_result"
    error = {"type": f"{result}_error", "error_code": "unavailable"}
    blocks: list[Object] = [
        {"type": "server_tool_use", "id": use_id, "name": search.kind, "input": {}},
        {"type": result, "tool_use_id": use_id, "content": error},
    ]
    writer, turn = MessagesWriter(request), Turn(text=search.notice, usage=Usage())
    opening = b"".join([writer.begin(), *map(writer.block, blocks)])
    return opening + writer.stream(turn) if request.streamed else dumps(writer.body(turn))
