import pytest
from click.testing import CliRunner

from tests.support.upstream import HOST
from toolmend.cli.main import main
from toolmend.proxy import server

URL = f"http://{HOST}:9"


@pytest.fixture(autouse=True)
def settings_file(monkeypatch, tmp_path_factory):
    """Where the commands look for their settings. It does not exist yet."""
    home = tmp_path_factory.mktemp("settings")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(home))
    (home / "toolmend").mkdir()
    return home / "toolmend/config.toml"


@pytest.fixture
def configure(monkeypatch, caplog):
    """Runs `toolmend proxy` up to the point of listening, which it does not do."""

    def run(*arguments, **env):
        given = []
        caplog.clear()
        caplog.set_level("INFO", "toolmend")
        monkeypatch.setattr(server, "run", lambda s, ready: (given.append(s), ready(s.port)))
        monkeypatch.setattr("toolmend.proxy.telemetry.logs.configure", lambda log_format: None)
        result = CliRunner().invoke(main, ["proxy", *arguments], env={"UPSTREAM_URL": URL} | env)
        result.settings = given[0] if given else None
        result.cautions = [r.fields["text"] for r in caplog.records if r.msg == "caution"]
        result.notes = [r.fields["text"] for r in caplog.records if r.msg == "note"]
        return result

    return run
