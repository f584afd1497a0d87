"""Windows' Python and wheels under Wine. It shows POSIX-only calls, spawn and encoding faults.

FLAME_WINE names a folder in which to keep the installation from one run to the next.
"""

import os
import shutil
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]
COMPILER = "x86_64-w64-mingw32-gcc"
TOOLS = ("wine", "wineserver", "micromamba", "uv", COMPILER)
# `cryptography` needs bcryptprimitives.dll, which Wine 8 lacks.
RANDOM_BYTES = """
unsigned char SystemFunction036(void *, unsigned long);
__declspec(dllexport) int ProcessPrng(void *data, unsigned long long size) {
    return SystemFunction036(data, size);
}
"""


def missing_tools():
    return [tool for tool in TOOLS if not shutil.which(tool)]


def windows_path(path):
    return "Z:" + str(path).replace("/", "\\")


class Wine:
    def __init__(self, folder):
        self.folder, self.python = folder, folder / "python" / "python.exe"
        self.environment = {
            **os.environ,
            "WINEPREFIX": str(folder / "prefix"),
            "WINEDLLOVERRIDES": "winedbg.exe=d;mscoree=d;mshtml=d;ucrtbase=n,b",
            "WINEDEBUG": "-all",
            "KMP_AFFINITY": "disabled",
            "PYTHONPATH": "",
            "PYTHONDONTWRITEBYTECODE": "",  # or every process would compile torch afresh
        }

    def install(self):
        if not (stamp := self.folder / "installed").exists():
            self._install_libraries()
            stamp.touch()
        sources = (windows_path(ROOT / part) for part in ("common", "client", "server"))
        (self.python.parent / "Lib" / "site-packages" / "flame.pth").write_text("\n".join(sources))

    def _install_libraries(self):
        home = self.python.parent
        if not self.python.exists():  # 3.12 calls a function that Wine 8 lacks
            where = ["--prefix", home, "--platform=win-64", "--channel=conda-forge"]
            self.call("micromamba", "create", "--yes", "--quiet", *where, "python=3.11")
        self.call(
            *("uv", "pip", "install", "--quiet", "--target", home / "Lib" / "site-packages"),
            *("--python-platform=x86_64-pc-windows-msvc", "--python-version=3.11"),
            *("--constraint", ROOT / "constraints.txt", "-r", ROOT / "pyproject.toml"),
        )
        (source := self.folder / "random_bytes.c").write_text(RANDOM_BYTES)
        self.call(COMPILER, "-shared", source, "-ladvapi32", "-o", home / "bcryptprimitives.dll")
        self.call("wine", "winecfg", "-v", "win10")

    def call(self, *command):
        subprocess.run(command, env=self.environment, stdin=subprocess.DEVNULL, check=True)

    def start(self, *arguments, cwd, log, **variables):
        """Run Python. Its output passes through a pipe, since Wine cannot hand it a file."""
        script = 'set -o pipefail; wine "$@" 2>&1 | cat'
        with log.open("ab") as file:
            return subprocess.Popen(
                ["bash", "-c", script, "-", self.python, *map(str, arguments)],
                cwd=cwd,
                env=self.environment | variables,
                stdin=subprocess.DEVNULL,
                stdout=file,
            )

    def close(self):
        """End what was started in this prefix, and nothing else."""
        subprocess.run(["wineserver", "-k"], env=self.environment)
