"""The probe of schemas that servers choke on: built-in ones, or the user's own."""

from collections.abc import Sequence
from typing import Any

import jsonschema_rs

from toolmend.check.judging.finding import CONTENT_REFUSALS, FAIL, Blame, Finding, model_fault
from toolmend.check.judging.judge import Judge, Wanted
from toolmend.check.judging.strict_json import Json, spell_path
from toolmend.check.probes import kit
from toolmend.check.reducing.bisection import find_culprits
from toolmend.check.trial import Trial

# The ways in which a schema can bring a request down: an error, a hang or a crash.
_CHOKED = (*CONTENT_REFUSALS, "crashed", "timeout", "broken")


def awkward_schemas(trial: Trial) -> None:
    own = trial.target.own_tools
    name = "echo"
    while name in map(kit.name_of, own):
        name += "_2"
    plain = kit.ECHO | {"function": kit.ECHO["function"] | {"name": name}}
    plain_call = Wanted(name, {"text": kit.fresh(trial.random)})
    cases = [(f"{len(own)} own tools", [*own, plain], plain_call)] if own else _built_in(trial)

    def attempt(label: str, tools: Sequence[Json], wanted: Wanted) -> Finding | None:
        body = kit.request(kit.instruction(wanted), tools, tool_choice=trial.forcing(wanted.name))
        return trial.observe(label, body, _valid_calls, kit.calls_expected(wanted)).finding

    def chokes(tools: Sequence[Json]) -> bool:
        finding = attempt("bisection", [*tools, plain], plain_call)
        return finding is not None and finding.code in _CHOKED

    for label, tools, wanted in cases:
        finding = attempt(label, tools, wanted)
        if finding is None:
            continue
        trial.findings.append(finding)
        if finding.code not in _CHOKED:
            continue
        if chokes([]):
            finding.reason += "; a plain schema fails too"
            return
        culprits = find_culprits([tool for tool in tools if tool is not plain], chokes)
        named = "; ".join(map(str, culprits)) or _no_single_culprit(own, wanted)
        finding.status, finding.reason = FAIL, f"the server chokes on {named} ({finding.reason})"
        finding.recast(Blame.SERVER, "schema-rejected")
        finding.details["culprits"] = [culprit._asdict() for culprit in culprits]


def _no_single_culprit(own: Sequence[Json], wanted: Wanted) -> str:
    return "these tools together, and on none alone" if own else f"a call to `{wanted.name}`"


def _built_in(trial: Trial) -> list[tuple[str, list[Json], Wanted]]:
    word = kit.fresh(trial.random)
    serial = kit.record(serial={"type": "string", "pattern": r"^[a-z]+-[a-z]+-\d{4}$"})
    patterned = kit.tool("register_device", "Registers a device.", device=serial)
    long = kit.tool(
        "post_comment", "Posts a comment.", text={"type": "string", "maxLength": 100000}
    )
    empty = {"type": "object", "properties": {}}
    hollow = kit.tool("start_job", "Starts a job.", job="string", options=empty)
    fields = {f"field_{number}": "string" for number in range(1, 49)}
    wide = kit.tool("fill_form", "Fills in any of a form's fields.", **fields)
    del wide["function"]["parameters"]["required"]
    cases: list[tuple[str, Json, Json]] = [
        ("nested pattern", patterned, {"device": {"serial": word}}),
        ("large maxLength", long, {"text": word}),
        ("empty object", hollow, {"job": word, "options": {}}),
        ("48 optional fields", wide, {"field_7": word}),
    ]
    return [(label, [tool], Wanted(kit.name_of(tool), values)) for label, tool, values in cases]


def _valid_calls(judge: Judge) -> None:
    schemas = judge.schemas()
    for name, arguments in judge.made_calls():
        if name not in schemas:
            raise judge.wrong_name(list(schemas)[-1], name)
        if violation := _first_violation(schemas[name], arguments):
            where, keyword = spell_path(tuple(violation.instance_path)), violation.schema_path[-1:]
            reason = f"the value at {where} breaks the schema's `{''.join(map(str, keyword))}`"
            raise model_fault("invalid-value", f"{reason}: {judge.quote(arguments)}")


def _first_violation(schema: Any, value: Any) -> jsonschema_rs.ValidationError | None:
    try:
        return next(jsonschema_rs.validator_for(schema, offline=True).iter_errors(value), None)
    except (ValueError, jsonschema_rs.ReferencingError):
        return None  # a sloppy schema cannot convict a value
