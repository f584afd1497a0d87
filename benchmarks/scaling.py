"""How a simulation's time and memory grow with its sites, each with the standard round's rows.

    python -m benchmarks.scaling [--sites 5 25 50 100] [--rounds 5] [--set KEY=VALUE]...

Memory is the peak of all the run's processes together. It is their proportional set size (PSS),
which counts a page that they share once, and which only Linux reports.
"""

import argparse
import statistics
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.standard_round import (
    FLAME,
    WARM_UP_ROUNDS,
    round_seconds,
    study_flags,
    write_tables,
)

SAMPLE_SECONDS = 0.5  # reading PSS walks every page table, so more often would slow the run


def total_memory(root):
    total = 0
    for process in [root, *root.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            total += process.memory_full_info().pss
    return total


def measure(n_sites, rounds, extra):
    """Seconds a round, seconds for the whole command, and peak bytes."""
    with tempfile.TemporaryDirectory() as scratch:
        data = [f"--data={path}" for path in write_tables(Path(scratch), n_sites)]
        run = Path(scratch, "run")
        flags = study_flags(rounds + WARM_UP_ROUNDS, extra)
        command = [FLAME, "simulate", *data, *flags, f"--out={run}"]
        started, peak = time.perf_counter(), 0
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            while process.returncode is None:
                peak = max(peak, total_memory(psutil.Process(process.pid)))
                with suppress(subprocess.TimeoutExpired):
                    process.wait(SAMPLE_SECONDS)
        whole = time.perf_counter() - started
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, "flame simulate")
        return statistics.median(round_seconds(run, n_sites)[WARM_UP_ROUNDS:]), whole, peak


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sites", type=int, nargs="+", default=[5, 25, 50, 100])
    parser.add_argument("--rounds", type=int, default=5, help="timed, after the warm-up")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    arguments = parser.parse_args()
    print("sites  s a round  (ms a site)  whole run, s  peak MB  (MB a site)")
    for n_sites in arguments.sites:
        a_round, whole, peak = measure(n_sites, arguments.rounds, arguments.set)
        print(
            f"{n_sites:5}  {a_round:9.3f}  {1000 * a_round / n_sites:11.1f}  {whole:12.1f}"
            f"  {peak / 1e6:7.0f}  {peak / 1e6 / n_sites:11.1f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
