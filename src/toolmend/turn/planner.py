"""The plan of one turn: a generator of the steps in `steps`, which ends with what to deliver."""

from dataclasses import replace

from toolmend.fit.fitted import NO_AMENDMENTS, NO_CONVERSATION
from toolmend.reply.failures import FailureCause, missing_reply
from toolmend.turn.asking import Asker
from toolmend.turn.context import TurnContext
from toolmend.turn.learning import learn
from toolmend.turn.policy import Policy
from toolmend.turn.record import Failed, Reason
from toolmend.turn.recovery import Recovery
from toolmend.turn.steps import Attempt, Deliver, Steps, work
from toolmend.wire.causes import Cause, ServerError
from toolmend.wire.codec import ApiName


def plan_turn(turn: TurnContext, policy: Policy) -> Steps[Deliver]:
    """It has learnt from the turn by the time it returns, so before the client has all of it."""
    try:
        return (yield from _planned(turn, policy))
    except Exception as error:
        turn.record.add_fault(error)
        return (yield from _without_the_proxy(turn))
    finally:
        learn(turn.knowledge, turn.record)


def _planned(turn: TurnContext, policy: Policy) -> Steps[Deliver]:
    asker = Asker(turn, turn.route, policy.fit, turn.request.model)
    if turn.request.recovering:
        delivery = yield from Recovery(turn, policy, asker).run()
    else:
        delivery = Deliver((yield from asker.ask(NO_AMENDMENTS, Reason.FIRST)))
        if turn.request.is_repairable(policy.repair):
            yield from _notice_failure(turn, delivery.first)
    if asker.obstacle == NO_CONVERSATION:
        return Deliver(delivery.first, error=_invalid_request(turn, delivery.first))
    if asker.candidates and (error := delivery.first.error):
        listed = f"{error.message} (toolmend: it could mean {' or '.join(asker.candidates)})"
        return Deliver(delivery.first, error=replace(error, message=listed))
    return delivery


def _notice_failure(turn: TurnContext, attempt: Attempt) -> Steps[None]:
    if attempt.error and attempt.error.cause is Cause.PARSER_FAILED:
        turn.record.add(Failed(FailureCause.PARSER_ERROR))
    elif (outcome := attempt.outcome) and (
        missing := (yield from work(outcome.size, missing_reply, outcome))
    ):
        turn.record.add(Failed(missing.cause))


def _invalid_request(turn: TurnContext, attempt: Attempt) -> ServerError | None:
    """The route is missing only for a request that cannot be translated, so that is the fault."""
    api = turn.came.api
    if api is ApiName.CHAT or not (attempt.error and attempt.error.cause is Cause.UNKNOWN_ROUTE):
        return None
    field = turn.route.api.history_field
    return ServerError(400, Cause.OTHER, f"toolmend: `{field}` must hold the conversation")


def _without_the_proxy(turn: TurnContext) -> Steps[Deliver]:
    """After a fault: a reply that may have begun to go out, or else one to the plain request."""
    for attempt in reversed(turn.attempts):
        is_plain = attempt.send.form.body is turn.came.body
        if attempt.send.is_live and (attempt.error is None or is_plain):
            return Deliver(attempt)
    notes = turn.knowledge.of(turn.route.address, turn.request.model)
    return Deliver((yield from turn.send(turn.route, notes, turn.came, Reason.FAULT)))
