"""The `flame-client` command."""
