"""The verdict claims no more than was shown, without and with a live proxy."""

import json

import pytest

from tests.check.helpers import WHOLE_JOB, invoke, saved, serving, spoiled
from toolmend.fixture.faults import FAULTS
from toolmend.fixture.server import running_fixture

CLIENT_PROBES = "--probes=agent-requests,prompt-intact"


@pytest.fixture
def check(tmp_path):
    def run(url, *args):
        done = invoke("check", "--base-url", url, "--model=m", "--output", tmp_path / "o", *args)
        results = saved(tmp_path / "o")
        assert done.exit_code == (not results["ok"])
        command = results["proxy_command"]
        assert command is None or command.startswith(f"toolmend proxy --upstream {url} {WHOLE_JOB}")
        called_for = {flag for probe in results["probes"] for flag in probe["proxy_options"] or ()}
        return done.stdout, results, command and " ".join(sorted(called_for))

    return run


@pytest.mark.parametrize(
    ("fault", "probes", "status", "flags", "opening"),
    [
        (None, "echo", "works", None, "Works.\n"),
        ("prose", "echo,auto", "works", None, "Works, as far as the probes could tell."),
        ("prose", "auto", "unknown", None, "Could not tell whether it works.\nWhy: no tool call"),
        ("leak", "echo", "works-with-proxy", "", "Works through the proxy.\nWithout it: the call"),
        ("wrong-value", "echo", "fails", None, "Does not work.\nWhy: wrong value"),
        (
            *("swallowed-stream", "echo,echo-stream", "fails", "--retries 2"),
            "Does not work.\nWhy: the server swallowed the call",
        ),
    ],
)
def test_without_a_live_proxy(fault, probes, status, flags, opening, check):
    with running_fixture(fault) as root:
        shown, results, options = check(root, "--probes", probes)
    assert (results["verdict"]["status"], options) == (status, flags)
    assert shown.startswith(opening)
    assert ("The proxy may help" in shown) is (flags == "--retries 2")


@pytest.mark.parametrize(
    ("fault", "args", "flags"),
    [
        *(
            ("leak", f"--api={api} --probes=auto", "")
            for api in ("messages", "responses", "ollama")
        ),
        ("swallowed-stream", "--probes=auto", "--retries 2"),
        ("swallowed-stream", "--api=ollama --probes=auto", "--retries 2"),
        ("hidden-cut-off", "--probes=cut-off", None),
        ("strict-system", f"--client=codex {CLIENT_PROBES}", "--fit always"),
        ("strict-roles", f"--client=claude-code {CLIENT_PROBES}", "--fit always"),
        ("dropped-tool-kinds", f"--client=codex {CLIENT_PROBES}", "--fit always"),
        ("dropped-tools", f"--client=opencode {CLIENT_PROBES},echo,auto", "--fit always"),
        ("chat-only", "--api=messages --probes=round-trip", "--fit always"),
    ],
)
def test_the_proxy_runs_with_the_options_that_are_recommended(fault, args, flags, check):
    with running_fixture(fault) as root:
        _, results, options = check(root, *args.split(), "--with-proxy")
    assert options == flags
    assert results["verdict"]["status"] == ("fails" if flags is None else "works-with-proxy")
    assert {p["with_proxy"]["status"] for p in results["probes"]} == {
        "fail" if flags is None else "pass"
    }


def test_what_the_proxied_run_failed_is_never_called_cured(check):
    def spoil(request, answer):
        # The recorded leak can be repaired, but the proxy meets other replies.
        FAULTS["wrong-value" if request.number else "leak"].spoil(request, answer)

    with serving(spoiled(spoil)) as server:
        shown, results, options = check(server.url, "--probes=echo", "--with-proxy")
    assert (results["verdict"]["status"], results["probes"][0]["repairable"]) == ("fails", False)
    assert options is None
    assert "cures" not in shown
    assert "with the proxy: wrong value" in shown


def test_a_partial_cure_names_what_it_cures(check):
    def spoil(request, answer):
        FAULTS["wrong-value" if request.streamed else "leak"].spoil(request, answer)

    with serving(spoiled(spoil)) as server:
        shown, results, _ = check(server.url, "--probes=echo,nested-stream", "--with-proxy")
    assert [probe["repairable"] for probe in results["probes"]] == [True, False]
    assert shown.startswith("Does not work.\nWhy: wrong value")
    assert "The proxy cures only echo:" in shown


def test_a_failure_behind_a_cured_one_is_cured_too(check):
    def spoil(request, answer):
        FAULTS["chat-only"].spoil(request, answer)
        FAULTS["swallowed-stream"].spoil(request, answer)

    with serving(spoiled(spoil)) as server:
        _, results, options = check(server.url, "--api=messages", "--probes=auto", "--with-proxy")
    assert (results["verdict"]["status"], options) == ("works-with-proxy", "--fit always")


def test_a_control_byte_in_a_header_fails_nothing(check):
    def behave(http):
        send = http.send
        http.send = lambda body, *more: send(body, headers={"Server": "a\x01\x1b[2Jb"})
        spoiled()(http)

    with serving(behave) as server:
        shown, results, _ = check(server.url, "--probes=echo", "--with-proxy")
    assert results["ok"]
    assert "\x1b" not in shown + json.dumps(results)
