"""What `flame` and `flower-simulation` do, a module for each command."""
