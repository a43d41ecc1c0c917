"""From a turn's record to lessons, and from lessons to knowledge.

Only an accepted request is evidence. It confirms the remedies that it needed, and contradicts
those that it did without. An error on its own teaches nothing: it may be the client's mistake, or
a failure that passes. At most it is a sign of a restart, and then all that is known gets tested.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from toolmend.fit.remedies import Remedy
from toolmend.turn.knowledge import (
    MOST_CONVERSATIONS,
    MOST_FACTS,
    SIGHTINGS_TO_RELY_ON,
    Fact,
    Knowledge,
    ModelNotes,
    remember,
)
from toolmend.turn.record import (
    Detour,
    Detoured,
    Dropped,
    Erred,
    ModelKey,
    ProbesRefused,
    Sent,
    Taken,
    TextLost,
    TurnRecord,
)
from toolmend.turn.trust import LONGEST_DETOUR_INTERVAL, LONGEST_INTERVAL, Trust
from toolmend.wire.causes import Cause
from toolmend.wire.codec import ApiName

# These come only after the server has taken a request's form.
AFTER_ACCEPTANCE = (Cause.CONTEXT_OVERFLOW, Cause.PARSER_FAILED)
_OF_A_RESTART = (Cause.LOADING, Cause.MODEL_MISSING)


class Evidence(Enum):
    NEEDED = auto()
    USED = auto()  # so it was not put to the test
    NOT_NEEDED = auto()


@dataclass(slots=True)
class Sighting:
    subject: Remedy | Detour
    evidence: Evidence
    conversation: bytes | None = None


@dataclass(slots=True)
class Acceptance:
    sent: Sent
    reply: Taken


class Sign(Enum):
    RESTART = auto()
    LOST_TEXT = auto()


# The last one means that probes were refused where the client's own request was not.
Lesson = Sighting | Acceptance | Sign | ProbesRefused


def lessons_in(record: TurnRecord) -> Iterator[tuple[ModelKey, Lesson]]:
    sent: Sent | None = None
    refused_probes: list[ProbesRefused] = []
    for _, entry in record.entries:
        match entry:
            case Sent():
                sent = entry
            case Taken() | Erred() | Dropped() if sent:
                yield from ((sent.model, lesson) for lesson in _of_reply(sent, entry))
                if isinstance(entry, Taken):
                    yield from ((r.model, r) for r in refused_probes if r.model == sent.model)
                    refused_probes = []
                sent = None
            case ProbesRefused() if entry not in refused_probes:
                refused_probes.append(entry)
            case TextLost():
                yield entry.model, Sign.LOST_TEXT
            case Detoured():
                sightings = _sightings(entry.used, entry.needed, entry.useless)
                yield from ((entry.model, sighting) for sighting in sightings)


def _of_reply(sent: Sent, reply: Taken | Erred | Dropped) -> Iterator[Lesson]:
    if isinstance(reply, Taken):
        yield Acceptance(sent, reply)
    elif isinstance(reply, Dropped) or reply.cause not in AFTER_ACCEPTANCE:
        if _suggests_restart(reply):
            yield Sign.RESTART
        return
    grounds = sent.grounds
    found = tuple(remedy for remedy in grounds.found if remedy.scope is not None)
    yield from _sightings(grounds.known, found, grounds.left_out, grounds.conversation)


def _suggests_restart(failure: Erred | Dropped) -> bool:
    if isinstance(failure, Dropped):
        return failure.kind == "unreachable"
    return failure.cause in _OF_A_RESTART


def _sightings(
    used: tuple[Remedy | Detour, ...],
    needed: tuple[Remedy | Detour, ...],
    not_needed: tuple[Remedy | Detour, ...],
    conversation: bytes | None = None,
) -> Iterator[Sighting]:
    yield from (Sighting(subject, Evidence.USED) for subject in used)
    yield from (Sighting(subject, Evidence.NEEDED, conversation) for subject in needed)
    yield from (Sighting(subject, Evidence.NOT_NEEDED) for subject in not_needed)


def learn(knowledge: Knowledge, record: TurnRecord) -> None:
    for key, lesson in lessons_in(record):
        notes = knowledge.of(*key)
        match lesson:
            case Acceptance():
                _note_acceptance(notes, lesson)
            case Sighting():
                _note_sighting(notes, lesson, knowledge.clock())
            case Sign.RESTART:
                notes.doubt()
            # Only once, since a small context would lose text at every turn.
            case Sign.LOST_TEXT if not notes.has_lost_text:
                notes.has_lost_text = True
                notes.template.trust.uses = notes.template.trust.interval  # so a test is due
            case ProbesRefused():
                refusals = notes.template.refusals
                refusals[lesson.api] = refusals.get(lesson.api, 0) + 1
                if refusals[lesson.api] >= SIGHTINGS_TO_RELY_ON:
                    notes.template.meters.setdefault(ApiName(lesson.api), None)


def _note_acceptance(notes: ModelNotes, accepted: Acceptance) -> None:
    sent, reply = accepted.sent, accepted.reply
    if reply.signature and reply.signature != notes.signature:
        if notes.signature:
            notes.doubt()
        notes.signature = reply.signature
    notes.ends_streams |= reply.has_ending
    notes.rewrites.update(sent.rewrites)
    if sent.rewrites or notes.template.refusals:
        notes.template.trust.uses += 1
    if sent.grounds.conversation:
        notes.unexplained.pop(sent.grounds.conversation, None)
        remember(notes.conversations, sent.grounds.conversation, None, MOST_CONVERSATIONS)


def _note_sighting(notes: ModelNotes, sighting: Sighting, now: float) -> None:
    subject = sighting.subject
    is_detour = isinstance(subject, Detour)
    facts: dict[Any, Fact] = notes.detours if is_detour else notes.facts
    fact = facts.get(subject)
    if sighting.evidence is Evidence.NOT_NEEDED:
        facts.pop(subject, None)
        return
    if sighting.evidence is Evidence.NEEDED:
        fact = fact or Fact(Trust(now), conversation=sighting.conversation)
        fact.sightings += 1
        fact.trust.renew(now, LONGEST_DETOUR_INTERVAL if is_detour else LONGEST_INTERVAL)
        if fact.conversation != sighting.conversation:
            fact.conversation = None
    elif fact:
        fact.trust.uses += 1
    if fact:
        remember(facts, subject, fact, MOST_FACTS)
