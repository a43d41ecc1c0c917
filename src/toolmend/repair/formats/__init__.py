"""Five grammars, and a table with one row per model family."""
