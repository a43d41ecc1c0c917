"""The bodies of one turn, as `--trace` saves them and the pages, `replay` and `check` read them."""
