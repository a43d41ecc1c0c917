from tests.check.helpers import saved, toolmend


def test_the_leak_fails_directly_and_passes_through_the_proxy(tmp_path):
    done = toolmend("demo", cwd=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    both, proxied = sorted(tmp_path.glob("toolmend-demo-*"))
    pairs = [(probe["status"], probe["with_proxy"]["status"]) for probe in saved(both)["probes"]]
    assert pairs == [("fail", "pass")] * 7
    assert (saved(proxied)["ok"], saved(proxied)["synthetic"]) == (True, True)
    assert "With the proxy: 7 of 7 probes passed" in (both / "report.html").read_text()
