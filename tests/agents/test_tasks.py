"""Each real agent copies a poem in three turns, on each backend, without and with toolmend."""

import pytest

from tests.agents.backends import BACKENDS, CONTEXT
from tests.agents.scripts import STUCK, copy_the_poem, is_done, script
from tests.agents.workspace import COMMANDS
from tests.support.servers import MODEL

pytestmark = [pytest.mark.agents, pytest.mark.parametrize("agent", COMMANDS)]
WORKS, SILENCE = "works", "silence"
NO_ROUTE = {"claude": "issue with the selected model", "codex": "404 Not Found", "opencode": WORKS}

# What the user sees without toolmend, and what toolmend logs as it helps.
EXPECTED = {
    "healthy-llama": (WORKS, None),
    "leak-llama": ("<function=", "repair"),
    "leak-ollama": ("<function=", "repair"),
    "strict-llama": ("Jinja Exception", "fit"),
    "no-tools-llama": (STUCK, "fit"),
    "no-tools-ollama": ("does not support tools", "fit"),
    "chat-only-llama": (NO_ROUTE, "fit"),
    "chat-only-ollama": (NO_ROUTE, "fit"),
    "swallowed-ollama": (SILENCE, "outcome=recovered"),
}


def symptom_of(backend, agent):
    symptom, _ = EXPECTED[backend]
    return symptom[agent] if isinstance(symptom, dict) else symptom


def serving_the_task(backend, agent, workspace):
    steps = copy_the_poem(agent, workspace.project)
    return BACKENDS[backend].serving(script(steps, BACKENDS[backend].write_call))


@pytest.mark.parametrize("backend", BACKENDS)
def test_direct(workspace, backend, agent):
    with serving_the_task(backend, agent, workspace) as url:
        outcome = workspace.directly(agent, url, MODEL, CONTEXT)
    symptom = symptom_of(backend, agent)
    if symptom == WORKS:
        assert is_done(workspace.project, outcome), str(outcome)
        return
    assert not (workspace.project / "poem.txt").exists()
    if symptom == SILENCE:
        assert (outcome.code, outcome.stdout.strip()) == (0, ""), str(outcome)
    else:
        assert symptom in outcome.stdout + outcome.stderr, str(outcome)


@pytest.mark.parametrize("backend", BACKENDS)
def test_run(workspace, backend, agent):
    with serving_the_task(backend, agent, workspace) as url:
        outcome = workspace.through_toolmend(agent, url)
    assert is_done(workspace.project, outcome), str(outcome)
    if symptom_of(backend, agent) != WORKS:
        assert EXPECTED[backend][1] in outcome.log.split(), str(outcome)
