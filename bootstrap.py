"""Install FLAME into .venv, then run the demo or the tests: python3 bootstrap.py demo|test [...]"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
PROGRAMS = ROOT / ".venv" / ("Scripts" if os.name == "nt" else "bin")
TASKS = {"demo": ("", ["flame", "simulate"]), "test": ("[dev,ray]", ["pytest"])}


def install(extras):
    """Skip pip when it has already succeeded with the same requirements."""
    files = ("pyproject.toml", "constraints.txt")
    requirements = b"".join((ROOT / name).read_bytes() for name in files)
    stamp = ROOT / ".venv" / f"installed{extras}"
    if stamp.exists() and stamp.read_bytes() == requirements:
        return
    print("Installing FLAME into .venv. The first time takes a few minutes.", flush=True)
    if not PROGRAMS.exists():
        venv.create(ROOT / ".venv", with_pip=True)
    pip = [PROGRAMS / "python", "-m", "pip", "install", "--quiet", "-c", "constraints.txt"]
    if subprocess.call([*pip, "--editable", f".{extras}"], cwd=ROOT):
        sys.exit("The installation failed; pip's message is above.")
    stamp.write_bytes(requirements)


if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1] not in TASKS:
        sys.exit(__doc__)
    if sys.version_info < (3, 11):  # noqa: UP036  (this file runs before pip can say so)
        sys.exit("FLAME needs Python 3.11 or later.")
    extras, (program, *arguments) = TASKS[sys.argv[1]]
    install(extras)
    try:
        sys.exit(subprocess.call([PROGRAMS / program, *arguments, *sys.argv[2:]]))
    except KeyboardInterrupt:
        sys.exit(130)
