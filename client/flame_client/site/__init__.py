"""What a hospital holds: its rows, policy and secrets."""
