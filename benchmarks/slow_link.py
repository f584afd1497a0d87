"""The standard round through `flame serve` and five clients, over a link with a long round trip.

    python -m benchmarks.slow_link [--round-trip-ms 0 50] [--rounds 40] [--set KEY=VALUE]...

The link is a relay on loopback that holds every byte back for half the round trip in each
direction. TLS, HTTP/2's flow control and FLAME's own round trips all feel the delay. TCP's
congestion control does not, since TCP ends at the relay, and bandwidth is not limited: a real link
can be slower. The figure for 0 ms goes through the same relay.
"""

import argparse
import socket
import statistics
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

from benchmarks.relay import Relay
from benchmarks.standard_round import (
    FLAME,
    WARM_UP_ROUNDS,
    round_seconds,
    study_flags,
    write_tables,
)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def time_deployment(round_trip, rounds, extra):
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))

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

        tables, port = write_tables(folder), free_port()
        relay = stack.enter_context(Relay(port, delay=round_trip / 2))
        sites = ",".join(table.stem for table in tables)
        address = ["--host=127.0.0.1", f"--port={relay.port}"]
        finish(start(FLAME, "provision", *address, f"--sites={sites}", "--out=kits"))
        serve = ["serve", "--kit=kits/server", f"--listen=127.0.0.1:{port}", "--out=run"]
        client = FLAME.with_name("flame-client")
        finish(
            start(FLAME, *serve, *study_flags(rounds + WARM_UP_ROUNDS, extra)),
            *(start(client, "run", f"--kit=kits/{t.stem}", f"--data={t}") for t in tables),
        )
        return round_seconds(folder / "run")[WARM_UP_ROUNDS:]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--round-trip-ms", type=float, nargs="+", default=[0, 50])
    parser.add_argument("--rounds", type=int, default=40, help="timed, after the warm-up")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    arguments = parser.parse_args()
    for milliseconds in arguments.round_trip_ms:
        seconds = time_deployment(milliseconds / 1000, arguments.rounds, arguments.set)
        spread = f"({min(seconds):.3f} to {max(seconds):.3f})"
        middle = statistics.median(seconds)
        print(f"{milliseconds:4g} ms round trip  {middle:.3f} s a round {spread}", flush=True)


if __name__ == "__main__":
    main()
