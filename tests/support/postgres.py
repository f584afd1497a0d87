"""A real PostgreSQL server of the test's own, on loopback."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from support.federation import free_port

USER, PASSWORD = "ward_reader", "s3cr@t/w%rd"


@contextmanager
def postgres():
    """Yield the server's URL, without its password."""
    pytest.importorskip("psycopg")
    initdb = shutil.which("initdb") or max(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None
    )
    if not initdb:
        pytest.skip("PostgreSQL is not installed")
    programs, port = Path(initdb).resolve().parent, free_port()
    user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "password").write_text(PASSWORD)
        for path in (folder, Path(folder, "password")) if user else ():
            shutil.chown(path, user)

        def run(program, *arguments):
            command = [programs / program, f"--pgdata={folder}/data", *arguments]
            subprocess.run(command, check=True, cwd=folder, user=user, stdout=subprocess.DEVNULL)

        access = [f"--username={USER}", "--pwfile=password", "--auth=scram-sha-256"]
        run("initdb", *access, "--no-sync", "--no-locale", "--encoding=UTF8")
        options = f"-h 127.0.0.1 -p {port} -k '' -F"
        run("pg_ctl", "start", "--wait", "--log=log", f"--options={options}")
        try:
            yield f"postgresql://{USER}@127.0.0.1:{port}/postgres"
        finally:
            run("pg_ctl", "stop", "--wait", "--mode=immediate")
