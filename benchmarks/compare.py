"""Time `flame compare` from an empty folder: the default, and everything with one seed.

    python -m benchmarks.compare FILE [--models quick all]

FILE is alzheimers_disease_data.csv (Rabie El Kharoua).
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("--models", nargs="+", default=["quick", "all"])
    given = parser.parse_args()
    command = [Path(sys.executable).with_name("flame"), "compare", "--data", given.table]
    for models in given.models:
        started, cpu = time.perf_counter(), sum(os.times()[:4])
        with tempfile.TemporaryDirectory() as out:
            flags = ["--target", "Diagnosis", "--models", models, "--out", out]
            subprocess.run([*command, *flags], check=True)
        seconds, cpu = time.perf_counter() - started, sum(os.times()[:4]) - cpu
        print(f"\n--models {models}: {seconds:.0f} s, {cpu:.0f} CPU s\n", flush=True)
