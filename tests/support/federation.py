"""A server and hospitals as real processes on loopback, started by their command lines.

Each is forked from a process that has done the imports, which saves seconds at every start.
"""

import json
import multiprocessing
import random
import socket
import subprocess
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from flame_client.results import OWN_PAGE
from flame_common.computations.control import RESULT_FILES
from flame_common.protocol.kit import SETTINGS
from flame_server.commands.provision import provision
from support import federation_child
from support.commands import BIN, wait_for
from support.sites import give_secrets
from support.tables import patients

PATIENCE = 180  # seconds; only a broken test waits this long
STUDY = [
    "--target=stage",
    "--set=trees.mode=none",
    "--set=linear.enabled=false",
    "--set=sites_alone=false",
    "--set=importance_rows=0",
    "--set=network.local_epochs=1",
    "--set=network.patience=0",
]

_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload(
    [
        "pytest",  # each child imports the main module
        "flame_client.answers.network",
        "flame_client.commands.run",
        "flame_server.commands.serve",
        "flame_common.members.network.training",
        "lightgbm",
    ]
)


def free_port():
    """Below the range that outgoing connections use, so it stays free while a server restarts."""
    for port in random.SystemRandom().sample(range(20_000, 32_000), 100):
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise AssertionError("no port is free")


def issue(kits, port=None, **options):
    """`flame provision`, in this process."""
    defaults = {"sites": (), "sign": (), "renew": (), "revoke": (), "days": 30}
    provision(kits, host="127.0.0.1", port=port, **defaults | options)


def redirect(kit, old_port, new_port):
    path = kit / SETTINGS
    path.write_text(path.read_text().replace(f"port: {old_port}", f"port: {new_port}"))


def rounds_in(run):
    return [json.loads(line) for line in (run / "rounds.jsonl").read_text().splitlines()]


def files_in(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def model_in(folder):
    """The files that a site keeps in a model's folder, less the results."""
    results = (*RESULT_FILES, OWN_PAGE)
    return {name: data for name, data in files_in(folder).items() if name not in results}


@dataclass
class Program:
    process: multiprocessing.Process | subprocess.Popen
    log: Path

    @property
    def output(self):
        return self.log.read_text()

    @property
    def status(self):
        process = self.process
        return process.poll() if isinstance(process, subprocess.Popen) else process.exitcode

    def _until(self, condition):
        with suppress(AssertionError):  # the caller's own assertion shows the output
            wait_for(lambda: self.status is not None or condition(), PATIENCE)

    def says(self, text, times=1):
        self._until(lambda: self.output.count(text) >= times)
        assert self.output.count(text) >= times, self.output

    def freezes(self):
        self._until(lambda: psutil.Process(self.process.pid).status() == psutil.STATUS_STOPPED)
        assert self.status is None, self.output

    def thaw(self):
        psutil.Process(self.process.pid).resume()

    def ends(self, status=0):
        self._until(lambda: False)
        assert self.status == status, self.output
        assert "Traceback" not in self.output, self.output
        return self.output


class Consortium:
    """Kits and a table for each site in `folder`, which is every command's working folder."""

    def __init__(self, folder, sites):
        self.folder, self.sites, self.port = folder, list(sites), free_port()
        self.kits, self.run = folder / "kits", folder / "run"
        self._programs = []
        if sites:
            issue(self.kits, self.port, sites=self.sites)
            give_secrets(self.kits / site / "state" for site in sites)
        for number, site in enumerate(sites):
            self.write_table(site, patients(120 + 10 * number, seed=number))

    def write_table(self, site, table):
        table.to_csv(self.folder / f"{site}.csv", index=False)

    def start(self, program, *arguments, tripwire=None, patches=None, within=None, env=None):
        """`within` is a command prefix, under which the installed command itself is run."""
        log = self.folder / f"{len(self._programs)}-{program}.log"
        log.touch()
        arguments = [str(argument) for argument in arguments]
        if within is None:
            plan = (program, arguments, self.folder, log, tripwire, patches or {})
            process = _forks.Process(target=federation_child.main, args=plan)
            process.start()
        else:
            with log.open("ab") as file:
                command = [*within, BIN / program, *arguments]
                process = subprocess.Popen(
                    command, cwd=self.folder, env=env, stdout=file, stderr=file
                )
        self._programs.append(Program(process, log))
        return self._programs[-1]

    def serve(self, *flags, rounds=6, out="run", **options):
        study = [*STUDY, f"--set=network.rounds={rounds}", *flags]
        return self.start("flame", "serve", "--kit=kits/server", f"--out={out}", *study, **options)

    def resume(self, *flags, out="run", **options):
        where = [f"--kit={self.kits / 'server'}", f"--out={out}"]
        return self.start("flame", "serve", *where, "--resume", *flags, **options)

    def client(self, site, *flags, command="run", kit=None, **options):
        where = [f"--kit={kit or self.kits / site}", f"--data={site}.csv"]
        return self.start("flame-client", command, *where, *flags, **options)

    def clients(self, sites=None, *flags):
        return [self.client(site, *flags) for site in sites or self.sites]

    def models_at(self, site):
        return [model_in(folder) for folder in (self.kits / site / "state" / "models").iterdir()]

    def close(self):
        for program in self._programs:
            if program.status is None:
                program.process.kill()
        for program in self._programs:
            wait_for(lambda program=program: program.status is not None)


@contextmanager
def consortium(folder, sites=("north", "east", "south", "west")):
    made = Consortium(folder, sites)
    try:
        yield made
    finally:
        made.close()


@contextmanager
def namespace(*command):
    """Hold the namespaces that `command` makes. Yields the holder's id, or None if it cannot."""
    holding = [*command, "sh", "-c", "echo; exec cat"]  # ends when its standard input closes
    try:
        holder = subprocess.Popen(holding, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    except FileNotFoundError:
        yield None
        return
    with holder:
        yield holder.pid if holder.stdout.readline() else None


def entering(holder, *kinds):
    return ["nsenter", f"--target={holder}", "--user", "--preserve-credentials", *kinds]
