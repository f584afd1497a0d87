"""What a run finds out about its finished model."""
