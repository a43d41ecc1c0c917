"""Where each server keeps the settings that advice refers to."""

from collections.abc import Mapping

from toolmend.repair.formats.table import FAMILIES
from toolmend.servers.kinds import ServerKind

ByServer = Mapping[ServerKind, str]

TOOL_CALLING: ByServer = {
    ServerKind.LLAMA_CPP: "start it with --jinja",
    ServerKind.VLLM: "start it with --enable-auto-tool-choice and the model's --tool-call-parser",
    ServerKind.SGLANG: "start it with the model's --tool-call-parser",
    ServerKind.OLLAMA: "use a model for which `ollama show` lists the capability `tools`",
    ServerKind.LM_STUDIO: "load a model that is marked for tool use",
}
TEMPLATE: ByServer = {
    ServerKind.LLAMA_CPP: "--chat-template-file sets the template",
    ServerKind.VLLM: "--chat-template sets the template",
    ServerKind.SGLANG: "--chat-template sets the template",
    ServerKind.OLLAMA: "TEMPLATE or RENDERER in the Modelfile sets the template",
    ServerKind.LM_STUDIO: "the template is the Prompt Template in the model's settings",
    ServerKind.TABBY_API: "prompt_template in config.yml sets the template",
    ServerKind.LOCAL_AI: "`template` in the model's YAML file sets the template",
}
CONTEXT: ByServer = {
    ServerKind.LLAMA_CPP: "raise --ctx-size",
    ServerKind.VLLM: "raise --max-model-len",
    ServerKind.SGLANG: "raise --context-length",
    ServerKind.OLLAMA: "`toolmend run`, and the proxy with --fit always, raise the window up to "
    "--max-context; without them, raise OLLAMA_CONTEXT_LENGTH, or num_ctx in the Modelfile",
    ServerKind.LM_STUDIO: "load the model with a larger Context Length",
    ServerKind.TABBY_API: "raise max_seq_len and cache_size in config.yml",
    ServerKind.LOCAL_AI: "raise context_size in the model's YAML file",
}
REASONING: ByServer = {
    ServerKind.LLAMA_CPP: "set --reasoning-format deepseek",
    ServerKind.VLLM: "set --reasoning-parser",
    ServerKind.SGLANG: "set --reasoning-parser",
    ServerKind.OLLAMA: "use a model for which `ollama show` lists the capability `thinking`",
    ServerKind.LM_STUDIO: "turn on the separation of reasoning in the Developer settings",
}
TOOL_CHOICE: ByServer = {
    ServerKind.LLAMA_CPP: "a named tool counts as `auto`, and `required` allows text first",
    ServerKind.VLLM: "check that --tool-call-parser matches the model",
    ServerKind.SGLANG: "check that --tool-call-parser matches the model",
    ServerKind.OLLAMA: "tool_choice is not supported, and no setting changes that",
    ServerKind.LM_STUDIO: "tool_choice cannot name a tool",
}
HIDDEN_ERROR: ByServer = {
    ServerKind.OLLAMA: "its /v1 routes leave the error out, and --api ollama shows it",
}


def parser_settings(family: str | None) -> ByServer:
    """How to choose the parser for calls of this family, or of an unknown one."""
    names = next((known.parsers for known in FAMILIES if known.name == family), {})

    def parser(server: str) -> str:
        name = names.get(server)
        return f"--tool-call-parser {name}" if name else "the model's --tool-call-parser"

    return {
        ServerKind.LLAMA_CPP: "use --jinja and the model's own template, without "
        "--skip-chat-parsing",
        ServerKind.VLLM: f"use --enable-auto-tool-choice with {parser('vllm')}",
        ServerKind.SGLANG: f"use {parser('sglang')}",
        ServerKind.OLLAMA: "TEMPLATE or PARSER in the Modelfile chooses the parser",
        ServerKind.LM_STUDIO: "check the Prompt Template in the model's settings",
    }


def spell_setting(settings: ByServer, server: ServerKind | None) -> str:
    """This server's setting as a sentence, or nothing."""
    return f"{server}: {settings[server]}." if server and server in settings else ""
