"""Build flame-client as one folder that runs with no Python, for this system and processor.

The tools go into a temporary environment, so only --out is left behind.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
NAME = "flame-client"
TORCH_INDEX = "https://download.pytorch.org/whl/cpu"
PYINSTALLER = "pyinstaller>=6.22,<7"
LAUNCHER = "import sys\nfrom flame_client.cli import main\nsys.exit(main())\n"
# Optional imports of the client's libraries would bring these in.
EXCLUDED = ("flame_server", "lightgbm", "ray", "readline", "tkinter", "uvloop", "matplotlib", "PIL")
# Headers and test programs that PyInstaller takes for data.
UNUSED = ("pyarrow/include", "pyarrow/src", "pyarrow/tests", "torch/include", "torch/test")
UNUSED_PROGRAMS = ("torch/bin/test_*", "torch/bin/*Test", "torch/bin/protoc*")


def run(step: str, *command: str | Path, scratch: Path) -> None:
    print(f"{step}...", flush=True)
    environment = {**os.environ, "PYINSTALLER_CONFIG_DIR": str(scratch / "cache")}
    environment.pop("PYTHONPATH", None)
    if subprocess.call(command, cwd=scratch, env=environment):
        sys.exit(f"{step} failed; the reason is above.")


def build(scratch: Path, torch_index: str) -> Path:
    venv.create(scratch / "venv", with_pip=True, symlinks=os.name != "nt")
    python = scratch / "venv" / ("Scripts" if os.name == "nt" else "bin") / "python"
    pip = (python, "-m", "pip", "install", "--quiet", "--no-cache-dir", "--no-compile")
    pinned = (*pip, "--constraint", ROOT / "constraints.txt")
    index = ("--index-url", torch_index) if torch_index else ()
    # First and alone: PyPI's torch for Linux is a CUDA build of several gigabytes.
    run("Installing torch", *pinned, *index, "--no-deps", "torch", scratch=scratch)
    run("Installing FLAME", *pinned, ROOT, PYINSTALLER, scratch=scratch)

    (scratch / "launcher.py").write_text(LAUNCHER)
    options = [
        f"--name={NAME}",
        "--onedir",
        "--noupx",
        "--log-level=ERROR",
        "--python-option=X utf8",  # a service often has no locale, and names are not all ASCII
        "--collect-submodules=flame_client",
        "--collect-submodules=flame_common",
        "--collect-submodules=pyreadstat",
        # Flower reads its version from its metadata, which also holds each library's licence.
        "--recursive-copy-metadata=flame-fl",
        *(f"--exclude-module={name}" for name in EXCLUDED),
    ]
    run("Bundling", python, "-m", "PyInstaller", *options, "launcher.py", scratch=scratch)
    folder = scratch / "dist" / NAME
    for unused in UNUSED:
        shutil.rmtree(folder / "_internal" / unused, ignore_errors=True)
    for pattern in UNUSED_PROGRAMS:
        for program in (folder / "_internal").glob(pattern):
            program.unlink()
    for extra in (ROOT / "LICENSE", ROOT / "deploy" / f"{NAME}.service"):
        shutil.copy(extra, folder)
    run("Starting the client", folder / NAME, "--version", scratch=scratch)
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--out", type=Path, default=ROOT / "dist" / NAME, help=f"a new folder (dist/{NAME})"
    )
    parser.add_argument(
        "--torch-index",
        default=TORCH_INDEX,
        metavar="URL",
        help="where CPU torch comes from; empty for pip's own index (%(default)s)",
    )
    arguments = parser.parse_args()
    out = arguments.out
    if sys.version_info < (3, 11):  # noqa: UP036  (this file runs before pip can say so)
        sys.exit("FLAME needs Python 3.11 or later.")
    if out.exists():
        sys.exit(f"{out} exists already, and is never overwritten. Give another --out.")
    started = time.monotonic()
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        # Beside the result: /tmp is often too small, or forbids running programs.
        with tempfile.TemporaryDirectory(prefix=".build-", dir=out.parent) as scratch:
            build(Path(scratch).resolve(), arguments.torch_index).rename(out)
    except OSError as error:
        sys.exit(f"Cannot build {out}: {error}")
    size = sum(path.lstat().st_size for path in out.rglob("*"))
    print(f"Built {out}: {size / 1e6:,.0f} MB in {time.monotonic() - started:.0f} s.")


if __name__ == "__main__":
    main()
