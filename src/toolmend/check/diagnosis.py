"""Would the proxy cure a failure? The recorded reply is repaired, then judged again.

This is the only part of the checker that uses the proxy's code.
"""

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from toolmend.apis.recorded import repair_recorded
from toolmend.check.client import Chunk, Response
from toolmend.check.reply import Reply, read_reply
from toolmend.repair.options import Options
from toolmend.repair.verdict import Ending

FIX_ARGUMENTS = "--fix-arguments"
# The least invasive first.
_CURES: tuple[tuple[str, ...], ...] = ((), (FIX_ARGUMENTS,))


@dataclass
class Diagnosis:
    cure: tuple[str, ...] | None = None
    family: str | None = None
    found_leaked_calls: bool = False
    refused_by: str | None = None


def proxy_options(flags: Iterable[str]) -> Options:
    return Options(fix_arguments=FIX_ARGUMENTS in flags)


def diagnose(
    request: dict[str, Any], response: Response, passes: Callable[[Reply], bool]
) -> Diagnosis:
    diagnosis = Diagnosis()
    streamed = bool(request.get("stream"))
    # The live proxy is warier of a body that only the connection's close ends.
    delimited = response.header("content-length") or response.header("transfer-encoding")
    for flags in _CURES:
        try:
            body, verdicts = repair_recorded(
                json.dumps(request).encode(),
                response.body,
                streamed=streamed,
                options=proxy_options(flags),
                ending=Ending.CLEAN if delimited else Ending.UNCERTAIN,
            )
        except Exception:
            # A proxy whose repair fails passes the reply on unchanged, so it is no cure.
            continue
        for verdict in verdicts:
            if verdict.family != "structured":
                diagnosis.family = diagnosis.family or verdict.family
                diagnosis.found_leaked_calls |= bool(verdict.calls)
            diagnosis.refused_by = diagnosis.refused_by or (verdict.rule and str(verdict.rule))
        repaired = Response(response.status, response.headers, [Chunk(0.0, body)])
        if body != response.body and passes(read_reply(repaired, streamed=streamed)):
            diagnosis.cure, diagnosis.refused_by = flags, None
            break
    return diagnosis
