"""From sums to a fused model."""
