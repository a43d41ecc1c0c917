"""Whether a reply is a failed attempt, and what to tell the model about it."""

from dataclasses import dataclass

import jsonschema_rs

from toolmend.apis.attempt import Attempt
from toolmend.apis.structured import WireCall, decode_arguments
from toolmend.repair.options import Options
from toolmend.repair.request import Request
from toolmend.repair.verdict import Rule

_LONGEST_DETAIL = 300


@dataclass(frozen=True)
class Failure:
    kind: str  # for the log
    message: str  # for the model


def failure_of(attempt: Attempt, request: Request, options: Options) -> Failure | None:
    if not attempt.judgeable:
        return None
    for call in attempt.calls:
        if failure := _failure_of_call(call, request, options):
            return failure
    if attempt.calls:
        return None
    if attempt.verdict.failed_attempt and attempt.verdict.rule is Rule.UNDECLARED:
        return _undeclared(request)
    if attempt.verdict.failed_attempt:
        text = "Your tool call was malformed and could not be read. Make the call again, in full."
        return Failure("malformed", text)
    if request.forces_call:
        text = f"You made no tool call, but one is required. Call one of: {_names(request)}."
        return Failure("no-call", text)
    return None


def _failure_of_call(call: WireCall, request: Request, options: Options) -> Failure | None:
    if call.name not in request.tools.names:
        return None if options.repair_undeclared else _undeclared(request)
    arguments = decode_arguments(call.arguments)
    problem = "they are not a JSON object"
    if arguments is not None:
        problem = _schema_problem(arguments, request.tools.parameters[call.name])
    if not problem:
        return None
    text = f"The arguments of your call to {call.name} were not valid: {problem}. Call it again."
    return Failure("schema", text)


def _schema_problem(arguments: object, schema: object) -> str:
    try:
        # Clients supply the schemas, and by default a `$ref` would be fetched or read from disk.
        validator = jsonschema_rs.validator_for(schema, offline=True)  # type: ignore[arg-type]
        error = next(iter(validator.iter_errors(arguments)), None)
    except Exception:  # an invalid schema counts as none
        return ""
    if error is None:
        return ""
    place = "/".join(map(str, error.instance_path))
    return f"{f'at {place}, ' if place else ''}{error.message}"[:_LONGEST_DETAIL]


def _undeclared(request: Request) -> Failure:
    return Failure("undeclared", f"You called an unknown tool. Call one of: {_names(request)}.")


def _names(request: Request) -> str:
    return ", ".join(sorted(request.allowed or request.tools.names))[: _LONGEST_DETAIL * 4]
