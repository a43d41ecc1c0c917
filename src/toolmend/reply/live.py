"""A stream that goes on to the client as it is read."""

from abc import ABC, abstractmethod

from toolmend.reply.outcome import Flow
from toolmend.reply.stream import ReplyStream
from toolmend.wire.codec import Editor
from toolmend.wire.events import Turn, Usage
from toolmend.wire.jsonio import Object


class LiveStream(ReplyStream, ABC):
    """Its ending waits while another attempt may follow, until `resume` or `replace` is called."""

    has_sent = False
    _is_decided = False

    @property
    def has_ended(self) -> bool:
        """Whether nothing that matters can follow."""
        return self.is_over or self.repairer.is_closed

    @property
    def is_paused(self) -> bool:
        repairer = self.repairer
        if self._is_decided or self.gave_up or not (repairer.has_ended or repairer.is_closed):
            return False
        is_refusal = repairer.error and not self.has_sent and repairer.flow is not Flow.GARBLED
        return self._request.recovering or bool(is_refusal and self._handling.holds_refusal)

    @property
    @abstractmethod
    def is_holding(self) -> bool:
        """Whether the client is kept waiting for something that has arrived."""

    @abstractmethod
    def keep_alive(self) -> bytes:
        """A frame that changes nothing, to send while others wait."""

    def _idle_frame(self, editor: Editor, waiting: Object, number: int) -> bytes:
        """The editor's keep-alive, where one can stand between the server's own frames."""
        if self.gave_up:  # the client may have half a frame
            return b""
        if self._api.opens_with_identity and not self._has_data:
            return b": keep-alive\n\n"
        return self._api.framing.format(editor.keep_alive(waiting, number))

    def resume(self) -> bytes:
        """Send the reply as it is."""
        self._is_decided = True
        return self.drain()

    def replace(self, turn: Turn, total: Usage | None) -> bytes:
        """End the reply with another attempt's calls or answer."""
        self.repairer.replace(turn, total)
        return self.resume()
