import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from tests.check.helpers import run_probes, serving, spoiled
from toolmend.cli.main import main

# Written by release 0.1.0. Every later release must still read it, so it is never regenerated.
SAVED = Path(__file__).parents[1] / "check" / "saved-run-v1"


def compare(*args):
    return CliRunner().invoke(main, ["compare", *map(str, args)], catch_exceptions=False)


def write(path, *probes, **fields):
    path.write_text(json.dumps({"schema_version": 1, "probes": probes, **fields}))
    return path


def probe(status, passed=None, failed=None):
    return {"id": "echo", "status": status, "reason": "why", "passed": passed, "failed": failed}


@pytest.mark.parametrize(
    ("first", "last", "code"),
    [
        (probe("pass"), probe("pass"), 0),
        (probe("pass"), probe("fail"), 1),
        (probe("pass"), probe("error"), 1),
        (probe("pass"), probe("inconclusive"), 0),
        (probe("fail"), probe("pass"), 0),
        (probe("fail"), probe("error"), 0),
        (probe("fail", 9, 1), probe("fail", 8, 2), 0),
        (probe("fail", 9, 1), probe("fail", 2, 8), 1),
    ],
)
def test_only_the_first_and_the_last_run_decide(first, last, code, tmp_path):
    steady = {"id": "auto", "status": "pass"}
    runs = [
        write(tmp_path / f"{n}.json", p, steady) for n, p in enumerate([first, probe("fail"), last])
    ]
    done = compare(*runs)
    assert done.exit_code == code
    assert ("regressed" in done.stdout) is bool(code)


def test_a_last_run_in_which_nothing_passes_has_regressed(tmp_path):
    runs = write(tmp_path / "a", probe("pass")), write(tmp_path / "b", probe("unsupported"))
    assert compare(*runs).exit_code == 1


def test_a_run_of_the_first_release_is_read(tmp_path):
    done = compare(SAVED, SAVED / "results.json", write(tmp_path / "new.json", probe("fail")))
    rows = {line.split()[0]: line.split()[1:] for line in done.stdout.splitlines() if line}
    assert rows["echo"] == ["pass", "2/2", "pass", "2/2", "fail", "regressed"]
    assert rows["nested-stream"] == ["fail", "0/2", "fail", "0/2", "not", "run"]
    assert done.exit_code == 1


def test_it_opens_beside_a_run_of_a_client(tmp_path):
    with serving(spoiled()) as server:
        results = run_probes(server.url, "echo,agent-requests", agent="codex").results()
    (tmp_path / "results.json").write_text(json.dumps(results))
    done = compare(SAVED, tmp_path)
    rows = {line.split()[0]: line.split()[1:] for line in done.stdout.splitlines() if line}
    assert rows["(api)"] == ["chat", "responses", "(codex)"]
    assert rows["echo"] == ["pass", "2/2", "pass"]
    assert rows["agent-requests"] == ["not", "run", "pass"]
    assert done.exit_code == 0


@pytest.mark.parametrize("flags", [[], ["--markdown"]])
def test_saved_text_stays_text(flags, tmp_path):
    hostile = "\x1b[2J<b>|\n"
    last = write(tmp_path / "b", probe("fail") | {"reason": hostile}, model=hostile)
    output = compare(*flags, write(tmp_path / "a", probe("pass")), last).stdout
    assert "\x1b" not in output
    assert output.count("&lt;b&gt;&#124;" if flags else "<b>|\\n") == 2


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (None, "cannot read"),
        ("<html>", "not JSON"),
        ("[]", "not the results.json"),
        ('{"schema_version": 2, "probes": []}', "schema_version 2"),
        ((SAVED / "trace.json").read_text(), "not the results.json"),
    ],
    ids=range(5),
)
def test_a_file_that_is_no_run(content, words, tmp_path):
    if content:
        (tmp_path / "results.json").write_text(content)
    done = compare(SAVED, tmp_path)
    assert done.exit_code == 2
    assert words in done.stderr
