"""The sites as one source of sums: who is there, the link, and unmasking."""
