"""Every request that a coordinator can make."""
