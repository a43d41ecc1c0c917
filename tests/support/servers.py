"""The real llama-server and Ollama on free loopback ports, with models that write a given text.

`make test-servers` installs both. LLAMA_SERVER and OLLAMA name other copies.
"""

import contextlib
import os
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from tests.support import say_gguf
from tests.support.process import started
from tests.support.upstream import HOST, eventually, free_port, send

INSTALLED = Path(__file__).parents[2] / ".llama"
MODEL = "local"
PATIENCE = 120  # seconds to start, on a busy machine

# Ollama finds a template's call markup by reading the template.
OLLAMA_JSON_TOOLS = '''TEMPLATE """{{ if or .System .Tools }}<|im_start|>system
{{ .System }}{{ if .Tools }}
Functions:{{ range .Tools }}
{{ .Function }}{{ end }}
To call one, write <tool_call>
{"name": <name>, "arguments": <object>}
</tool_call>{{ end }}<|im_end|>
{{ end }}{{ range .Messages }}{{ if eq .Role "user" }}<|im_start|>user
{{ .Content }}<|im_end|>
{{ else if eq .Role "assistant" }}<|im_start|>assistant
{{ .Content }}{{ if .ToolCalls }}<tool_call>
{{ range .ToolCalls }}{"name": "{{ .Function.Name }}", "arguments": {{ .Function.Arguments }}}
{{ end }}</tool_call>{{ end }}<|im_end|>
{{ else if eq .Role "tool" }}<|im_start|>user
<tool_response>
{{ .Content }}
</tool_response><|im_end|>
{{ end }}{{ end }}<|im_start|>assistant
"""'''
OLLAMA_NO_TOOLS = '''TEMPLATE """{{ range .Messages }}<|im_start|>{{ .Role }}
{{ .Content }}<|im_end|>
{{ end }}<|im_start|>assistant
"""'''
OLLAMA_XML_PARSER = "RENDERER qwen3-coder\nPARSER qwen3-coder"


def program(variable, installed):
    path = Path(os.environ.get(variable) or INSTALLED / installed)
    assert path.is_file(), f"{path} is missing: run `make test-servers`, or set {variable}"
    return str(path)


@contextlib.contextmanager
def llama_server(says="", template=None, *flags, context=8192, model=MODEL, variables=None):
    """Gives the process, with `.url`, `.port` and `.log()`.

    `says` is a text or a script (see say_gguf.model).
    `template` is Jinja source; the default is ChatML without tools.
    `variables` are added to its environment.
    """
    with tempfile.TemporaryDirectory() as folder:
        weights = Path(folder, "model.gguf")
        weights.write_bytes(say_gguf.model(says))
        settings = ["-np", "1", "-t", "1", "--temp", "0", "--no-warmup"]
        # Without these, an agent's long prompt takes many times as long.
        settings += ["--cache-ram", "0", "-fa", "on", "-ctk", "f32", "-ctv", "f32"]
        if template is not None:
            Path(folder, "template.jinja").write_text(template, "utf-8")
            settings += ["--chat-template-file", Path(folder, "template.jinja")]
        with llama_server_on(
            weights, *settings, *flags, context=context, model=model, variables=variables
        ) as process:
            yield process


@contextlib.contextmanager
def llama_server_on(weights, *flags, context, model, variables=None):
    port = free_port()
    command = [program("LLAMA_SERVER", "server/bin/llama-server"), "-m", weights]
    command += ["--alias", model, "--host", HOST, "--port", str(port), "-c", str(context)]
    with started([*command, "--offline", "--no-ui", *flags], port, variables, PATIENCE) as process:
        eventually(lambda: _is_ready(process, "/health"), PATIENCE)
        process.url = f"http://{HOST}:{port}"
        yield process


@dataclass
class Ollama:
    process: subprocess.Popen
    environment: dict

    @property
    def port(self):
        return self.process.port

    @property
    def url(self):
        return f"http://{HOST}:{self.port}"

    def create(self, name, says, modelfile=OLLAMA_JSON_TOOLS):
        """Make or replace a model. `modelfile` is all of its Modelfile but the FROM line."""
        settings = "PARAMETER temperature 0\nPARAMETER num_thread 1"
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "model.gguf").write_bytes(say_gguf.model(says))
            Path(folder, "Modelfile").write_text(f"FROM ./model.gguf\n{settings}\n{modelfile}\n")
            done = subprocess.run(
                [self.process.args[0], "create", name],
                cwd=folder,
                env=os.environ | self.environment,
                capture_output=True,
                text=True,
                timeout=PATIENCE,
            )
        assert done.returncode == 0, done.stderr
        return name


@contextlib.contextmanager
def ollama_server(**variables):
    """Gives an Ollama with no models, and with `variables` such as OLLAMA_CONTEXT_LENGTH."""
    port = free_port()
    with tempfile.TemporaryDirectory() as home:
        environment = variables | {
            "HOME": home,
            "OLLAMA_MODELS": f"{home}/models",
            "OLLAMA_HOST": f"{HOST}:{port}",
            "OLLAMA_NO_CLOUD": "1",
            "OLLAMA_FLASH_ATTENTION": "0",  # with it, a script's cue is missed in a long prompt
        }
        command = [program("OLLAMA", "ollama/bin/ollama"), "serve"]
        with started(command, port, environment, PATIENCE) as process:
            eventually(lambda: _is_ready(process, "/api/version"), PATIENCE)
            yield Ollama(process, environment)


def _is_ready(process, path):
    assert process.poll() is None, process.log()
    with contextlib.suppress(TimeoutError), send(process.port, "GET", path) as reply:
        return reply.status == 200
    return False
