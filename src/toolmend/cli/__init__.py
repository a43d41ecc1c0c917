"""Options and terminal output. Each command imports its heavy modules when it runs."""
