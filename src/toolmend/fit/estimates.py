"""How many tokens a request may come to, where no server has counted them."""

import re

from msgspec import Struct

from toolmend.wire.events import BYTES_PER_TOKEN

_FEWEST_BYTES_PER_TOKEN = 1.5  # in digits, hashes and rare scripts
_TOKENS_PER_IMAGE, _MOST_TOKENS_PER_IMAGE = 500, 4096
_IMAGE = re.compile(rb'"(?:data:[^",]{0,60},)?[A-Za-z0-9+/=\\]{1024,}+"')


class RequestSize(Struct, frozen=True):
    text: int  # bytes
    images: int = 0

    @classmethod
    def of(cls, body: bytes) -> "RequestSize":
        lengths = [image.end() - image.start() for image in _IMAGE.finditer(body)]
        return cls(len(body) - sum(lengths), len(lengths))

    @property
    def likely_tokens(self) -> int:
        return self.text // BYTES_PER_TOKEN + self.images * _TOKENS_PER_IMAGE

    @property
    def most_tokens(self) -> int:
        return int(self.text / _FEWEST_BYTES_PER_TOKEN) + self.images * _MOST_TOKENS_PER_IMAGE

    def beyond(self, earlier: "RequestSize") -> "RequestSize | None":
        """What has been added since an earlier turn. None if the conversation has shrunk."""
        added = RequestSize(self.text - earlier.text, self.images - earlier.images)
        return added if min(added.text, added.images) >= 0 else None
