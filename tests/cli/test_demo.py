from tests.check.helpers import invoke, saved


def test_three_faults_show_directly_and_none_through_the_proxy(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    done = invoke("demo")
    assert done.exit_code == 0, done.output
    assert done.stdout.startswith("Works through the proxy for Claude Code.")
    both, proxied = sorted(tmp_path.glob("toolmend-demo-*"))
    probes = saved(both)["probes"]
    failures = [probe["code"] for probe in probes if probe["status"] == "fail"]
    assert (len(failures), set(failures)) == (8, {"leak", "swallowed", "template-refused"})
    assert [probe["with_proxy"]["status"] for probe in probes] == ["pass"] * 9
    assert (saved(proxied)["ok"], saved(proxied)["synthetic"]) == (True, True)
    assert "With the proxy: 9 of 9 probes passed" in (both / "report.html").read_text()
