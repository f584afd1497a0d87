"""A regular package, or the top-level `benchmarks` that Opacus installs would hide it."""

from pathlib import Path

CONFIGS = Path(__file__).parent.parent / "configs"
