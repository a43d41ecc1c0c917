"""The headers that each of a turn's requests goes with."""

from urllib.parse import urlsplit

from multidict import CIMultiDict

from toolmend.proxy.headers import API_KEY, drop_body_headers, set_key
from toolmend.proxy.settings import Settings
from toolmend.turn.steps import Send, SendProbe
from toolmend.urls import is_same_origin
from toolmend.wire.codec import ApiName
from toolmend.wire.messages import MESSAGES

_MESSAGES_VERSION = "2023-06-01"  # Anthropic's own servers insist on one


class OutgoingHeaders:
    def __init__(self, settings: Settings, api: ApiName, given: CIMultiDict[str]) -> None:
        """`given` are the client's, as the upstream may see them."""
        self._settings, self._api, self._given = settings, api, given

    def for_send(self, send: Send, *, has_clients_body: bool) -> CIMultiDict[str]:
        headers = self._for_escalation() if send.is_escalation else self._given
        if has_clients_body:
            return headers
        return _for_own_body(headers, send.url, streamed=send.form.streamed)

    def for_probe(self, probe: SendProbe) -> CIMultiDict[str]:
        headers = self._for_escalation() if probe.is_escalation else self._given
        return _for_own_body(headers, probe.url, streamed=False)

    def _for_escalation(self) -> CIMultiDict[str]:
        settings = self._settings
        # Any header may hold a credential that is meant for the upstream alone.
        if is_same_origin(settings.escalate_url or settings.upstream, settings.upstream):
            headers = self._given.copy()
        else:
            headers = CIMultiDict({"Content-Type": "application/json"})
            if self._api is ApiName.MESSAGES:
                headers["anthropic-version"] = _MESSAGES_VERSION
                headers.extend({API_KEY: ""} if settings.escalate_key else {})
        if settings.escalate_key:
            set_key(headers, settings.escalate_key)
        return headers


def _for_own_body(given: CIMultiDict[str], url: str, *, streamed: bool) -> CIMultiDict[str]:
    headers = given.copy()
    drop_body_headers(headers, "Accept-Encoding")
    headers["Content-Type"] = "application/json"
    if "Accept" in headers and not streamed:
        headers["Accept"] = "application/json"
    # Only Messages takes the key in a header of its own.
    if API_KEY in headers and not MESSAGES.owns_path(urlsplit(url).path):
        headers.setdefault("Authorization", f"Bearer {headers[API_KEY]}")
    return headers
