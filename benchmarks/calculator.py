"""How fast `flame calculator` answers, and how many requests a second it holds.

    python -m benchmarks.calculator RUN FILE

Each request is one patient of a CSV file. The server's CPU time is shown beside the time on the
clock, which a busy machine stretches.
"""

import argparse
import http.client
import re
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

from benchmarks.measuring import FLAME
from flame_server import load_model


def bodies_of(run, file):
    rows, history = pd.read_csv(file), load_model(run).manifest.inputs.history
    patients = rows.groupby(history.id if history else rows.index)
    return [own.to_json(orient="records").encode() for _, own in list(patients)[:200]]


def ask(port, path, bodies):
    seconds = []
    with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        for body in bodies:
            started = time.perf_counter()
            connection.request("POST", path, body, {"Content-Type": "application/json"})
            response = connection.getresponse()
            text = response.read()
            assert response.status == 200, text
            seconds.append(time.perf_counter() - started)
    return seconds


def load(server, port, path, bodies, clients, each):
    shares = [[bodies[(c * each + n) % len(bodies)] for n in range(each)] for c in range(clients)]
    started, used = time.perf_counter(), sum(server.cpu_times()[:2])
    with ThreadPoolExecutor(clients) as pool:
        seconds = np.concatenate(list(pool.map(lambda share: ask(port, path, share), shares)))
    rate = len(seconds) / (time.perf_counter() - started)
    cpu = (sum(server.cpu_times()[:2]) - used) / len(seconds)
    median, slow = np.percentile(seconds, [50, 95]) * 1000
    print(
        f"{path:19} {clients:2} at once: median {median:4.0f} ms, 95% {slow:4.0f} ms, "
        f"{rate:4.0f} a second; CPU {cpu * 1000:5.1f} ms each, so {1 / cpu:4.0f} a second"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("file", type=Path)
    arguments = parser.parse_args()
    bodies = bodies_of(arguments.run, arguments.file)
    command = [FLAME, "calculator", arguments.run, "--listen=127.0.0.1:0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            port = int(re.search(r":(\d+)/", process.stdout.readline())[1])
            server = psutil.Process(process.pid)
            load(server, port, "/predict", bodies, 1, 20)
            load(server, port, "/predict?reasons=3", bodies, 1, 10)
            for clients in (8, 32):
                load(server, port, "/predict", bodies, clients, 10)
        finally:
            process.terminate()


if __name__ == "__main__":
    main()
