"""The coordinator side of FLAME."""
