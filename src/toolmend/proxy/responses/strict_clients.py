"""Clients that cannot read llama-server's own Responses replies, and so get translated ones.

Its calls have no `id`, its events no `output_index`, and its first event no `output`. The reply
is a 200 all the same, and only the client fails, so no refusal or probe would ever show this.
"""

import re
from copy import copy

from msgspec.structs import replace

from toolmend.proxy.routes.abilities import ServerAbilities
from toolmend.proxy.routes.incoming import Incoming
from toolmend.proxy.services import Services
from toolmend.proxy.transport.downstream import Downstream
from toolmend.servers.kinds import ServerKind, server_kind
from toolmend.turn.policy import Route
from toolmend.wire.responses import RESPONSES

_USER_AGENTS = re.compile(r"\bai-sdk[/-]|\bagent-framework")


async def services_for(
    client: Downstream, came: Incoming, services: Services, abilities: ServerAbilities
) -> Services:
    """`services`, or the same as if with `--via-chat`."""
    policy = services.policy
    if policy.fit.via_chat or not _USER_AGENTS.search(client.headers.get("User-Agent", "")):
        return services
    route = Route(services.settings.upstream, RESPONSES, client.target)
    kind = await abilities.ask(route, came.headers, "kind", server_kind())
    if kind is not ServerKind.LLAMA_CPP:
        return services
    translating = copy(services)
    translating.policy = replace(policy, fit=replace(policy.fit, via_chat=True))
    return translating
