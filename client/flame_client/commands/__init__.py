"""What `flame-client` does, a module for each command."""
