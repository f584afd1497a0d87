"""Files, the terminal, memory and threads."""
