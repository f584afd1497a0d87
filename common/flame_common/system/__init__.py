"""Files, the terminal, memory, threads and processes."""
