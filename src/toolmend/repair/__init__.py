"""Text in, text and calls out. No I/O, and the standard library only."""
