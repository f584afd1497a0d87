"""The demo as a deployment, for Docker Compose: a folder for each party, with its kit and rows."""

import argparse
import shutil
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from flame_common.errors import FlameError
from flame_common.protocol.kit import Kit
from flame_common.study.file import dump_settings, load_study, update
from flame_common.system.files import write_atomically
from flame_common.system.terminal import CommandLine, log
from flame_server.federation.authority import SERVER, Authority
from flame_server.simulation import demo
from flame_server.simulation.dealing import DEFAULT_SITES
from flame_server.simulation.staging import stage

SITES = tuple(f"site-{n}" for n in range(1, DEFAULT_SITES + 1))
KIT, TABLE, STUDY = "kit", "patients.parquet", "study.yaml"


def deal_out(out: Path, host: str, port: int) -> None:
    """Fill OUT/server and OUT/site-N, unless they are ready: their services may be running."""
    if _is_ready(out, host, port):
        log.info("The demo's kits and tables exist, and are unchanged.")
        return
    # Written last, so that a set-up that was cut short is done again.
    (out / SERVER / STUDY).unlink(missing_ok=True)
    with tempfile.TemporaryDirectory() as name:
        # The authority's key goes with this folder, since the demo never issues another kit.
        scratch = Path(name)
        authority = Authority.create(scratch / "kits", host, port, days=730)
        authority.add({site: authority.folder / site for site in SITES})
        study = load_study(None, demo.write_study(scratch / "synthetic"))
        tables = stage(study, scratch).tables
        for party in (SERVER, *SITES):
            shutil.copytree(authority.folder / party, out / party / KIT, dirs_exist_ok=True)
        for site in SITES:
            shutil.copyfile(tables[site], out / site / TABLE)
    write_atomically(out / SERVER / STUDY, dump_settings(update(study, data=())).encode())
    log.info("Dealt the synthetic cohort and the kits to %s.", ", ".join(SITES))


def _is_ready(out: Path, host: str, port: int) -> bool:
    try:
        server = Kit.open(out / SERVER / KIT, "server")
        authorities = {Kit.open(out / site / KIT, "site").authority for site in SITES}
    except FlameError:
        return False
    files = [out / SERVER / STUDY, *(out / site / TABLE for site in SITES)]
    return (
        (server.settings.host, server.settings.port) == (host, port)
        and authorities == {server.authority}
        and all(file.is_file() for file in files)
    )


def _deal(arguments: argparse.Namespace) -> None:
    deal_out(arguments.out, arguments.host, arguments.port)


def main(argv: Sequence[str] | None = None) -> int:
    line = CommandLine(
        "python -m flame_server.simulation.demo_federation", "Set up the demo's federation."
    )
    line.parser.add_argument("--host", required=True, help="the name that the sites dial")
    line.parser.add_argument("--port", type=int, required=True, help="the port that they dial")
    line.parser.add_argument("--out", type=Path, required=True, help="holds each party's folder")
    line.parser.set_defaults(action=_deal)
    return line.run(argv)


if __name__ == "__main__":
    sys.exit(main())
