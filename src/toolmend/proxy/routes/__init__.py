"""What is done for a request beside a turn: other routes, and what comes before the exchange."""
