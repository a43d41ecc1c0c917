"""The soak's Responses conversations, which name their earlier turns and never send them again.

Each text is marked with its chain and turn, and the upstream answers with the marks that it was
given. So the client sees if a turn is missing, out of order or another chain's.
"""

import json
import random
import re
import secrets
from collections import Counter

from aiohttp import web

from tests.support.wire import Chat, Responses, typed_events

STORE_LIMIT = 4 * 2**20
MARK = re.compile(rb"(?:Chain|Reply) \d+\.\d+")
# The first two are on the server's own route. The second's ids repeat, within and across keys.
LONG_IDS, SHORT_IDS, TRANSLATED = MODELS = ("long-ids", "short-ids", "chat-only")
_KEYS, _SHORT_IDS, _PADDING = 8, 3000, " " * 8000

short_ids_given = Counter()  # by key and id


def answer(request, body):
    asked, marks = json.loads(body), b",".join(MARK.findall(body)).decode()
    turn = marks.rpartition(" ")[2]
    text = f"Reply {turn} to {marks.replace(' ', '_')}"
    wire = Chat if request.path == Chat.path else Responses
    sent = b"".join(wire.stream([text[:9], text[9:]])) if asked["stream"] else wire.whole(text)
    suffix = secrets.token_hex(16)
    if asked["model"] == SHORT_IDS:
        suffix = str(random.Random(turn).randrange(_SHORT_IDS))
        short_ids_given[request.headers["Authorization"], f"resp_{suffix}"] += 1
    for prefix in (b'"resp_', b'"msg_'):
        sent = sent.replace(prefix + b'1"', prefix + suffix.encode() + b'"')
    content_type = wire.content_type if asked["stream"] else "application/json"
    return web.Response(body=sent, content_type=content_type)


class Chain:
    def __init__(self, session, root, number):
        self._rng = rng = random.Random(f"chain {number}")
        self._session, self._number = session, number
        self._url = root + Responses.path
        self._model, self._by_reference = rng.choice(MODELS), rng.random() < 0.5
        self._key = {"Authorization": f"Bearer client-{rng.randrange(_KEYS)}"}
        self._responses, self._input, self._marks = [], [], []

    async def run(self):
        """Gives what happened, for the counts."""
        for turn in range(self._rng.randint(2, 6)):
            status, body = await self._next_turn(turn)
            if status != 200:
                assert status in (400, 404) and self._has_repeated_id(), body
                return "chain-with-repeated-id"
            self._responses.append(body)
        await self._try_as_another_client()
        return "chain"

    async def bytes_still_kept(self, session):
        """A lower bound: its padding, if its last turn can still be fetched."""
        if self._model == SHORT_IDS:
            return 0  # its id may be another chain's by now
        async with session.get(
            f"{self._url}/{self._responses[-1]['id']}", headers=self._key
        ) as got:
            return self.size if got.status == 200 else 0

    @property
    def size(self):
        return len(self._responses) * len(_PADDING)

    async def _next_turn(self, turn):
        mark, stream = f"Chain {self._number}.{turn}", self._rng.random() < 0.5
        said = {"role": "user", "content": mark + _PADDING}
        request = {"model": self._model, "stream": stream, "input": [said]}
        if self._responses and self._by_reference:
            self._input.append(_reference(self._responses[-1]))
            request["input"] = [*self._input, said]
        elif self._responses:
            request["previous_response_id"] = self._responses[-1]["id"]
        self._input.append(said)
        self._marks.append(mark)
        async with self._session.post(self._url, json=request, headers=self._key) as reply:
            body = await reply.read()
        if reply.status != 200:
            return reply.status, body
        response = typed_events(body)[-1]["response"] if stream else json.loads(body)
        expected = f"Reply {self._number}.{turn} to {','.join(self._marks).replace(' ', '_')}"
        assert response["output"][0]["content"][0]["text"] == expected, (response, expected)
        assert response.get("previous_response_id") == request.get("previous_response_id")
        self._marks.append(f"Reply {self._number}.{turn}")
        return 200, response

    def _has_repeated_id(self):
        key = self._key["Authorization"]
        return any(short_ids_given[key, response["id"]] > 1 for response in self._responses)

    async def _try_as_another_client(self):
        last, session, key = self._responses[-1], self._session, {"Authorization": "Bearer other"}
        asked = {"model": self._model, "input": "What was said?"}
        for status, attempt in (
            (400, {"json": asked | {"previous_response_id": last["id"]}}),
            (404, {"json": asked | {"input": [_reference(last)]}}),
        ):
            async with session.post(self._url, headers=key, **attempt) as reply:
                assert reply.status == status and b"not found" in await reply.read()
        for method in ("GET", "DELETE"):
            async with session.request(method, f"{self._url}/{last['id']}", headers=key) as reply:
                assert reply.status == 404


def _reference(response):
    return {"type": "item_reference", "id": response["output"][0]["id"]}
