"""Changes to a request in the Chat form. `table` names them all, and gives their order."""
