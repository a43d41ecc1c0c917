"""Reads the files that a user brings: tools, and saved requests."""
