"""One request's way through the proxy. Every attempt is sent from here."""

from dataclasses import replace

from multidict import CIMultiDict

from toolmend.fit.fitted import Fitted
from toolmend.proxy.attempt import Attempt
from toolmend.proxy.compute import Workload, compute
from toolmend.proxy.delivery import Delivery
from toolmend.proxy.destination import Destination
from toolmend.proxy.fitting import Fitting
from toolmend.proxy.recovery import PLAIN_APPROACH, Approach, Recovery
from toolmend.proxy.relay import Relay
from toolmend.proxy.services import Services
from toolmend.proxy.transport.downstream import Downstream
from toolmend.proxy.transport.failures import UpstreamFailed
from toolmend.repair.request import History
from toolmend.reply.failures import FailureCause, missing_reply
from toolmend.wire.causes import Cause, ServerError
from toolmend.wire.codec import Api
from toolmend.wire.requests import ClientRequest

# These come only after the server has taken a request's form, so they say more than its refusal.
_AFTER_ACCEPTANCE = (Cause.CONTEXT_OVERFLOW, Cause.PARSER_FAILED)
_CROWD = 64  # requests at once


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
        self._services, self._reporter = services, services.reporter
        self._api = api
        self._request = request
        self._original = Fitted(api.name, body, request.streamed)
        self._server = Destination(
            services, settings, settings.upstream, api, client.target, headers
        )
        self._delivery = Delivery(services, client, api, request)
        self._watchdog = services.pool.watchdog()
        self._fitting: Fitting | None = None  # of the attempts under way
        self._has_reported_fit = False
        self._expects_calls = request.is_repairable(settings.options)
        if self._expects_calls and not settings.observe:
            headers.popall("Accept-Encoding", None)
            request.recovering = settings.recovers and request.choices == 1

    async def run(self) -> None:
        """Raises UpstreamFailed, or ConnectionError if the client has left."""
        delivery, recovery = self._delivery, None
        if self._request.recovering:
            notes = self._services.models.known(self._server.root, self._request.model)
            recovery = Recovery(self._services, self._api.name, self._request, notes)
        try:
            with self._watchdog:
                self._watchdog.on_round = delivery.keep_alive
                approach = recovery.first() if recovery else PLAIN_APPROACH
                first = await self._ask(approach, is_live=True)
                if recovery is None:
                    self._notice_parser_error(first.refusal)
                    return await delivery.finish(first, None, None)
                await self._recover(recovery, first)
                return await delivery.finish(first, recovery.recovered, recovery.usage)
        finally:
            delivery.close()
            # A scanner that was left unfinished is a cycle, which would keep all of it in memory.
            self._request.history = History

    async def _recover(self, recovery: Recovery, attempt: Attempt) -> None:
        try:
            while approach := await recovery.next(attempt):
                attempt = await self._ask(approach, is_live=False)
                if attempt.lost:
                    cause = f"during recovery: {attempt.lost.cause}"
                    self._reporter.upstream_error(attempt.lost.kind, cause)
                elif attempt.refusal:
                    self._reporter.metrics.upstream_errors.labels("status").inc()
        except Exception as error:
            self._reporter.fault(self._api.name, error)

    async def _ask(self, approach: Approach, *, is_live: bool) -> Attempt:
        """Send the request in one form after another, until the server takes it or none is left."""
        server = self._server.for_escalation() if approach.is_escalation else self._server
        self._fitting = server.fitting(self._original, self._request.model, approach.amendments)
        model = approach.amendments.model or self._request.model
        refused: list[Attempt] = []
        attempt = self._attempt_with(await self._fitting.first(), is_live=is_live)
        while True:
            await self._send(attempt, server, model)
            if attempt.refusal is None and not (attempt.lost and refused and not attempt.stream):
                return attempt
            refused.append(attempt)
            refusal = attempt.refusal
            following = await self._fitting.after_refusal(refusal) if refusal else None
            if refusal and refusal.cause in _AFTER_ACCEPTANCE:
                return attempt
            if following is None:
                # The client gets what it would have got without the proxy.
                return next((a for a in refused if a.refusal and not a.form.rewrites), refused[0])
            attempt = self._attempt_with(following, is_live=is_live)

    def _attempt_with(self, form: Fitted, *, is_live: bool) -> Attempt:
        is_same_kind = form.api == self._api.name and form.streamed == self._request.streamed
        return Attempt(form, is_live, is_same_kind and not self._delivery.has_own_frames)

    async def _send(self, attempt: Attempt, server: Destination, model: str) -> None:
        services, form = self._services, attempt.form
        self._delivery.covers_wait = self._request.streamed and not (
            attempt.is_live and attempt.is_in_place
        )
        notes = services.models.known(server.root, model)
        hooks = self._note_answer, self._let_go
        relay = Relay(services, self._delivery, self._api, self._request, attempt, notes, *hooks)
        url, headers = server.url(form.api), server.headers_for(form, self._original)
        try:
            response = await services.pool.send("POST", url, headers, form.body, self._watchdog)
            del form  # see `_let_go`
            try:
                await relay.read(response)
            finally:
                response.release()  # a server with one slot needs it for the next attempt
        except UpstreamFailed as failure:
            attempt.lost = failure

    async def _let_go(self, attempt: Attempt) -> None:
        """In a crowd, free a body that will not be sent again.

        Its last use would be to notice a cut context, which the requests that came first will show.
        """
        is_crowded = self._services.pool.requests_under_way > _CROWD
        if is_crowded and self._fitting and not self._request.recovering:
            await self._fitting.accepted(None)
            self._fitting = None
            self._original = attempt.form = replace(attempt.form, body=b"")

    async def _note_answer(self, attempt: Attempt) -> None:
        outcome, api, fitting = attempt.outcome, self._api.name, self._fitting
        try:
            if attempt.form.rewrites and not self._has_reported_fit:
                self._has_reported_fit = True
                self._reporter.fit(api, attempt.form.rewrites)
            usage = outcome.usage if outcome else None
            if fitting and (warning := await fitting.accepted(usage.prompt if usage else None)):
                self._reporter.caution(warning)
            if outcome is None or not self._expects_calls or self._request.recovering:
                return
            if missing := await compute(Workload(outcome.size), missing_reply, outcome):
                self._reporter.failed_attempt(api, missing.cause)
        except Exception as error:
            self._reporter.fault(api, error)

    def _notice_parser_error(self, refusal: ServerError | None) -> None:
        if refusal and refusal.cause is Cause.PARSER_FAILED and self._expects_calls:
            self._reporter.failed_attempt(self._api.name, FailureCause.PARSER_ERROR)
