"""What a server is, its models and their context sizes. No I/O: see `questions`."""
