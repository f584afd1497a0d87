"""Keeps a benchmark off the network: Ray asks cloud metadata addresses whatever its settings."""

import json
import os
import subprocess
import sys
import tempfile

_NO_CALLS_OUT = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
}

# A process namespace ends with its first process, and takes even detached daemons with it.
_NAMESPACES = ("unshare", "-rn", "--pid", "--mount-proc", "--kill-child")
_END_WITH_CALLER = ("setpriv", "--pdeathsig", "KILL")
# The closing `exit` keeps the shell as process 1: Ray takes a child of process 1 for an orphan.
_WITH_LOOPBACK = ("sh", "-c", 'ip link set lo up && "$@"; exit $?', "sh")


def run_isolated(command: list[str]) -> None:
    """Run `command` with loopback as its only network. If it fails, show its output and raise."""
    with tempfile.TemporaryDirectory(prefix="bench-") as scratch:
        finished = subprocess.run(
            [*_END_WITH_CALLER, *_NAMESPACES, *_WITH_LOOPBACK, *command],
            env=os.environ | _NO_CALLS_OUT | {"TMPDIR": scratch, "RAY_TMPDIR": scratch},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )
    if finished.returncode:
        sys.stderr.write(finished.stdout)
        raise subprocess.CalledProcessError(finished.returncode, command)


def require_loopback_only() -> None:
    """Exit if any interface but loopback is up."""
    # /sys/class/net would list the interfaces of the namespace that mounted it, not of this one.
    links = json.loads(subprocess.check_output(["ip", "-json", "link", "show"]))
    others = [
        link["ifname"]
        for link in links
        if "UP" in link["flags"] and "LOOPBACK" not in link["flags"]
    ]
    if others:
        sys.exit(
            f"This peer may reach the network through {', '.join(others)}, so it will not start. "
            "Run it with benchmarks.isolation.run_isolated."
        )
