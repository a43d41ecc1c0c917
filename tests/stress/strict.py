"""Read a reply with the checker's strict readers, which share no code with the proxy."""

from toolmend.check.apis import DIALECTS
from toolmend.check.http.client import Chunk, Response


def read_strictly(api, body, *, streamed):
    dialect = DIALECTS[api]
    response = Response(200, [("Content-Type", dialect.stream_type)], [Chunk(0, body)])
    return dialect.read(response, streamed=streamed)
