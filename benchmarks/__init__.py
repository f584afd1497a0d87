"""A regular package, or the top-level `benchmarks` that Opacus installs would hide it."""
