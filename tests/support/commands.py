"""Running the installed commands as a user would."""

import subprocess
import sys
import time
from pathlib import Path

import psutil

BIN = Path(sys.executable).parent
QUICK_FLAGS = ["--target=stage", "--set=network.rounds=3", "--set=trees.rounds=15"]


def run(program, *arguments, cwd, status=0):
    command = [BIN / program, *map(str, arguments)]
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=300)
    assert "Traceback" not in done.stdout + done.stderr, done.stdout + done.stderr
    assert done.returncode == status, done.stdout + done.stderr
    return done


def wait_for(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.01)
    return result


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def logged_rounds(run_folder):
    log = run_folder / "rounds.jsonl"
    return log.read_text().count('"phase": "network"') if log.exists() else 0
