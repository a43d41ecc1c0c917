"""Defaults that both the command's options and the checker need. Quick to import."""

DEFAULT_FORCE = "required"
DEFAULT_KEY_VARIABLE = "TOOLCALL_CHECK_API_KEY"
DEFAULT_MAX_BYTES = 8 * 1024 * 1024
DEFAULT_TIMEOUT_S = 120

# The smallest context, in tokens, that holds a client's own prompt and leaves it room to work.
LEAST_CONTEXT = {"claude-code": 48_000, "codex": 16_000, "opencode": 16_000, "open-webui": 16_000}
