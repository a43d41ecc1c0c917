"""One request's way through the proxy. The planner decides, and this does the I/O."""

from dataclasses import replace
from time import monotonic

from multidict import CIMultiDict

from toolmend.fit.fitted import Fitted
from toolmend.proxy.delivery import Delivery, Received
from toolmend.proxy.driver import follow
from toolmend.proxy.outgoing import OutgoingHeaders
from toolmend.proxy.relay import Relay
from toolmend.proxy.services import Services
from toolmend.proxy.telemetry.open_turn import OpenTurn
from toolmend.proxy.transport.downstream import Downstream
from toolmend.proxy.transport.failures import UpstreamFailed
from toolmend.turn.context import TurnContext
from toolmend.turn.planner import plan_turn
from toolmend.turn.policy import FitMode, Route
from toolmend.turn.record import TurnRecord
from toolmend.turn.steps import Lost, Result, Send
from toolmend.wire.codec import Api
from toolmend.wire.requests import ClientRequest


class Exchange:
    def __init__(
        self,
        services: Services,
        client: Downstream,
        api: Api,
        request: ClientRequest,
        headers: CIMultiDict[str],
        body: bytes,
    ) -> None:
        settings = services.settings
        may_repair = request.is_repairable(settings.options) and not settings.observe
        may_keep_alive = request.streamed and services.policy.fit.mode is not FitMode.OFF
        if may_repair or may_keep_alive:
            headers.popall("Accept-Encoding", None)
        if may_repair and settings.recovers and request.choices == 1:
            request = replace(request, recovering=True)
        self._services = services
        self._turn = TurnContext(
            request,
            Fitted(api.name, body, request.streamed),
            Route(settings.upstream, api, client.target),
            services.knowledge,
            TurnRecord(api.name, request.model, services.reporter.on_entry),
        )
        self._open_turn = OpenTurn(self._turn.record, client, body, services.reporter)
        self._headers = OutgoingHeaders(settings, api.name, headers)
        self._delivery = Delivery(services, client, api, request)
        self._watchdog = services.pool.watchdog()
        self._received: list[Received] = []  # one for each send
        self._relay: Relay | None = None  # the last send's

    async def run(self) -> None:
        """Raises UpstreamFailed, or ConnectionError if the client has left."""
        turn, services, delivery = self._turn, self._services, self._delivery
        try:
            with self._open_turn, self._watchdog:
                self._watchdog.on_round = delivery.keep_alive
                plan = plan_turn(turn, services.policy)
                deliver = await follow(
                    plan, turn.record, services.probes, self._headers, self._send
                )
                self._open_turn.on_chosen(deliver)
                await delivery.finish(deliver, self._received)
                self._open_turn.on_delivered()
                if self._relay:
                    await self._relay.pass_the_rest()
        finally:
            if self._relay:
                self._relay.close()
            delivery.close()

    async def _send(self, send: Send) -> Result:
        turn, received = self._turn, Received()
        self._received.append(received)
        self._delivery.await_reply(send)
        has_clients_body = send.form.body is turn.came.body
        headers = self._headers.for_send(send, has_clients_body=has_clients_body)
        self._open_turn.on_send(send, headers)
        start = monotonic()
        try:
            response = await self._services.pool.send(
                "POST", send.url, headers, send.form.body, self._watchdog
            )
            self._open_turn.on_response(response, received)
            self._relay = Relay(self._services, self._delivery, turn, send, response, received)
            return await self._relay.read(start)
        except UpstreamFailed as failure:
            received.failure = failure.with_traceback(None)
            return Lost(failure.kind, failure.cause)
