"""Keeps a turn on the list, and its record and trace up to date, while the exchange works."""

import asyncio
from types import TracebackType

from multidict import CIMultiDict

from toolmend.proxy.delivery import Received
from toolmend.proxy.telemetry.logs import current_turn
from toolmend.proxy.telemetry.reporter import Reporter
from toolmend.proxy.transport.downstream import Downstream
from toolmend.proxy.transport.failures import UpstreamFailed
from toolmend.proxy.transport.response import UpstreamResponse
from toolmend.turn.record import Began, Chosen, Closing, Dropped, Ended, Erred, TurnRecord
from toolmend.turn.steps import Deliver, Send


class OpenTurn:
    """A context that lasts as long as the turn. It does nothing for each token, unless tracing."""

    def __init__(
        self, record: TurnRecord, client: Downstream, body: bytes, reporter: Reporter
    ) -> None:
        self._record, self._client, self._reporter = record, client, reporter
        self._recording = reporter.traces and reporter.traces.begin(record, client, body)
        self._reply: tuple[UpstreamResponse, Received] | None = None  # the latest
        self._is_delivered = False

    def __enter__(self) -> None:
        current_turn.set(self._record.id)
        self._reporter.turns.begin(self._record, self._reply_size)

    def __exit__(
        self, kind: object, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        # Many clients hang up at a stream's closing frame, without waiting for its end.
        closing, failure = Closing.COMPLETE if self._is_delivered else Closing.LEFT, None
        if isinstance(error, UpstreamFailed):
            closing, failure = Closing.BROKEN, Dropped(error.kind, error.cause)
        elif isinstance(error, Exception) and not isinstance(error, ConnectionError):
            closing = Closing.FAULT
            self._record.add_fault(error)
        if self._client.status is None and closing is not Closing.LEFT:
            # The exchange's caller is about to send an error: its own, or one that it held back.
            asyncio.get_running_loop().call_soon(self._end, closing, failure)
        else:
            self._end(closing, failure)

    def on_send(self, send: Send, headers: CIMultiDict[str]) -> None:
        if self._recording:
            self._recording.add_request(send, headers)

    def on_response(self, response: UpstreamResponse, received: Received) -> None:
        record, began = self._record, Began(response.status)
        self._reply = response, received
        response.on_first_piece(lambda: record.add(began))
        if self._recording:
            self._recording.add_response(response)

    def on_chosen(self, deliver: Deliver) -> None:
        recovered = deliver.recovered.send.number if deliver.recovered else None
        error = Erred.of(deliver.error) if deliver.error else None
        self._record.add(Chosen(deliver.first.send.number, recovered, error))

    def on_delivered(self) -> None:
        self._is_delivered = True

    def _end(self, closing: Closing, failure: Dropped | None) -> None:
        reporter = self._reporter
        self._record.add(Ended(closing, self._client.status, failure))
        reporter.turns.end(self._record)
        if self._recording and reporter.traces:
            self._recording.stop(is_abandoned=closing is Closing.LEFT)
            reporter.traces.save(self._recording)

    def _reply_size(self) -> int:
        if self._reply is None:
            return 0
        response, received = self._reply
        return received.stream.written_size if received.stream else response.untapped_size
