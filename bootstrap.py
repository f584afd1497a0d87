"""Install FLAME into .venv, then run the demo or the tests: python3 bootstrap.py demo|test [...]"""

import os
import platform
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
PROGRAMS = ENVIRONMENT / ("Scripts" if os.name == "nt" else "bin")
PYTHON = PROGRAMS / ("python.exe" if os.name == "nt" else "python")
TASKS = {"demo": ("", ["flame", "simulate"]), "test": ("[dev,ray]", ["pytest"])}
TORCH_INDEX = "https://download.pytorch.org/whl/cpu"


def succeeds(*command):
    try:
        return subprocess.run(command, capture_output=True).returncode == 0
    except OSError:
        return False


def pip_installs(*arguments, **options):
    command = [PYTHON, "-m", "pip", "install", "--constraint", "constraints.txt", *arguments]
    return subprocess.call(command, cwd=ROOT, **options) == 0


def require_torch_wheel():
    """Say so now if the torch in constraints.txt was not built for this Python."""
    if not (3, 11) <= sys.version_info[:2] <= (3, 14):
        sys.exit(f"FLAME needs Python 3.11 to 3.14, and this is {platform.python_version()}.")
    if sys.maxsize < 2**32:
        sys.exit("FLAME needs a 64-bit Python.")
    if sys.platform == "darwin" and platform.machine() != "arm64":
        sys.exit(
            "PyTorch is no longer built for Intel Macs. On Apple silicon, use an arm64 Python. "
            "On an Intel Mac, use Docker: see docs/reference/packaging.md."
        )


def make_environment():
    """Also mend one that an earlier try left without pip, or whose Python has gone."""
    if succeeds(PYTHON, "-m", "pip", "--version"):
        return
    if not succeeds(PYTHON, "--version"):
        # A copy of the interpreter may not find its libraries, as with uv's on macOS.
        venv.create(ENVIRONMENT, clear=True, symlinks=os.name != "nt")
    if subprocess.call([PYTHON, "-m", "ensurepip", "--default-pip"]):
        sys.exit(
            "This Python cannot put pip into .venv. On Debian or Ubuntu, run "
            "`sudo apt install python3-venv`, and then this command again."
        )


def install_cpu_torch():
    """PyPI's torch for Linux brings gigabytes of CUDA, which are no use without a GPU."""
    index = os.environ.get("TORCH_INDEX", TORCH_INDEX)
    if sys.platform != "linux" or not index or succeeds("nvidia-smi", "--list-gpus"):
        return
    pins = (ROOT / "constraints.txt").read_text(encoding="utf-8").split()
    pin = next(pin for pin in pins if pin.startswith("torch=="))
    cpu_build = ("--no-deps", f"{pin}+cpu")
    # pip's own sources come first: it may be installed already, on this disk or in a mirror.
    if pip_installs(*cpu_build, stderr=subprocess.DEVNULL):
        return
    if not pip_installs(*cpu_build, "--index-url", index):
        sys.exit(
            "The CPU build of PyTorch could not be fetched; pip's message is above. Set "
            f"TORCH_INDEX to a mirror of {TORCH_INDEX}, or to nothing to accept PyPI's build, "
            "which brings over 2 GB of CUDA. Then run this command again."
        )


def install(extras):
    """Skip pip when it has already succeeded with the same requirements."""
    files = ("pyproject.toml", "constraints.txt")
    requirements = b"".join((ROOT / name).read_bytes() for name in files)
    stamp = ENVIRONMENT / f"installed{extras}"
    if PYTHON.exists() and stamp.exists() and stamp.read_bytes() == requirements:
        return
    print("Step 1 of 3: making .venv. The first installation takes a few minutes.", flush=True)
    make_environment()
    print("Step 2 of 3: choosing the build of PyTorch.", flush=True)
    install_cpu_torch()
    print("Step 3 of 3: installing FLAME and its libraries.", flush=True)
    if not pip_installs("--editable", f".{extras}"):
        sys.exit("The installation failed; pip's message is above. Run this again to go on.")
    if sys.platform == "darwin" and not succeeds(PYTHON, "-c", "import lightgbm"):
        sys.exit("LightGBM needs OpenMP. Run `brew install libomp`, and then this command again.")
    stamp.write_bytes(requirements)


def main(arguments):
    if not arguments or arguments[0] not in TASKS:
        sys.exit(__doc__)
    require_torch_wheel()
    extras, (program, *task) = TASKS[arguments[0]]
    install(extras)
    return subprocess.call([PROGRAMS / program, *task, *arguments[1:]])


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit(130)
