"""The reverse proxy: forwarding, limits, recovery, metrics and capture."""
