"""A command's time and memory, with those of the processes that it starts.

Memory in all is the peak of their proportional set size (PSS), which counts a page that they share
once, and which only Linux reports. A single process's is the peak of its resident set.
"""

import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

FLAME = Path(sys.executable).with_name("flame")
SAMPLE_SECONDS = 1  # reading PSS walks every page table, so more often would slow the run


@dataclass
class Cost:
    seconds: float = 0
    memory: int = 0
    largest_process: int = 0

    def __str__(self):
        memory = f"{self.memory / 1e9:.2f} GB in all, {self.largest_process / 1e9:.2f} GB a process"
        return f"{self.seconds:6.1f} s" + f"  {memory}" * bool(self.memory)

    def sample(self, root):
        usage = []
        for process in [root, *root.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                usage.append(process.memory_full_info())
        self.memory = max(self.memory, sum(own.pss for own in usage))
        self.largest_process = max([self.largest_process, *(own.rss for own in usage)])


def measure(command):
    started, cost = time.perf_counter(), Cost()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.returncode is None:
            try:
                process.wait(SAMPLE_SECONDS)
            except subprocess.TimeoutExpired:
                cost.sample(psutil.Process(process.pid))
    cost.seconds = time.perf_counter() - started
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return cost
