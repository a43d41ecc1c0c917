"""Defaults that both the command's options and the checker need. Quick to import."""

DEFAULT_FORCE = "required"
DEFAULT_KEY_VARIABLE = "TOOLCALL_CHECK_API_KEY"
DEFAULT_MAX_BYTES = 8 * 1024 * 1024
DEFAULT_TIMEOUT_S = 120
