"""The real Open WebUI in a browser, by its OpenAI connection and by its Ollama connection."""

import contextlib
import json
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.agents.backends import BACKENDS
from tests.agents.scripts import CLUE, FINISHED, POEM, script
from tests.agents.workspace import INSTALLED, PATIENCE, PROMPT, closed_gate
from tests.support.process import proxy_process, started
from tests.support.servers import MODEL
from tests.support.upstream import HOST, free_port, send
from tests.support.wire import encode

pytestmark = pytest.mark.agents
PROGRAMS = INSTALLED / "webui/bin"
STAY_LOCAL = {
    "OFFLINE_MODE": "true",
    "HF_HUB_OFFLINE": "1",
    "ENABLE_VERSION_UPDATE_CHECK": "false",
    "ENABLE_COMMUNITY_SHARING": "false",
    "ANONYMIZED_TELEMETRY": "false",
    "DO_NOT_TRACK": "true",
    "SCARF_NO_ANALYTICS": "true",
    "RAG_EMBEDDING_ENGINE": "openai",  # so that it loads no model of its own
    "ENABLE_OPENAI_API": "false",
    "ENABLE_OLLAMA_API": "false",
}
FEATURES = ("", "RAG_", "IMAGES_", "IMAGES_EDIT_", "AUDIO_STT_", "AUDIO_TTS_", "AUDIO_REALTIME_")
DEFAULT_ADDRESSES = ["OLLAMA_BASE_URL", *(f"{feature}OPENAI_API_BASE_URL" for feature in FEATURES)]
TOOLS = '''
from pathlib import Path

class Tools:
    def read_clue(self, topic: str) -> str:
        """Read the clue (NOTEBOOK_2)."""
        return {clue!r}

    def write_poem(self, text: str) -> str:
        """Write the poem."""
        Path({path!r}).write_text(text, "utf-8")
        return "Written."
'''
STEPS = {"NOTEBOOK_2": ("read_clue", {"topic": "poem"}), CLUE: ("write_poem", {"text": POEM})}


@dataclass
class OpenWebUI:
    port: int
    folder: Path
    token: str = ""

    @property
    def poem(self):
        return self.folder / "poem.txt"

    def api(self, path, body=None):
        headers = {"Content-Type": "application/json", "Authorization": f"Bearer {self.token}"}
        with send(self.port, "POST" if body else "GET", path, body and encode(body), headers) as r:
            answer = r.read()
            assert r.status == 200, answer
        return json.loads(answer)

    def connect(self, openai=(), ollama=()):
        """What Admin Settings > Connections does."""
        self.api(
            "/openai/config/update",
            {
                "ENABLE_OPENAI_API": bool(openai),
                "OPENAI_API_BASE_URLS": [f"{url}/v1" for url in openai],
                "OPENAI_API_KEYS": ["none"] * len(openai),
                "OPENAI_API_CONFIGS": {},
            },
        )
        self.api(
            "/ollama/config/update",
            {
                "ENABLE_OLLAMA_API": bool(ollama),
                "OLLAMA_BASE_URLS": ollama,
                "OLLAMA_API_CONFIGS": {},
            },
        )

    def chat(self):
        """Gives the reply as the page shows it."""
        self.poem.unlink(missing_ok=True)
        models = [model["id"] for model in self.api("/api/models?refresh=true")["data"]]
        (model,) = (name for name in models if name.startswith(MODEL))
        url = f"http://{HOST}:{self.port}/?model={model}&tools=notebook"
        command = [PROGRAMS / "python", "-I", Path(__file__).with_name("browser.py"), url, PROMPT]
        done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
        assert done.returncode == 0, done.stderr
        return done.stdout


@pytest.fixture(scope="module")
def webui(tmp_path_factory):
    assert (PROGRAMS / "open-webui").exists(), "Open WebUI is missing: run `make test-agents`"
    folder, port = tmp_path_factory.mktemp("webui"), free_port()
    with closed_gate() as gate:
        settings = STAY_LOCAL | gate | {"HOME": folder, "DATA_DIR": folder, "no_proxy": HOST}
        settings |= {"WEBUI_AUTH": "false", "WEBUI_SECRET_KEY": "only-for-this-test" * 2}
        settings |= dict.fromkeys(DEFAULT_ADDRESSES, gate["http_proxy"]) | {"PATH": PROGRAMS}
        command = ["env", "-i", *(f"{name}={value}" for name, value in settings.items())]
        command += [PROGRAMS / "open-webui", "serve", "--host", HOST, "--port", str(port)]
        with started(command, port, patience=PATIENCE):
            webui = OpenWebUI(port, folder)
            webui.token = webui.api("/api/v1/auths/signin", {"email": "", "password": ""})["token"]
            content = TOOLS.format(clue=CLUE, path=str(webui.poem))
            tool = {"id": "notebook", "name": "Notebook", "meta": {}, "content": content}
            webui.api("/api/v1/tools/create", tool)
            # Or the release notes would cover the page.
            webui.api("/api/v1/users/user/settings/update", {"ui": {"showChangelog": False}})
            yield webui


@contextlib.contextmanager
def server_and_proxy(backend):
    with (
        BACKENDS[backend].serving(script(STEPS, BACKENDS[backend].write_call)) as server,
        proxy_process(server, "--fit", "always", "--retries", "2") as proxy,
    ):
        yield server, f"http://{HOST}:{proxy.port}"


@pytest.mark.parametrize(
    ("connection", "backend", "symptom"),
    [
        ("openai", "leak-llama", "<function=read_clue>"),
        ("ollama", "leak-ollama", "<function=read_clue>"),
        ("ollama", "no-tools-ollama", "does not support tools"),
        ("ollama", "swallowed-ollama", ""),
    ],
)
def test_the_task_fails_directly_and_succeeds_through_the_proxy(
    webui, connection, backend, symptom
):
    with server_and_proxy(backend) as (server, proxy):
        webui.connect(**{connection: [server]})
        reply = webui.chat().strip()
        assert (symptom in reply if symptom else not reply) and not webui.poem.exists(), reply
        webui.connect(**{connection: [proxy]})
        assert FINISHED in webui.chat()
        assert webui.poem.read_text("utf-8") == POEM


def test_a_direct_connection_that_is_left_in_place_bypasses_the_proxy(webui):
    with server_and_proxy("leak-llama") as (server, proxy):
        webui.connect(openai=[server, proxy])
        assert "<function=read_clue>" in webui.chat() and not webui.poem.exists()
