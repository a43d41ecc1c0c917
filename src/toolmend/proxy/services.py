"""What all requests of one proxy share."""

from dataclasses import dataclass

from toolmend.proxy.models import Models
from toolmend.proxy.reporter import Reporter
from toolmend.proxy.settings import Settings
from toolmend.proxy.transport.upstream import Upstream


@dataclass(frozen=True, slots=True)
class Services:
    settings: Settings
    upstream: Upstream
    reporter: Reporter
    models: Models
