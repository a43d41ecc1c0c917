"""Signs that a model did not mean what looks like a call."""
