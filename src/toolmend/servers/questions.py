"""How a question is put to a server.

A question is a generator. It yields each `PageRequest`, is sent the reply's decoded JSON, and
returns its answer. For any failure, a status other than 200 included, it is sent None. So the
caller chooses the HTTP client, the headers, the time limits and what to remember.
"""

from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any, TypeVar

from toolmend.wire.jsonio import Object

Answer = TypeVar("Answer")


@dataclass(frozen=True)
class PageRequest:
    method: str
    path: str  # from the server's root, with any query
    body: Object | None = None
    may_load: bool = False  # the server may load the model before it replies, which takes long


Question = Generator[PageRequest, Any, Answer]


def get(path: str) -> PageRequest:
    return PageRequest("GET", path)


def ask(question: Question[Answer], fetch: Callable[[PageRequest], Any]) -> Answer:
    try:
        request = next(question)
        while True:
            request = question.send(fetch(request))
    except StopIteration as end:
        answer: Answer = end.value
        return answer
