"""Answers the requests for the list of turns, for one turn, and for turns.json."""

import asyncio
from datetime import UTC, datetime
from typing import NamedTuple

import msgspec

from toolmend.proxy.access import trace_obstacle
from toolmend.proxy.services import Services
from toolmend.proxy.telemetry.pages.bodies import ShownBodies, shown_bodies
from toolmend.proxy.telemetry.pages.counts import count_rows, facts_about
from toolmend.proxy.telemetry.pages.rendering import render
from toolmend.proxy.telemetry.pages.story import Narrator, TurnStory
from toolmend.proxy.telemetry.tracing import Traces
from toolmend.proxy.telemetry.turn_list import MOST_TURNS, newest_first
from toolmend.proxy.telemetry.upstream_state import upstream_state
from toolmend.proxy.transport.downstream import Downstream, Head
from toolmend.traces.file import BadTrace
from toolmend.turn.record import TurnRecord

_HTML = "text/html; charset=utf-8"
_HEADERS = {
    "Cache-Control": "no-store",
    # The image is an empty icon. Without one, a browser would ask the upstream for its own.
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; img-src data:; "
    "frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",  # a run's secret may be in the address
    "X-Content-Type-Options": "nosniff",
}
_MOST_AT_FIRST_SIGHT = 20  # ended turns


class _ModelRow(NamedTuple):
    name: str
    address: str
    facts: list[str]
    minutes_idle: int


async def serve_list(services: Services, client: Downstream) -> None:
    server = await upstream_state(services)
    reporter, narrator, view = services.reporter, Narrator(services.settings), client.query
    ended = reporter.turns.ended_turns()
    listed = ended if view == "all" else ended[:_MOST_AT_FIRST_SIGHT]
    page = render(
        "list.html",
        settings=services.settings,
        upstream=narrator.shown(services.settings.upstream),
        server=server,
        refreshes=view not in ("paused", "all"),
        open_turns=[narrator.story(turn) for turn in reporter.turns.open_turns()],
        open_count=reporter.turns.open_count,
        ended_turns=[narrator.story(turn) for turn in listed],
        ended_count=len(ended),
        others=[
            (f"{datetime.fromtimestamp(time, UTC):%H:%M:%S}", narrator.describe(entry))
            for time, entry in reversed(reporter.outside_turns)
        ],
        counts=list(count_rows(reporter.metrics)),
        models=_model_rows(services, narrator),
    )
    _reply(client, 200, _HTML, page)


async def serve_json(services: Services, client: Downstream) -> None:
    turns, narrator = services.reporter.turns, Narrator(services.settings)
    stories = [narrator.story(t) for t in newest_first(turns.open_turns() + turns.ended_turns())]
    _reply(client, 200, "application/json", msgspec.json.encode({"turns": stories}))


async def serve_turn(services: Services, client: Downstream, turn_id: str) -> None:
    turn, traces = services.reporter.turns.find(turn_id), services.reporter.traces
    if turn is None:
        page = render("unknown.html", most=MOST_TURNS, refreshes=False, is_tracing=bool(traces))
        return _reply(client, 404, _HTML, page)
    story = Narrator(services.settings).story(turn)
    obstacle = trace_obstacle(client, services.settings) if traces else None
    if traces and not obstacle:
        page = await asyncio.to_thread(_page_with_bodies, story, traces, turn.record, client.query)
    else:
        remark = "To see what was sent and written, start the proxy with --trace DIR."
        remark = f"This turn's bodies are in a trace. {obstacle}" if obstacle else remark
        page = _turn_page(story, None, remark, refreshes=client.query != "paused")
    return _reply(client, 200, _HTML, page)


def _page_with_bodies(story: TurnStory, traces: Traces, record: TurnRecord, view: str) -> bytes:
    try:
        bodies = shown_bodies(traces.read(record), story.client.attempt)
        remark = f"The bodies are from the file {traces.path_of(record).name}."
    except FileNotFoundError:
        bodies = None
        remark = "This turn's trace is gone, or could not be written. See --capture-limit."
    except OSError as error:
        bodies, remark = None, f"This turn's trace cannot be read: {error.strerror}."
    except BadTrace as error:
        bodies, remark = None, f"This turn's bodies cannot be shown, as {error}."
    return _turn_page(story, bodies, remark, refreshes=view != "paused")


def _turn_page(
    story: TurnStory, bodies: ShownBodies | None, remark: str, *, refreshes: bool
) -> bytes:
    refreshes = refreshes and story.state == "open"
    return render("turn.html", turn=story, bodies=bodies, remark=remark, refreshes=refreshes)


def _model_rows(services: Services, narrator: Narrator) -> list[_ModelRow]:
    knowledge = services.knowledge
    return [
        _ModelRow(
            narrator.shown(notes.key[1]),
            narrator.shown(notes.key[0].removeprefix(services.settings.upstream)),
            list(facts_about(notes)),
            int((knowledge.clock() - notes.used_at) // 60),
        )
        for notes in reversed(knowledge.listed())
    ]


def _reply(client: Downstream, status: int, content_type: str, body: bytes) -> None:
    head = Head.of(status, content_type)
    head.headers.update(_HEADERS)
    client.reply(head, body)
