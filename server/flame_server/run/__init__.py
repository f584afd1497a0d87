"""A study's phases, in order."""
