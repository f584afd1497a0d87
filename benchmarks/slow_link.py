"""`flame serve` and five clients, over a link with a long round trip.

    python -m benchmarks.slow_link [--round-trip-ms 0 50] [--rounds 40] [--set KEY=VALUE]...
    python -m benchmarks.slow_link --round-trip-ms 100 --data FILE.csv --target COL

The first times the standard round. The second deals a table's rows to the sites at random, and
times a default study from the start of the six programs to their end.

The link is a relay on loopback that holds every byte back for half the round trip in each
direction. TLS, HTTP/2's flow control and FLAME's own round trips all feel the delay. TCP's
congestion control does not, since TCP ends at the relay, and bandwidth is not limited: a real link
can be slower. The figure for 0 ms goes through the same relay.
"""

import argparse
import json
import socket
import statistics
import subprocess
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import pandas as pd

from benchmarks.relay import Relay
from benchmarks.standard_round import (
    FLAME,
    WARM_UP_ROUNDS,
    round_seconds,
    study_flags,
    write_tables,
)
from benchmarks.standard_shape import N_SITES


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def deploy(folder, tables, flags, round_trip):
    """Run a study into `folder`/run, and return its seconds."""
    with ExitStack() as stack:

        def start(*command):
            process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        def finish(*processes):
            while not all(statuses := [process.poll() == 0 for process in processes]):
                if failed := next((process for process in processes if process.returncode), None):
                    raise subprocess.CalledProcessError(failed.returncode, failed.args)
                try:
                    processes[statuses.index(False)].wait(1)
                except subprocess.TimeoutExpired:
                    continue

        port = free_port()
        relay = stack.enter_context(Relay(port, delay=round_trip / 2))
        sites = ",".join(table.stem for table in tables)
        address = ["--host=127.0.0.1", f"--port={relay.port}"]
        finish(start(FLAME, "provision", *address, f"--sites={sites}", "--out=kits"))
        serve = ["serve", "--kit=kits/server", f"--listen=127.0.0.1:{port}", "--out=run"]
        client = FLAME.with_name("flame-client")
        started = time.perf_counter()
        finish(
            start(FLAME, *serve, *flags),
            *(start(client, "run", f"--kit=kits/{t.stem}", f"--data={t}") for t in tables),
        )
        return time.perf_counter() - started


def time_rounds(folder, round_trip, arguments):
    flags = study_flags(arguments.rounds + WARM_UP_ROUNDS, arguments.set)
    deploy(folder, write_tables(folder), flags, round_trip)
    seconds = round_seconds(folder / "run")[WARM_UP_ROUNDS:]
    return f"{statistics.median(seconds):.3f} s a round ({min(seconds):.3f} to {max(seconds):.3f})"


def time_study(folder, round_trip, arguments):
    rows = pd.read_csv(arguments.data, dtype=str, keep_default_na=False)
    rows = rows.sample(frac=1, random_state=0)
    tables = [folder / f"site-{site}.csv" for site in range(N_SITES)]
    for site, table in enumerate(tables):
        rows[site::N_SITES].to_csv(table, index=False)
    flags = [f"--target={arguments.target}", *(f"--set={setting}" for setting in arguments.set)]
    seconds = deploy(folder, tables, flags, round_trip)
    audit = (folder / "kits" / tables[0].stem / "state" / "audit.jsonl").read_text()
    trips = Counter(json.loads(line)["request"] for line in audit.splitlines())
    by_request = ", ".join(f"{request} {count}" for request, count in trips.most_common())
    return f"{seconds:.1f} s for {trips.total()} round trips: {by_request}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--round-trip-ms", type=float, nargs="+", default=[0, 50])
    parser.add_argument("--rounds", type=int, default=40, help="timed, after the warm-up")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--data", type=Path, metavar="FILE.csv", help="with one row a patient")
    parser.add_argument("--target", metavar="COL")
    arguments = parser.parse_args()
    if bool(arguments.data) != bool(arguments.target):
        parser.error("--data and --target go together")
    measure = time_study if arguments.data else time_rounds
    for milliseconds in arguments.round_trip_ms:
        with tempfile.TemporaryDirectory() as folder:
            found = measure(Path(folder), milliseconds / 1000, arguments)
        print(f"{milliseconds:4g} ms round trip  {found}", flush=True)


if __name__ == "__main__":
    main()
