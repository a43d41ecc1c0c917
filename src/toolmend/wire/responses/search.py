"""Search on Responses: whether a request has it, and the reply that it is unavailable."""

from toolmend.wire.events import Turn, Usage
from toolmend.wire.jsonio import Object, dumps, objects_in
from toolmend.wire.own_ids import unguessable_id
from toolmend.wire.requests import ClientRequest
from toolmend.wire.responses.echo import echoed_settings
from toolmend.wire.responses.encode import ResponsesWriter
from toolmend.wire.search import ServerSearch, search_among


def read_search(request: ClientRequest) -> ServerSearch | None:
    settings = echoed_settings(request)
    choice = settings["tool_choice"]
    if not isinstance(choice, dict):
        return search_among(settings["tools"], has_functions=bool(request.tools.names))
    is_list = choice.get("type") == "allowed_tools"
    return search_among(objects_in(choice.get("tools")) if is_list else [choice])


def search_unavailable(request: ClientRequest, search: ServerSearch) -> bytes:
    call: Object = {"type": "web_search_call", "id": unguessable_id("ws")}
    call["action"] = {"type": "search", "query": ""}
    if search.kind == "file_search":
        call = {"type": "file_search_call", "id": unguessable_id("fs"), "queries": []}
    writer, turn = ResponsesWriter(request), Turn(text=search.notice, usage=Usage())
    opening = writer.begin() + writer.item(call | {"status": "failed"})
    return opening + writer.stream(turn) if request.streamed else dumps(writer.body(turn))
