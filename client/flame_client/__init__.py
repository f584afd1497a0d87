"""The hospital side of FLAME."""
