"""Reading a text that is still arriving: what the grammars are built from."""
