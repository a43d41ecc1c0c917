import re
import subprocess

from tests.check.helpers import command_line, invoke, outcomes, run_probes, serving, toolmend


def test_it_serves_the_fault_until_it_is_stopped():
    args = command_line("fixture", "--port", 0, "--fault", "missing-done")
    with subprocess.Popen(args, stdout=subprocess.PIPE, text=True) as process:
        try:
            root = re.search(r"http://127.0.0.1:\d+", process.stdout.readline()).group()
            found = outcomes(run_probes(root, "echo,echo-stream"))
        finally:
            process.terminate()
    assert [probe["status"] for probe in found.values()] == ["pass", "fail"]
    assert process.returncode == 0


def test_an_unknown_fault_lists_the_known_ones():
    done = invoke("fixture", "--fault", "nope")
    assert done.exit_code == 2
    assert "leak-many-tools" in done.stderr


def test_a_busy_port(tmp_path):
    with serving(None) as server:
        done = toolmend("fixture", "--port", server.server_port, cwd=tmp_path)
    assert done.returncode == 2
    assert "already in use" in done.stderr
