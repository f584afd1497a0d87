"""How a simulation's time and memory grow with its sites, each with the standard round's rows.

python -m benchmarks.scaling [--sites 5 25 50 100] [--rounds 5] [--set KEY=VALUE]...
"""

import argparse
import statistics
import tempfile
from pathlib import Path

from benchmarks.measuring import FLAME, measure
from benchmarks.standard_round import (
    WARM_UP_ROUNDS,
    round_seconds,
    study_flags,
    write_tables,
)


def time_sites(n_sites, rounds, extra):
    """Seconds a round, seconds for the whole command, and peak bytes."""
    with tempfile.TemporaryDirectory() as scratch:
        data = [f"--data={path}" for path in write_tables(Path(scratch), n_sites)]
        run = Path(scratch, "run")
        flags = study_flags(rounds + WARM_UP_ROUNDS, extra)
        cost = measure([FLAME, "simulate", *data, *flags, f"--out={run}"])
        a_round = statistics.median(round_seconds(run, n_sites)[WARM_UP_ROUNDS:])
        return a_round, cost.seconds, cost.memory


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sites", type=int, nargs="+", default=[5, 25, 50, 100])
    parser.add_argument("--rounds", type=int, default=5, help="timed, after the warm-up")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    arguments = parser.parse_args()
    print("sites  s a round  (ms a site)  whole run, s  peak MB  (MB a site)")
    for n_sites in arguments.sites:
        a_round, whole, peak = time_sites(n_sites, arguments.rounds, arguments.set)
        print(
            f"{n_sites:5}  {a_round:9.3f}  {1000 * a_round / n_sites:11.1f}  {whole:12.1f}"
            f"  {peak / 1e6:7.0f}  {peak / 1e6 / n_sites:11.1f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
