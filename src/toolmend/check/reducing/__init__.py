"""Narrows a failing request down to the part that is at fault."""
