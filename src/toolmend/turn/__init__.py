"""One turn: what to send next, what to deliver, and what was learnt. Nothing here does any I/O."""
