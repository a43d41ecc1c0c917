"""A server that a request may go to, with the headers that it may see."""

from dataclasses import replace
from urllib.parse import urlsplit

from msgspec import Struct
from multidict import CIMultiDict

from toolmend.fit.fitted import NO_AMENDMENTS, Amendments, Fitted
from toolmend.proxy.fitting import Fitting
from toolmend.proxy.headers import API_KEY, set_key
from toolmend.proxy.services import Services
from toolmend.proxy.settings import Settings
from toolmend.proxy.transport.failures import UpstreamFailed
from toolmend.wire.codec import Api
from toolmend.wire.messages import MESSAGES
from toolmend.wire.registry import APIS

_LONGEST_PROBE_REPLY = 1024 * 1024
_MESSAGES_VERSION = "2023-06-01"  # Anthropic's own servers insist on one


class Destination(Struct, frozen=True):
    services: Services
    settings: Settings  # for fitting
    root: str
    api: Api  # the client's
    target: str  # of a request on that API
    headers: CIMultiDict[str]

    def url(self, api: str) -> str:
        """Another API's route stands beside the client's, under any prefix that that has."""
        if api == self.api.name:
            return self.root + self.target
        path = self.target.partition("?")[0]
        prefix = path.removesuffix(self.api.path) if path.endswith(self.api.path) else ""
        return self.root + prefix + APIS[api].path

    def headers_for(self, form: Fitted, original: Fitted) -> CIMultiDict[str]:
        if form.body is original.body:
            return self.headers
        return self._own_headers(form.api, form.streamed)

    def fitting(
        self, request: Fitted, model: str, amendments: Amendments = NO_AMENDMENTS
    ) -> Fitting:
        probe = self._send_probe
        return Fitting(self.services, self.settings, self.root, request, model, probe, amendments)

    def for_escalation(self) -> "Destination":
        settings = self.settings
        root = settings.escalate_url or self.root
        # Any header, and the query too, may hold a credential that is meant for the upstream alone.
        if urlsplit(root)[:2] == urlsplit(self.root)[:2]:
            headers = self.headers.copy()
        else:
            headers = CIMultiDict({"Content-Type": "application/json"})
            settings = replace(settings, via_chat=False, prompt_tools=False)
            if self.api is MESSAGES:
                headers["anthropic-version"] = _MESSAGES_VERSION
                headers.extend({API_KEY: ""} if settings.escalate_key else {})
        if settings.escalate_key:
            set_key(headers, settings.escalate_key)
        if settings.fit == "off":  # or a server with only Chat Completions would be no use
            settings = replace(settings, fit="refused")
        target = self.target if root == self.root else self.api.path
        return Destination(self.services, settings, root, self.api, target, headers)

    async def _send_probe(self, api: str, body: bytes) -> tuple[int, bytes]:
        """The status and the whole reply. A connection that fails is status 502."""
        upstream, headers = self.services.pool, self._own_headers(api, streamed=False)
        try:
            with upstream.watchdog() as watchdog:
                response = await upstream.send("POST", self.url(api), headers, body, watchdog)
                try:
                    return response.status, await response.read_up_to(_LONGEST_PROBE_REPLY)
                finally:
                    response.release()
        except UpstreamFailed:
            return 502, b""

    def _own_headers(self, api: str, streamed: bool) -> CIMultiDict[str]:
        """For a body that the client did not write."""
        headers = self.headers.copy()
        for name in ("Content-Length", "Accept-Encoding", "Content-MD5", "Content-Digest"):
            headers.popall(name, None)
        headers["Content-Type"] = "application/json"
        if "Accept" in headers and not streamed:
            headers["Accept"] = "application/json"
        if api != MESSAGES.name and API_KEY in headers:  # only Messages takes the key there
            headers.setdefault("Authorization", f"Bearer {headers[API_KEY]}")
        return headers
