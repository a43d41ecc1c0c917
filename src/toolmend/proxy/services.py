"""What all requests of one proxy share."""

from dataclasses import dataclass

from toolmend.proxy.models import Models
from toolmend.proxy.settings import Settings
from toolmend.proxy.telemetry.reporter import Reporter
from toolmend.proxy.transport.pool import ConnectionPool


@dataclass(frozen=True, slots=True)
class Services:
    settings: Settings
    pool: ConnectionPool
    reporter: Reporter
    models: Models
