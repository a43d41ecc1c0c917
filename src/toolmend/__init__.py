"""Checks and repairs tool calls from self-hosted language models."""
