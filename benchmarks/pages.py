"""How long the report takes to write, and the dashboard to open a 10,000-round run in Chromium.

python -m benchmarks.pages RUN, where RUN is a finished run such as the demo's. It is not changed.
"""

import argparse
import json
import os
import re
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
from playwright.sync_api import Browser, sync_playwright

from benchmarks.measuring import FLAME
from flame_common.study import Privacy
from flame_server.federation.site_status import SiteStatuses
from flame_server.federation.spending import Spending
from flame_server.run.status import Status
from flame_server.storage.files import RunFiles

ROUNDS, REPEATS = 10_000, 5
OFFLINE = ["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


def lengthen(run: Path) -> None:
    """Replace the log by synthetic rounds, half the network's and half the trees'."""
    rng = np.random.default_rng(0)
    with RunFiles(run).rounds.open("w") as log:
        for phase in ("network", "trees"):
            for number in range(1, ROUNDS // 2 + 1):
                loss, seconds = 0.5 + number**-0.3 + rng.normal(0, 0.02), rng.gamma(20, 0.005)
                validation = {"of_round": number - 1, "loss": loss, "macro_f1": 1 - loss / 2}
                line = {"phase": phase, "round": number, "seconds": seconds, "sites": 5}
                line |= {"bytes_up": 4_400_000, "train_loss": loss - 0.1, "validation": validation}
                print(json.dumps(line), file=log)


def report(run: Path) -> dict[str, float]:
    """In a new process, so with more imports than a study has left to do by then."""
    started, before = time.perf_counter(), os.times()
    subprocess.run([FLAME, "report", run], check=True, capture_output=True)
    cpu = sum(os.times()[2:4]) - sum(before[2:4])
    return {"wall": time.perf_counter() - started, "CPU": cpu}


def dashboard(run: Path, browser: Browser) -> dict[str, float]:
    page, command = browser.new_page(), [FLAME, "dashboard", run, "--listen=127.0.0.1:0"]
    started = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = re.findall(r"http://\S+", server.stdout.readline())[0]
            moments = [started, time.perf_counter()]
            for _ in range(2):
                page.goto(address)
                page.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")
                moments.append(time.perf_counter())
            assert page.locator("svg").count() == 6
            cpu = sum(psutil.Process(server.pid).cpu_times()[:2])
        finally:
            page.close()
            server.kill()
    stages = ("command to address", "first visit, painted", "second visit")
    return {**dict(zip(stages, np.diff(moments), strict=True)), "server's CPU in all": cpu}


def bookkeeping(folder: Path) -> dict[str, float]:
    """What the live status costs a coordinator of five sites."""
    contacts, names = SiteStatuses(), [f"site-{n}" for n in range(5)]
    started = time.process_time()
    for _ in range(1000):
        contacts.ask(names, 1000)
        for name in names:
            contacts.hear(name)
            contacts.take_answer(name, 1000)
    exchanged = time.process_time()
    status = Status(RunFiles(folder), contacts, Spending(Privacy()))
    for _ in range(50):
        with status.publishing("running", "finished"):  # writes twice
            pass
    each_write = (time.process_time() - exchanged) / 100
    return {"a round trip": exchanged - started, "a second": 1000 * each_write}


def show(title: str, trials: list[dict[str, float]], unit: str = "s") -> None:
    medians = (f"{key} {statistics.median(t[key] for t in trials):.2f} {unit}" for key in trials[0])
    print(f"{title}: {'; '.join(medians)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, metavar="RUN")
    original = parser.parse_args().run
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        run = shutil.copytree(original, Path(scratch, "run"))
        show("Report", [report(run) for _ in range(REPEATS)])
        print(f"Its size: {RunFiles(run).report.stat().st_size / 1000:.0f} kB")
        lengthen(run)
        show(f"Report of {ROUNDS:,} rounds", [report(run) for _ in range(REPEATS)])
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)
        show(f"Dashboard, {ROUNDS:,} rounds", [dashboard(run, browser) for _ in range(REPEATS)])
        show("The status's CPU", [bookkeeping(Path(scratch)) for _ in range(REPEATS)], "ms")


if __name__ == "__main__":
    main()
