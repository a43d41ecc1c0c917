"""How `toolmend run` starts an agent: its settings, and its process."""
